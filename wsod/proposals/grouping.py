"""Hierarchical grouping: merge the two most alike neighbouring regions until one is left."""

from typing import NamedTuple

import numpy as np
from numba import njit

from wsod.proposals.regions import Borders, Regions

# Histograms are compared in fixed point, where a sum does not depend on the order of its terms.
HISTOGRAM_TOTAL = 2**15


class Weights(NamedTuple):
    """How much each cue adds to the cost of merging two regions. Cues lie between 0 and 1."""

    appearance: float  # the share of their colour and texture histograms that differs
    contrast: float  # the mean along their border
    size: float  # the share of the image that they cover
    fill: float  # the share of the image that is in their joint box but in neither of them


def group(regions: Regions, borders: Borders, weights: Weights) -> np.ndarray:
    """Return int32 [2R - 1, 4] boxes: of the R regions, then of each merge in turn."""
    merged_boxes = _merge_all(
        Regions(*(field.copy() for field in regions)),
        Borders(*(field.copy() for field in borders)),
        Weights(*map(float, weights)),
        int(regions.sizes.sum()),
    )
    return np.concatenate([regions.boxes, merged_boxes])


@njit(cache=True, nogil=True)
def _merge_all(regions: Regions, borders: Borders, weights: Weights, area: int) -> np.ndarray:
    """Return the box of each merge. Overwrites `regions` and `borders`."""
    region_count = len(regions.sizes)
    shares = np.empty(regions.histograms.shape, np.uint16)
    for region in range(region_count):
        _normalise(regions.histograms[region], shares[region])
    costs = np.empty(len(borders.sides), np.float64)
    for border in range(len(costs)):
        costs[border] = _cost(regions, shares, borders, border, weights, area)

    boxes = np.empty((region_count - 1, 4), np.int32)
    for merge in range(len(boxes)):
        cheapest = _lowest(costs)
        kept, absorbed = borders.sides[cheapest, 0], borders.sides[cheapest, 1]
        _join_regions(regions, kept, absorbed)
        _join_borders(borders, costs, kept, absorbed)
        _normalise(regions.histograms[kept], shares[kept])
        for border in borders.between[kept]:
            if border >= 0:
                costs[border] = _cost(regions, shares, borders, border, weights, area)
        for side in range(4):
            boxes[merge, side] = regions.boxes[kept, side]
    return boxes


@njit(cache=True, nogil=True)
def _cost(
    regions: Regions, shares: np.ndarray, borders: Borders, border: int, weights: Weights, area: int
) -> float:
    first, second = borders.sides[border, 0], borders.sides[border, 1]
    common = 0
    for index in range(shares.shape[1]):
        common += min(shares[first, index], shares[second, index])
    size = regions.sizes[first] + regions.sizes[second]
    boxes = regions.boxes
    width = max(boxes[first, 2], boxes[second, 2]) - min(boxes[first, 0], boxes[second, 0])
    height = max(boxes[first, 3], boxes[second, 3]) - min(boxes[first, 1], boxes[second, 1])
    return (
        weights.appearance * (1 - common / HISTOGRAM_TOTAL)
        + weights.contrast * borders.contrasts[border] / (255 * borders.lengths[border])
        + weights.size * size / area
        + weights.fill * (width * height - size) / area
    )


@njit(cache=True, nogil=True)
def _join_regions(regions: Regions, kept: int, absorbed: int) -> None:
    sizes, boxes, histograms = regions
    sizes[kept] += sizes[absorbed]
    for axis in range(2):
        boxes[kept, axis] = min(boxes[kept, axis], boxes[absorbed, axis])
        boxes[kept, axis + 2] = max(boxes[kept, axis + 2], boxes[absorbed, axis + 2])
    for index in range(histograms.shape[1]):
        histograms[kept, index] += histograms[absorbed, index]


@njit(cache=True, nogil=True)
def _join_borders(borders: Borders, costs: np.ndarray, kept: int, absorbed: int) -> None:
    """Hand the borders of `absorbed` to `kept`. Those that cease to exist cost infinity."""
    between, sides, lengths, contrasts = borders
    for neighbour in range(len(between)):
        border = between[absorbed, neighbour]
        if border < 0:
            continue
        between[neighbour, absorbed] = -1
        costs[border] = np.inf
        existing = between[kept, neighbour]
        if existing >= 0:
            lengths[existing] += lengths[border]
            contrasts[existing] += contrasts[border]
        elif neighbour != kept:
            between[kept, neighbour] = between[neighbour, kept] = border
            sides[border, 0], sides[border, 1] = kept, neighbour


@njit(cache=True, nogil=True)
def _normalise(histogram: np.ndarray, shares: np.ndarray) -> None:
    total = 0
    for index in range(len(histogram)):
        total += histogram[index]
    scale = HISTOGRAM_TOTAL / total
    for index in range(len(histogram)):
        shares[index] = int(histogram[index] * scale)


@njit(cache=True, nogil=True)
def _lowest(costs: np.ndarray) -> int:
    best, lowest = 0, np.inf
    for index in range(len(costs)):
        if costs[index] < lowest:
            best, lowest = index, costs[index]
    return best
