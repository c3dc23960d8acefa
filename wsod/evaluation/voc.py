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
    num_objects = np.bincount(truth.label[~truth.difficult], minlength=num_classes)
    ap = np.full(num_classes, np.nan)
    for label in np.flatnonzero(num_objects).tolist():
        hit_ranks = np.flatnonzero(ranked_hits(detections, truth, label)[1])
        ap[label] = _ap_of_hits(hit_ranks, num_objects[label], eleven_points)
    return ap


def ranked_hits(
    detections: Detections, truth: TrueBoxes, label: int
) -> tuple[np.ndarray, np.ndarray]:
    """The class's detections, best first, less those on difficult objects, and which hit."""
    ranked = _best_first(detections, np.flatnonzero(detections.label == label))
    met = _objects_met(detections.image[ranked], detections.box[ranked], truth, label)
    counted = ~np.isin(met, np.flatnonzero(truth.difficult))
    objects, first_rank = np.unique(met[counted], return_index=True)
    hits = np.zeros(np.count_nonzero(counted), bool)
    hits[first_rank[objects != _NO_OBJECT]] = True
    return ranked[counted], hits


def corloc(detections: Detections, truth: TrueBoxes, num_classes: int) -> np.ndarray:
    """Per class, the share of its images whose top-scoring detection of it meets an object.

    Difficult objects count like any other. NaN for a class that has no objects.
    """
    share = np.full(num_classes, np.nan)
    for label in np.flatnonzero(np.bincount(truth.label)).tolist():
        has_class = truth.image[truth.label == label]
        chosen = np.flatnonzero(detections.label == label)
        ranked = _best_first(detections, chosen[np.isin(detections.image[chosen], has_class)])
        images, first_rank = np.unique(detections.image[ranked], return_index=True)
        met = _objects_met(images, detections.box[ranked[first_rank]], truth, label)
        share[label] = np.count_nonzero(met != _NO_OBJECT) / len(set(has_class.tolist()))
    return share


def _best_first(detections: Detections, indices: np.ndarray) -> np.ndarray:
    """`indices` by falling score. Equal scores keep their order."""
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


def _objects_met(images: np.ndarray, boxes: np.ndarray, truth: TrueBoxes, label: int) -> np.ndarray:
    """Per box, the best-overlapping object of `label` in its image, if above the threshold."""
    objects = np.flatnonzero(truth.label == label)
    objects = objects[np.argsort(truth.image[objects], kind="stable")]
    count = np.bincount(truth.image[objects], minlength=images.max(initial=0) + 1)
    start = count.cumsum() - count

    met = np.full(len(boxes), _NO_OBJECT)
    best_iou = np.full(len(boxes), IOU_THRESHOLD)
    active = np.arange(len(boxes))
    for nth in range(count.max()):  # Each box against the nth object of its image.
        active = active[count[images[active]] > nth]
        candidates = objects[start[images[active]] + nth]
        iou = _paired_iou(boxes[active], truth.box[candidates])
        better = iou > best_iou[active]
        met[active[better]] = candidates[better]
        best_iou[active[better]] = iou[better]
    return met


def _paired_iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    a, b = (boxes.T.astype(np.float64, order="C") for boxes in (first, second))
    overlap = _area(np.maximum(a[:2], b[:2]), np.minimum(a[2:], b[2:]))
    return overlap / (_area(a[:2], a[2:]) + _area(b[:2], b[2:]) - overlap)


def _area(near: np.ndarray, far: np.ndarray) -> np.ndarray:
    width, height = np.maximum(far - near, 0)
    return width * height
