"""The labeller of multiple instance self-training (Ren et al., CVPR 2020)."""

from typing import Literal

import torch
from pydantic import PositiveInt
from torch import Tensor

from wsod.ops import box_iou, take_boxes
from wsod.settings import Fraction, Settings
from wsod.structures import Batch, PseudoBoxes


class Mist(Settings):
    """For each tag, those of its best proposals that lie apart from every better one.

    Unlike in NMS, a box that is dropped still suppresses those below it.
    """

    method: Literal["mist"] = "mist"
    top_share: Fraction = 0.15  # of the proposals, and at least one
    max_iou: Fraction = 0.2
    max_boxes: PositiveInt = 32

    def __call__(self, batch: Batch, scores: Tensor) -> PseudoBoxes:
        counts = [max(int(self.top_share * count), 1) for count in batch.counts]
        ranking = scores.where(batch.valid[:, None], -1).sort(dim=2, descending=True, stable=True)
        best, rows = (values[..., : max(counts)] for values in ranking)
        boxes = take_boxes(batch.boxes, rows)

        crowded = (box_iou(boxes, boxes) >= self.max_iou).tril(-1).any(dim=3)
        limits = torch.tensor(counts).to(scores.device, non_blocking=True)
        in_top = torch.arange(max(counts), device=scores.device) < limits[:, None, None]
        kept = in_top & ~crowded & batch.tag_valid[..., None]
        first = kept.byte().argsort(dim=2, descending=True, stable=True)[..., : self.max_boxes]
        return PseudoBoxes(
            take_boxes(batch.boxes, rows.gather(2, first)),
            best.gather(2, first),
            kept.gather(2, first),
        )
