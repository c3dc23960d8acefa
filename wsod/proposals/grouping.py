"""Hierarchical grouping: merge the two most similar neighbouring regions until one is left."""

from typing import NamedTuple

import numpy as np
from numba import njit

# Histograms are compared in fixed point, where a sum does not depend on the order of its terms.
HISTOGRAM_TOTAL = 2**15


class Regions(NamedTuple):
    """What grouping needs to know about the R regions of a segmentation. All are int32."""

    sizes: np.ndarray  # [R], in pixels
    boxes: np.ndarray  # [R, 4]
    histograms: np.ndarray  # [R, bins], counts
    neighbours: np.ndarray  # [pairs, 2], each touching pair once


def describe_regions(labels: np.ndarray, bins: np.ndarray, bin_count: int) -> Regions:
    """Measure the regions of `labels`. Each pixel votes for its uint8 [H, W, V] `bins`."""
    region_count = int(labels.max()) + 1
    sizes, boxes, histograms = _measure(labels, region_count, bins, bin_count)
    return Regions(sizes, boxes, histograms, _touching_pairs(labels, region_count))


def group_regions(regions: Regions, appearance: float, size: float, fill: float) -> np.ndarray:
    """Return the int32 [2R - 1, 4] boxes of the regions and then of each merge, in order."""
    copies = (array.copy() for array in regions)
    return _merge_all(*copies, (float(appearance), float(size), float(fill)))


@njit(cache=True, nogil=True)
def _measure(
    labels: np.ndarray, region_count: int, bins: np.ndarray, bin_count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    height, width, votes = bins.shape
    sizes = np.zeros(region_count, np.int32)
    boxes = np.zeros((region_count, 4), np.int32)
    histograms = np.zeros((region_count, bin_count), np.int32)
    for y in range(height):
        for x in range(width):
            region = labels[y, x]
            if sizes[region] == 0:
                boxes[region, 0], boxes[region, 1] = x, y
            boxes[region, 0] = min(boxes[region, 0], x)
            boxes[region, 2] = max(boxes[region, 2], x + 1)
            boxes[region, 3] = y + 1
            sizes[region] += 1
            for vote in range(votes):
                histograms[region, bins[y, x, vote]] += 1
    return sizes, boxes, histograms


@njit(cache=True, nogil=True)
def _touching_pairs(labels: np.ndarray, region_count: int) -> np.ndarray:
    height, width = labels.shape
    seen = np.zeros((region_count, region_count), np.uint8)
    pairs = np.empty((3 * region_count, 2), np.int32)  # a planar graph has fewer than 3R edges
    pair_count = 0
    for y in range(height):
        for x in range(width):
            region = labels[y, x]
            for other in (labels[y, min(x + 1, width - 1)], labels[min(y + 1, height - 1), x]):
                if other != region and not seen[region, other]:
                    seen[region, other] = seen[other, region] = 1
                    pairs[pair_count, 0], pairs[pair_count, 1] = region, other
                    pair_count += 1
    return pairs[:pair_count]


@njit(cache=True, nogil=True)
def _merge_all(sizes, boxes, histograms, pairs, weights):  # type: ignore[no-untyped-def]
    region_count, bin_count = histograms.shape
    area = 0
    shares = np.empty((region_count, bin_count), np.uint16)
    result = np.empty((2 * region_count - 1, 4), np.int32)
    for region in range(region_count):
        area += sizes[region]
        _normalise(histograms, shares, region)
        for side in range(4):
            result[region, side] = boxes[region, side]
    pair_count = len(pairs)
    similarities = np.empty(pair_count, np.float64)
    for pair in range(pair_count):
        similarities[pair] = _similarity(
            sizes, boxes, shares, pairs[pair, 0], pairs[pair, 1], area, weights
        )
    seen = np.zeros(region_count, np.int32)
    for merge in range(region_count, len(result)):
        best, highest = 0, similarities[0]
        for pair in range(pair_count):
            if similarities[pair] > highest:
                best, highest = pair, similarities[pair]
        kept, gone = pairs[best, 0], pairs[best, 1]
        sizes[kept] += sizes[gone]
        for side in range(2):
            boxes[kept, side] = min(boxes[kept, side], boxes[gone, side])
            boxes[kept, side + 2] = max(boxes[kept, side + 2], boxes[gone, side + 2])
        for side in range(4):
            result[merge, side] = boxes[kept, side]
        for index in range(bin_count):
            histograms[kept, index] += histograms[gone, index]
        _normalise(histograms, shares, kept)
        seen[kept] = seen[gone] = merge
        for pair in range(pair_count - 1, -1, -1):
            first, second = pairs[pair, 0], pairs[pair, 1]
            if first == kept or first == gone:
                other = second
            elif second == kept or second == gone:
                other = first
            else:
                continue
            if seen[other] == merge:
                pair_count -= 1
                pairs[pair, 0], pairs[pair, 1] = pairs[pair_count, 0], pairs[pair_count, 1]
                similarities[pair] = similarities[pair_count]
            else:
                seen[other] = merge
                pairs[pair, 0], pairs[pair, 1] = kept, other
                similarities[pair] = _similarity(sizes, boxes, shares, kept, other, area, weights)
    return result


@njit(cache=True, nogil=True)
def _normalise(histograms: np.ndarray, shares: np.ndarray, region: int) -> None:
    total = 0
    for index in range(histograms.shape[1]):
        total += histograms[region, index]
    scale = HISTOGRAM_TOTAL / total
    for index in range(histograms.shape[1]):
        shares[region, index] = int(histograms[region, index] * scale)


@njit(cache=True, nogil=True)
def _similarity(sizes, boxes, shares, first, second, area, weights):  # type: ignore[no-untyped-def]
    shared = 0
    for index in range(shares.shape[1]):
        shared += min(shares[first, index], shares[second, index])
    size = sizes[first] + sizes[second]
    width = max(boxes[first, 2], boxes[second, 2]) - min(boxes[first, 0], boxes[second, 0])
    height = max(boxes[first, 3], boxes[second, 3]) - min(boxes[first, 1], boxes[second, 1])
    return (
        weights[0] * shared / HISTOGRAM_TOTAL
        - weights[1] * size / area
        - weights[2] * (width * height - size) / area
    )
