"""Measure the regions of a segmentation and the borders between them."""

from typing import NamedTuple

import numpy as np
from numba import njit


class Regions(NamedTuple):
    """R regions. All fields are int32."""

    sizes: np.ndarray  # [R], in pixels
    boxes: np.ndarray  # [R, 4]
    histograms: np.ndarray  # [R, bins], counts


class Borders(NamedTuple):
    """E borders, one for each two regions that touch. All fields are int32."""

    between: np.ndarray  # [R, R], the index of the border between two regions, or -1
    sides: np.ndarray  # [E, 2], the two regions
    lengths: np.ndarray  # [E], in pairs of adjacent pixels
    contrasts: np.ndarray  # [E], summed over those pairs


@njit(cache=True, nogil=True)
def measure_regions(
    labels: np.ndarray, region_count: int, bins: np.ndarray, bin_count: int
) -> Regions:
    """Measure the regions of [H, W] `labels`. A pixel adds one to each of its [H, W, V] `bins`."""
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
    return Regions(sizes, boxes, histograms)


@njit(cache=True, nogil=True)
def measure_borders(labels: np.ndarray, region_count: int, contrast: np.ndarray) -> Borders:
    """Measure the borders of 4-connected regions. A pair of pixels has its higher `contrast`."""
    height, width = labels.shape
    capacity = 3 * region_count  # a planar graph has fewer edges than this
    between = np.full((region_count, region_count), -1, np.int32)
    sides = np.zeros((capacity, 2), np.int32)
    lengths = np.zeros(capacity, np.int32)
    contrasts = np.zeros(capacity, np.int32)
    count = 0
    for down, right in ((0, 1), (1, 0)):
        for y in range(height - down):
            for x in range(width - right):
                first, second = labels[y, x], labels[y + down, x + right]
                if first == second:
                    continue
                if between[first, second] < 0:
                    between[first, second] = between[second, first] = count
                    sides[count, 0], sides[count, 1] = first, second
                    count += 1
                border = between[first, second]
                lengths[border] += 1
                contrasts[border] += max(contrast[y, x], contrast[y + down, x + right])
    return Borders(between, sides[:count], lengths[:count], contrasts[:count])
