"""The whole network: body, RoI pooling, fc6 and fc7, heads."""

from itertools import groupby
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wsod.config import Config
from wsod.models.heads import Heads
from wsod.models.vgg import LAYOUTS, VggBody, VggRoiHead
from wsod.ops import roi_max_pool
from wsod.structures import Batch, Outputs


class Network(nn.Module):
    """Starts from random weights; `wsod.models.pretrained` loads ImageNet's."""

    def __init__(self, config: Config, classes: int) -> None:
        super().__init__()
        settings = config.model
        layout = LAYOUTS[settings.backbone]
        self.pool_size = layout.pool_size
        self.body = VggBody(layout, settings.normalisation or "torchvision", settings.frozen_blocks)
        self.roi_head = VggRoiHead(layout, settings.dropout)
        self.heads = Heads(layout.hidden, classes, config.stages)

    def place(self, device: torch.device) -> Self:
        return self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, batch: Batch, dtype: torch.dtype = torch.float32) -> Outputs:
        """All before the heads runs in `dtype`. They stay float32, to keep scores apart."""
        with torch.autocast("cuda" if batch.boxes.is_cuda else "cpu", dtype, dtype.itemsize == 2):
            features = self.roi_head(_joined(self._pooled(batch, dtype)))
        return self.heads(features, batch)

    def _pooled(self, batch: Batch, dtype: torch.dtype) -> list[Tensor]:
        """Neighbours of one size, such as a view and its mirror, go through the body as a stack.

        No image is padded, so none's result depends on the rest of its batch.
        """
        last_pixels = torch.cat([batch.boxes[..., :2], batch.boxes[..., 2:] - 1], dim=2)
        views = zip(batch.images, last_pixels, batch.counts, strict=True)
        stacks, stack_rois = [], []
        for _, group in groupby(views, key=lambda view: view[0].shape):
            images, rois = [], []
            for index, (image, boxes, count) in enumerate(group):
                images.append(image[None])
                rois.append(F.pad(boxes[:count], (1, 0), value=index))
            stacks.append(_joined(images))
            stack_rois.append(_joined(rois))
        return [
            roi_max_pool(features, rois, self.pool_size, 1 / self.body.stride)
            for features, rois in zip(self.body(stacks, dtype), stack_rois, strict=True)
        ]


def _joined(parts: list[Tensor]) -> Tensor:
    """torch.cat, without the copy of a lone part."""
    return parts[0] if len(parts) == 1 else torch.cat(parts)
