"""Spatial likelihood voting: Algorithm 1 of the SLV paper."""

from typing import Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from wsod.ops import likelihood_map, region_boxes
from wsod.settings import Fraction, Settings
from wsod.structures import Batch, PseudoBoxes


class Voting(Settings):
    """For each tag, a rectangle around each region where the proposals' votes pile up."""

    method: Literal["voting"] = "voting"
    min_score: Fraction = 0.001  # a proposal votes if its score is above this
    scaling: Literal["max", "min_max"] = "max"  # how the map is brought into [0, 1]
    threshold: Fraction = 0.5  # a region is where the scaled map is above this
    class_thresholds: dict[str, Fraction] = Field(default={})  # exceptions, by class name
    max_regions: PositiveInt = 16
    weighting: Literal["uniform", "top_score"] = "uniform"  # 1, or the tag's best score

    def __call__(self, batch: Batch, scores: Tensor) -> PseudoBoxes:
        votes = scores.where((scores > self.min_score) & batch.tag_valid[..., None], 0)
        heights, widths = zip(*batch.sizes, strict=True)
        maps = likelihood_map(batch.boxes, votes, (max(heights), max(widths)))
        boxes, valid = region_boxes(maps > self._cuts(batch, maps), self.max_regions)
        if self.weighting == "uniform":
            return PseudoBoxes(boxes, valid.float(), valid)
        return PseudoBoxes(boxes, votes.amax(dim=2, keepdim=True) * valid, valid)

    def _cuts(self, batch: Batch, maps: Tensor) -> Tensor:
        """The thresholds in each map's own units, [B, K, 1, 1], which saves scaling the maps."""
        by_class = [self.class_thresholds.get(name, self.threshold) for name in batch.classes]
        thresholds = torch.tensor(by_class).to(maps.device, non_blocking=True)[batch.tags]
        peaks = maps.amax(dim=(2, 3))
        if self.scaling == "max":
            return (thresholds * peaks)[..., None, None]
        floors = torch.stack(
            [own[:, :h, :w].amin(dim=(1, 2)) for own, (h, w) in zip(maps, batch.sizes, strict=True)]
        )
        return floors.lerp(peaks, thresholds)[..., None, None]
