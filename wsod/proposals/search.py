"""Selective Search (Uijlings et al., 2013): ranked object proposals from pixels alone."""

import cv2
import numpy as np

from wsod.proposals.grouping import describe_regions, group_regions
from wsod.proposals.ranking import distinct_boxes
from wsod.proposals.segmentation import segment

VERSION = 1  # Stored proposals are keyed on this: raise it whenever the output changes.
MAX_SIDE = 320
MAX_BOXES = 1500


def selective_search(
    image: np.ndarray, *, max_side: int = MAX_SIDE, max_boxes: int = MAX_BOXES
) -> np.ndarray:
    """Propose float32 [N, 4] boxes, best first, for a uint8 [H, W, 3] RGB image."""
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3 or image.size == 0:
        raise ValueError(f"expected a uint8 [H, W, 3] image, got {image.dtype} {image.shape}")
    height, width = image.shape[:2]
    scale = min(1, max_side / max(height, width))
    size = max(1, round(width * scale)), max(1, round(height * scale))
    small = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    hierarchies = []
    for conversion in (cv2.COLOR_RGB2Lab, cv2.COLOR_RGB2HSV):
        colours = cv2.cvtColor(small, conversion)
        smooth = cv2.GaussianBlur(colours.astype(np.float32), (0, 0), 0.6)
        bins = colours // 8 + np.array([0, 32, 64], np.uint8)
        for coarseness in (50, 150):
            regions = describe_regions(segment(smooth, coarseness, 40), bins, 96)
            hierarchies += [group_regions(regions, weight, 1, 1) for weight in (1, 0.1)]
    depths = np.concatenate([np.arange(len(boxes), 0, -1) for boxes in hierarchies])
    boxes = np.concatenate(hierarchies)[np.argsort(depths, kind="stable")]
    boxes = np.rint(boxes * np.tile([width / size[0], height / size[1]], 2)).astype(np.float32)
    boxes = boxes[(boxes[:, 2:] - boxes[:, :2]).min(axis=1) > 2]
    if len(boxes) == 0:
        return np.array([[0, 0, width, height]], np.float32)
    return boxes[distinct_boxes(boxes, 0.85, max_boxes)]
