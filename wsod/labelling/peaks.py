"""A labeller for images with several objects of a class."""

from typing import Literal

import torch
from pydantic import PositiveInt
from torch import Tensor

from wsod.ops import box_iou, take_boxes
from wsod.settings import Fraction, Settings
from wsod.structures import Batch, PseudoBoxes


class Peaks(Settings):
    """For each tag, the best proposal and those nearly as good that lie apart from better ones."""

    method: Literal["peaks"] = "peaks"
    min_share: Fraction = 0.3  # of the tag's best score
    max_iou: Fraction = 0.15
    max_boxes: PositiveInt = 6

    def __call__(self, batch: Batch, scores: Tensor) -> PseudoBoxes:
        good = scores >= self.min_share * scores.amax(dim=2, keepdim=True)
        left = scores.where(good & batch.valid[:, None] & batch.tag_valid[..., None], -1)
        found, found_boxes = [], []
        for _ in range(self.max_boxes):
            score, index = left.max(dim=2)
            box = take_boxes(batch.boxes, index)
            left = left.masked_fill(box_iou(box, batch.boxes) > self.max_iou, -1)
            left.scatter_(2, index[..., None], -1)
            found.append(score >= 0)
            found_boxes.append(box)
        valid = torch.stack(found, dim=2)
        return PseudoBoxes(torch.stack(found_boxes, dim=2), valid.float(), valid)
