"""OICR's labeller."""

from typing import Literal

import torch
from torch import Tensor

from wsod.ops import take_boxes
from wsod.settings import Settings
from wsod.structures import Batch, PseudoBoxes


class TopBox(Settings):
    """For each tag in turn, the best-scored proposal that no earlier tag has taken."""

    method: Literal["top_box"] = "top_box"

    def __call__(self, batch: Batch, scores: Tensor) -> PseudoBoxes:
        free = batch.valid
        best_scores, best_boxes = [], []
        for tag_scores in scores.unbind(1):
            score, index = tag_scores.where(free, -1).max(dim=1, keepdim=True)
            free = free.scatter(1, index, False)
            best_scores.append(score)
            best_boxes.append(index)
        top_scores = torch.stack(best_scores, dim=1)
        return PseudoBoxes(
            boxes=take_boxes(batch.boxes, torch.stack(best_boxes, dim=1)),
            scores=top_scores,
            valid=batch.tag_valid[..., None] & (top_scores >= 0),
        )
