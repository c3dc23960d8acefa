"""Scoring against a split's boxes or, if it has none, against its tags."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from wsod.data.dataset import TrueBoxes
from wsod.data.split import Split
from wsod.errors import UserError
from wsod.evaluation.coco import coco_figures
from wsod.evaluation.detections import Detections
from wsod.evaluation.metrics import Metrics
from wsod.evaluation.voc import average_precision

_WHOLE_IMAGE = np.array([0, 0, 1, 1], np.float32)


class Scorer:
    """Tags are scored as boxes are, with one box that stands for the whole image."""

    def __init__(self, split: Split, classes: Sequence[str]) -> None:
        self.split, self.classes, self.by_tags = split, classes, not split.has_boxes
        self.eleven_points = split.eleven_points and not self.by_tags
        self.truth = _tag_truth(split, classes) if self.by_tags else split.boxes_to_score(classes)

    def scored(self, detections: Detections) -> tuple[Detections, np.ndarray]:
        """What meets `truth`, and where each comes in `detections`: for tags, each class's best."""
        if not self.by_tags:
            return detections, np.arange(len(detections.score))
        order = np.argsort(-detections.score, kind="stable")
        pairs = detections.image * len(self.classes) + detections.label
        best = order[np.unique(pairs[order], return_index=True)[1]]
        return replace(detections[best], box=np.tile(_WHOLE_IMAGE, (len(best), 1))), best

    def metrics(self, detections: Detections) -> Metrics:
        scored, _ = self.scored(detections)
        ap = average_precision(scored, self.truth, len(self.classes), self.eleven_points)
        metrics = Metrics.of(self.classes, ap, None)
        if self.by_tags:
            return replace(metrics, ap=None, tag_ap=metrics.ap)
        if self.split.image_numbers:
            return replace(metrics, coco=coco_figures(scored, self.truth, len(self.split.ids)))
        return metrics


def _tag_truth(split: Split, classes: Sequence[str]) -> TrueBoxes:
    pairs = [(image, tag) for image, tags in enumerate(split.tags(classes)) for tag in tags]
    if not pairs:
        raise UserError(
            f"None of the {len(split.ids)} test images has one of the tags {', '.join(classes)}."
        )
    image, label = np.array(pairs).T
    return TrueBoxes(
        image, label, np.tile(_WHOLE_IMAGE, (len(pairs), 1)), np.zeros(len(pairs), bool)
    )
