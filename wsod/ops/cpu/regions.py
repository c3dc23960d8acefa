"""Connected regions by union-find over runs, the unbroken stretches of a row."""

import numpy as np
from numba import njit
from torch import Tensor


def find_regions(masks: Tensor, boxes: Tensor) -> None:
    for mask, out in zip(masks.numpy(), boxes.numpy(), strict=True):
        rectangles, areas = _merge_runs(_runs(mask.view(np.uint8)))
        largest = np.argsort(-areas, kind="stable")[: len(out)]
        out[: len(largest)] = rectangles[largest]


@njit(cache=True, nogil=True)
def _runs(mask: np.ndarray) -> np.ndarray:
    """The runs in reading order, each as a box one pixel high."""
    height, width = mask.shape
    runs = np.empty((height * ((width + 1) // 2), 4), np.int32)
    count = 0
    for y in range(height):
        x = 0
        while x < width:
            while x < width and not mask[y, x]:
                x += 1
            start = x
            while x < width and mask[y, x]:
                x += 1
            if x > start:
                runs[count, 0], runs[count, 1], runs[count, 2], runs[count, 3] = start, y, x, y + 1
                count += 1
    return runs[:count]


@njit(cache=True, nogil=True)
def _merge_runs(runs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each region's rectangle and pixel count, in the order of the regions' first runs."""
    parent = np.arange(len(runs))
    above = 0  # the first run that may still touch this one or a later one from above
    for run in range(len(runs)):
        x1, y, x2, _ = runs[run]
        while runs[above, 3] < y or (runs[above, 3] == y and runs[above, 2] < x1):
            above += 1
        other = above
        while runs[other, 3] == y and runs[other, 0] <= x2:
            one, two = _root(parent, run), _root(parent, other)
            parent[max(one, two)] = min(one, two)
            other += 1

    rectangles = runs.copy()
    areas = np.zeros(len(runs), np.int64)
    for run in range(len(runs)):
        root = _root(parent, run)
        areas[root] += runs[run, 2] - runs[run, 0]
        rectangles[root, 0] = min(rectangles[root, 0], runs[run, 0])
        rectangles[root, 2] = max(rectangles[root, 2], runs[run, 2])
        rectangles[root, 3] = runs[run, 3]
    return rectangles[areas > 0], areas[areas > 0]


@njit(cache=True, nogil=True)
def _root(parent: np.ndarray, run: int) -> int:
    while parent[run] != run:
        parent[run] = parent[parent[run]]
        run = parent[run]
    return run
