"""VOC's average precision, and CorLoc. Both are fractions in [0, 1], one per class."""

import numpy as np

from wsod.data.dataset import TrueBoxes
from wsod.evaluation.detections import Detections

IOU_THRESHOLD = 0.5

# Float steps put 0.3, 0.6 and 0.7 a hair high. The published evaluators do the same.
_RECALL_LEVELS = np.arange(11) * 0.1
_NO_OBJECT = -1


def average_precision(
    detections: Detections, truth: TrueBoxes, num_classes: int, eleven_points: bool
) -> np.ndarray:
    """AP per class; NaN for a class that has no objects, or only difficult ones."""
    met = _objects_met(detections, truth, num_classes)
    counted = ~np.isin(met, np.flatnonzero(truth.difficult))
    num_objects = np.bincount(truth.label[~truth.difficult], minlength=num_classes)

    ap = np.full(num_classes, np.nan)
    for label in np.flatnonzero(num_objects):
        ranked = met[_best_first(detections, counted & (detections.label == label))]
        objects, first_rank = np.unique(ranked, return_index=True)
        hit_ranks = np.sort(first_rank[objects != _NO_OBJECT])
        ap[label] = _ap_of_hits(hit_ranks, num_objects[label], eleven_points)
    return ap


def corloc(detections: Detections, truth: TrueBoxes, num_classes: int) -> np.ndarray:
    """Per class, the share of its images whose top-scoring detection of it meets an object.

    Difficult objects count like any other. NaN for a class that has no objects.
    """
    met = _objects_met(detections, truth, num_classes)
    share = np.full(num_classes, np.nan)
    for label in np.unique(truth.label):
        ranked = _best_first(detections, detections.label == label)
        _, top_of_image = np.unique(detections.image[ranked], return_index=True)
        hits = np.count_nonzero(met[ranked[top_of_image]] != _NO_OBJECT)
        share[label] = hits / len(np.unique(truth.image[truth.label == label]))
    return share


def _best_first(detections: Detections, chosen: np.ndarray) -> np.ndarray:
    """Indices of the chosen detections by falling score. Equal scores keep their order."""
    indices = np.flatnonzero(chosen)
    return indices[np.argsort(-detections.score[indices], kind="stable")]


def _ap_of_hits(hit_ranks: np.ndarray, num_objects: int, eleven_points: bool) -> float:
    """Precision peaks at hits, so their 0-based ranks are all that the curve needs."""
    hits = np.arange(1, len(hit_ranks) + 1)
    precision = hits / (hit_ranks + 1)
    best_from_here = np.maximum.accumulate(precision[::-1])[::-1]
    if not eleven_points:
        return best_from_here.sum() / num_objects
    reached_at = np.searchsorted(hits / num_objects, _RECALL_LEVELS)
    return np.append(best_from_here, 0.0)[reached_at].mean()


def _objects_met(detections: Detections, truth: TrueBoxes, num_classes: int) -> np.ndarray:
    """Per detection, its class's best-overlapping object in its image, if above the threshold."""
    object_group = truth.image.astype(np.int64) * num_classes + truth.label
    detection_group = detections.image.astype(np.int64) * num_classes + detections.label
    by_group = np.argsort(object_group, kind="stable")
    start = np.searchsorted(object_group[by_group], detection_group, side="left")
    count = np.searchsorted(object_group[by_group], detection_group, side="right") - start

    met = np.full(len(count), _NO_OBJECT)
    best_iou = np.full(len(count), IOU_THRESHOLD)
    for nth in range(count.max(initial=0)):  # Each detection against the nth object of its group.
        active = np.flatnonzero(count > nth)
        objects = by_group[start[active] + nth]
        iou = _paired_iou(detections.box[active], truth.box[objects])
        better = iou > best_iou[active]
        met[active[better]] = objects[better]
        best_iou[active[better]] = iou[better]
    return met


def _paired_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    first, second = first.astype(np.float64), second.astype(np.float64)
    near = np.maximum(first[:, :2], second[:, :2])
    far = np.minimum(first[:, 2:], second[:, 2:])
    overlap = _area(np.hstack([near, far]))
    return overlap / (_area(first) + _area(second) - overlap)


def _area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2] - boxes[:, 0]).clip(min=0) * (boxes[:, 3] - boxes[:, 1]).clip(min=0)
