"""Fast R-CNN's labeller: the boxes are known before training starts."""

from typing import Literal

from torch import Tensor

from wsod.settings import Settings
from wsod.structures import Batch, PseudoBoxes


class Given(Settings):
    """The boxes that the run in `train.boxes_from` found for each tag. It needs no teacher."""

    method: Literal["given"] = "given"

    def __call__(self, batch: Batch, scores: Tensor) -> PseudoBoxes:
        if batch.given is None:
            raise ValueError("the batch has no given boxes")
        valid = batch.given[..., 2] > batch.given[..., 0]
        return PseudoBoxes(batch.given, valid.float(), valid)
