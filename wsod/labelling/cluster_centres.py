"""PCL's labeller."""

from typing import Literal

from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor

from wsod.ops import cluster_centres, take_boxes
from wsod.settings import Fraction, Settings
from wsod.structures import Batch, PseudoBoxes


class ClusterCentres(Settings):
    """For each tag, the hubs of the overlap graph of its best-scored proposals."""

    method: Literal["cluster_centres"] = "cluster_centres"
    link_iou: Fraction = 0.4
    max_centres: PositiveInt = 5
    leftovers: NonNegativeInt = 5  # the search stops when this many boxes remain, or fewer

    def __call__(self, batch: Batch, scores: Tensor) -> PseudoBoxes:
        centres, centre_scores = cluster_centres(
            batch.boxes,
            scores,
            batch.valid,
            batch.tag_valid,
            self.link_iou,
            self.max_centres,
            self.leftovers,
        )
        return PseudoBoxes(
            take_boxes(batch.boxes, centres.clamp(min=0)), centre_scores, valid=centres >= 0
        )
