"""Pool the boxes of several hierarchies into one ranked list without near-duplicates."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit


class Sweep(NamedTuple):
    """One pass down the candidates, which adds those unlike every box chosen so far."""

    max_iou: float
    until: int  # the pass ends when this many are chosen in all


def top_down(hierarchies: list[np.ndarray]) -> np.ndarray:
    """Interleave the hierarchies' boxes: the last merge of each, then the one before, and so on."""
    depths = np.concatenate([np.arange(len(boxes), 0, -1) for boxes in hierarchies])
    return np.concatenate(hierarchies)[np.argsort(depths, kind="stable")]


def choose(candidates: np.ndarray, sweeps: Sequence[Sweep], max_boxes: int) -> np.ndarray:
    """Choose at most `max_boxes` of the float32 [N, 4] candidates, in the order of the sweeps."""
    max_boxes = min(max_boxes, len(candidates))
    chosen = np.empty((4, max_boxes), np.float32)  # a row per coordinate, for SIMD
    count = 0
    for max_iou, until in sweeps:
        count = _sweep(candidates, chosen, count, max_iou, min(until, max_boxes))
    return chosen[:, :count].T.copy()


@njit(cache=True, nogil=True)
def _sweep(
    candidates: np.ndarray, chosen: np.ndarray, count: int, max_iou: float, until: int
) -> int:
    """Add to the first `count` columns of `chosen`, and return the new count."""
    # IoU > t where the intersection exceeds t / (1 + t) of the two areas' sum.
    max_share = np.float32(max_iou / (1 + max_iou))
    lefts, tops, rights, bottoms = chosen[0], chosen[1], chosen[2], chosen[3]
    for box in candidates:
        if count >= until:
            break
        x1, y1, x2, y2 = box[0], box[1], box[2], box[3]
        area = (x2 - x1) * (y2 - y1)
        is_duplicate = False
        for other in range(count):
            other_area = (rights[other] - lefts[other]) * (bottoms[other] - tops[other])
            width = max(min(x2, rights[other]) - max(x1, lefts[other]), np.float32(0))
            height = min(y2, bottoms[other]) - max(y1, tops[other])
            is_duplicate |= width * height > max_share * (area + other_area)
        if not is_duplicate:
            lefts[count], tops[count], rights[count], bottoms[count] = x1, y1, x2, y2
            count += 1
    return count
