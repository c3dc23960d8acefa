"""Graph-based image segmentation (Felzenszwalb and Huttenlocher, 2004) on a 4-connected grid.

Edge `2 * p` joins pixel `p` to its right neighbour, and edge `2 * p + 1` to the one below.
"""

import numpy as np
from numba import njit

# Colour distances are counted in whole steps, so that edges sort in linear time.
STEPS_PER_LEVEL = 8
_WEIGHT_COUNT = 442 * STEPS_PER_LEVEL  # 442 > 255 * sqrt(3), the largest distance


def segment(image: np.ndarray, coarseness: float, min_size: int) -> np.ndarray:
    """Split a float32 [H, W, 3] image with values in 0..255 into regions of similar colour.

    `coarseness` is the paper's k: higher gives larger regions. Regions of fewer than `min_size`
    pixels join a neighbour. Returns int32 [H, W] labels, numbered from 0 in reading order.
    """
    height, width = image.shape[:2]
    weights = _edge_weights(image)
    tolerance = coarseness * STEPS_PER_LEVEL
    labels = _join_pixels(_lightest_first(weights), weights, width, float(tolerance), min_size)
    return labels.reshape(height, width)


@njit(cache=True, nogil=True)
def _edge_weights(image: np.ndarray) -> np.ndarray:
    """The colour distance across each edge, or -1 where the edge would leave the image."""
    height, width, _ = image.shape
    weights = np.empty(2 * height * width, np.int16)
    for y in range(height):
        for x in range(width):
            edge = 2 * (y * width + x)
            weights[edge] = _distance(image, y, x, y, x + 1) if x + 1 < width else -1
            weights[edge + 1] = _distance(image, y, x, y + 1, x) if y + 1 < height else -1
    return weights


@njit(cache=True, nogil=True, inline="always")
def _distance(image: np.ndarray, y: int, x: int, other_y: int, other_x: int) -> int:
    squared = np.float32(0)
    for channel in range(3):
        difference = image[y, x, channel] - image[other_y, other_x, channel]
        squared += difference * difference
    return int(np.sqrt(squared) * STEPS_PER_LEVEL)


@njit(cache=True, nogil=True)
def _lightest_first(weights: np.ndarray) -> np.ndarray:
    """The edges inside the image, by a stable counting sort."""
    starts = np.zeros(_WEIGHT_COUNT + 1, np.int32)
    for weight in weights:
        if weight >= 0:
            starts[weight + 1] += 1
    for weight in range(_WEIGHT_COUNT):
        starts[weight + 1] += starts[weight]
    edges = np.empty(starts[-1], np.int32)
    for edge, weight in enumerate(weights):
        if weight >= 0:
            edges[starts[weight]] = edge
            starts[weight] += 1
    return edges


@njit(cache=True, nogil=True)
def _join_pixels(
    edges: np.ndarray, weights: np.ndarray, width: int, tolerance: float, min_size: int
) -> np.ndarray:
    """Label each pixel by union-find over the sorted edges. A region's root is its first pixel."""
    pixel_count = len(weights) // 2
    parents = np.empty(pixel_count, np.int32)
    sizes = np.empty(pixel_count, np.int32)
    limits = np.empty(pixel_count, np.float32)  # the heaviest edge that a region still accepts
    for pixel in range(pixel_count):
        parents[pixel], sizes[pixel], limits[pixel] = pixel, 1, tolerance

    refused = np.empty(len(edges), np.int32)
    refused_count = 0
    for edge in edges:
        first, second = _roots(parents, edge, width)
        if first == second:
            continue
        if weights[edge] <= min(limits[first], limits[second]):
            parents[second] = first
            sizes[first] += sizes[second]
            limits[first] = weights[edge] + tolerance / sizes[first]
        else:
            refused[refused_count] = edge
            refused_count += 1

    for edge in refused[:refused_count]:
        first, second = _roots(parents, edge, width)
        if first != second and min(sizes[first], sizes[second]) < min_size:
            parents[second] = first
            sizes[first] += sizes[second]

    labels = np.empty(pixel_count, np.int32)
    region_count = 0
    for pixel in range(pixel_count):
        if parents[pixel] == pixel:
            labels[pixel] = region_count
            region_count += 1
        else:
            labels[pixel] = labels[parents[pixel]]  # a parent comes before its children
    return labels


@njit(cache=True, nogil=True, inline="always")
def _roots(parents: np.ndarray, edge: int, width: int) -> tuple[int, int]:
    """The regions at the two ends of an edge, the lower first."""
    pixel = edge >> 1
    first = _root(parents, pixel)
    second = _root(parents, pixel + (width if edge & 1 else 1))
    return min(first, second), max(first, second)


@njit(cache=True, nogil=True, inline="always")
def _root(parents: np.ndarray, pixel: int) -> int:
    while parents[pixel] != pixel:
        parents[pixel] = parents[parents[pixel]]
        pixel = parents[pixel]
    return pixel
