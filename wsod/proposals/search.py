"""Selective Search (Uijlings et al., 2013): ranked object proposals from pixels alone.

The image is segmented several ways, and each segmentation is grouped into several hierarchies.
Any one hierarchy misses most objects, but different ones miss different objects. Beside the
paper's colour, texture, size and fill, grouping weighs the contrast along a border.
"""

import math
import sys
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import cv2
import numpy as np

from wsod.proposals import cues
from wsod.proposals.grouping import Weights, group
from wsod.proposals.ranking import Sweep, choose, top_down
from wsod.proposals.regions import measure_borders, measure_regions
from wsod.proposals.segmentation import segment

VERSION = 1  # Stored proposals are keyed on this: raise it whenever the output changes.
MAX_SIDE = 500
MAX_BOXES = 1500

_MIN_BOX_SIDE = 3
_BLUR_SIGMA = 0.5


class _Segmentation(NamedTuple):
    colour_space: Callable[[np.ndarray], np.ndarray]
    scale: float  # of `max_side`
    coarseness: float
    max_regions: int  # no region is smaller than the image divided by this


_LAB = partial(cues.lab, chroma_gain=2)
_VIVID_LAB = partial(cues.lab, chroma_gain=4)

# These three tables were tuned for recall on VOC 2007 train.
_SEGMENTATIONS = (
    _Segmentation(_LAB, scale=1.0, coarseness=150, max_regions=4000),
    _Segmentation(cues.rgi, scale=0.7, coarseness=100, max_regions=4000),
    _Segmentation(_VIVID_LAB, scale=0.6, coarseness=120, max_regions=3000),
    _Segmentation(cues.hsv, scale=0.5, coarseness=120, max_regions=3000),
    _Segmentation(_LAB, scale=0.4, coarseness=40, max_regions=1500),
    _Segmentation(cues.rgi, scale=0.35, coarseness=40, max_regions=1500),
)
_GROUPINGS = (
    Weights(appearance=1, contrast=2, size=20, fill=5),
    Weights(appearance=0, contrast=0, size=1, fill=1),
    Weights(appearance=1, contrast=0, size=3, fill=0),
    Weights(appearance=0, contrast=1, size=1, fill=0),
    Weights(appearance=1, contrast=1, size=3, fill=10),
)
_SWEEPS = (
    Sweep(max_iou=0.9, until=500),  # large objects, densely: clusters and votes need neighbours
    Sweep(max_iou=0.6, until=1300),  # sparser, to reach down to small ones
    Sweep(max_iou=0.8, until=sys.maxsize),  # closer fits
)


def selective_search(
    image: np.ndarray, *, max_side: int = MAX_SIDE, max_boxes: int = MAX_BOXES
) -> np.ndarray:
    """Propose boxes that may hold an object in a uint8 [H, W, 3] RGB image.

    Returns float32 [N, 4] boxes, best first: whole-numbered x1, y1, x2, y2 in the image's pixels,
    far edge exclusive, with 1 <= N <= `max_boxes`. The first is the whole image, and no other has
    a side under 3 pixels. An image longer than `max_side` is searched at that size.

    The result is deterministic. The work releases the GIL, so threads can share out images.
    """
    _check_arguments(image, max_side, max_boxes)
    height, width = image.shape[:2]
    if min(height, width) < _MIN_BOX_SIDE:
        return np.array([[0, 0, width, height]], np.float32)

    shrunk = _shrink(image, max_side)
    hierarchies = []
    for segmentation in _SEGMENTATIONS:
        view = _shrink(shrunk, segmentation.scale * max_side)
        to_input = np.array([width / view.shape[1], height / view.shape[0]] * 2)
        hierarchies += [boxes * to_input for boxes in _hierarchies(view, segmentation)]

    boxes = np.rint(top_down(hierarchies)).astype(np.float32)
    short_sides = np.minimum(boxes[:, 2] - boxes[:, 0], boxes[:, 3] - boxes[:, 1])
    return choose(boxes[short_sides >= _MIN_BOX_SIDE], _SWEEPS, max_boxes)


def _hierarchies(rgb: np.ndarray, segmentation: _Segmentation) -> list[np.ndarray]:
    """Segment the image once, and return the boxes of each way to group the regions."""
    colours = segmentation.colour_space(rgb)
    blurred = cv2.GaussianBlur(colours.astype(np.float32), (3, 3), _BLUR_SIGMA)
    min_size = math.ceil(rgb.shape[0] * rgb.shape[1] / segmentation.max_regions)
    labels = segment(blurred, segmentation.coarseness, min_size)
    count = int(labels.max()) + 1
    regions = measure_regions(labels, count, cues.histogram_bins(colours, rgb), cues.BIN_COUNT)
    borders = measure_borders(labels, count, cues.contrast(colours))
    return [group(regions, borders, weights) for weights in _GROUPINGS]


def _shrink(image: np.ndarray, max_side: float) -> np.ndarray:
    height, width = image.shape[:2]
    scale = max_side / max(height, width)
    if scale >= 1:
        return image
    size = max(1, round(width * scale)), max(1, round(height * scale))
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def _check_arguments(image: np.ndarray, max_side: int, max_boxes: int) -> None:
    if not isinstance(image, np.ndarray):
        raise ValueError(f"image must be a numpy array, not {type(image).__name__}")
    if image.dtype != np.uint8:
        raise ValueError(f"image must be uint8, not {image.dtype}")
    if image.ndim != 3 or image.shape[2] != 3 or image.size == 0:
        raise ValueError(f"image must be RGB of shape [H, W, 3] and not empty, not {image.shape}")
    if max_side < 1 or max_boxes < 1:
        raise ValueError(f"max_side and max_boxes must be positive, not {max_side}, {max_boxes}")
