"""Pseudo-boxes from the patch classifier, which sees whole objects where WSDDN sees parts."""

from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from wsod.ops import region_boxes
from wsod.settings import Fraction, Settings
from wsod.structures import Batch, Patches, PseudoBoxes

UPSAMPLING = 2


class PatchMaps(Settings):
    """For each tag, a rectangle around each region of its map. It needs no teacher."""

    method: Literal["patch_maps"] = "patch_maps"
    power: PositiveFloat = 3  # of the cosine between cells, along which scores spread
    threshold: Fraction = 0.42  # a region is where the map is above this share of its peak
    halo: NonNegativeFloat = 0.25  # cells, taken off each side: an object colours its neighbours
    max_regions: PositiveInt = 8
    min_area: Fraction = 0.1  # of a rectangle, as a share of that of the tag's largest region

    def __call__(self, batch: Batch, scores: Tensor) -> PseudoBoxes:
        return self.regions(batch)

    def regions(self, batch: Batch) -> PseudoBoxes:
        maps = [self.maps(*view) for view in zip(batch.patches, batch.tags, strict=True)]
        boxes = torch.stack([self._boxes(own) for own in maps])
        areas = (boxes[..., 2:] - boxes[..., :2]).prod(dim=3)
        valid = (areas > self.min_area * areas[..., :1]) & batch.tag_valid[..., None]
        boxes = self.without_halo(boxes) * batch.patches[0].stride
        masks = [
            (own > self.threshold) & real[:, None, None]
            for own, real in zip(maps, batch.tag_valid, strict=True)
        ]
        return PseudoBoxes(boxes, valid.float(), valid, masks)

    def maps(self, patches: Patches, tags: Tensor) -> Tensor:
        """[K, h, w], with a peak of 1: each cell's mean score among the cells like it."""
        directions = F.normalize(patches.features.flatten(0, 1), dim=1)
        likeness = (directions @ directions.T).float().clamp_(min=0).pow_(self.power)
        log_probs = patches.log_probs.flatten(0, 1).T[tags]
        spread = log_probs.softmax(dim=1) @ likeness / likeness.sum(dim=0).clamp(min=1e-6)
        peaks = spread.amax(dim=1, keepdim=True).clamp(min=1e-12)
        return (spread / peaks).unflatten(1, patches.features.shape[:2])

    def without_halo(self, boxes: Tensor) -> Tensor:
        """[..., 4], in cells."""
        halo = ((boxes[..., 2:] - boxes[..., :2]) / 4).clamp(max=self.halo)
        return boxes + torch.cat([halo, -halo], dim=-1)

    def _boxes(self, maps: Tensor) -> Tensor:
        """[K, M, 4], in cells."""
        fine = F.interpolate(maps[None], scale_factor=UPSAMPLING, mode="bilinear")[0]
        return region_boxes(fine > self.threshold, self.max_regions)[0] / UPSAMPLING
