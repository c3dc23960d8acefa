"""Bounding rectangles of the connected regions of binary masks."""

import torch
from torch import Tensor

from wsod.ops.kernels import run_kernel


def region_boxes(masks: Tensor, max_regions: int) -> tuple[Tensor, Tensor]:
    """The rectangle around each 8-connected region, keeping the `max_regions` largest.

    masks: bool [..., K, H, W] -> boxes [..., K, M, 4], valid [..., K, M], M = `max_regions`.

    Regions come by falling pixel count, equal ones in the order of their first pixels.
    Unused places hold zeros.
    """
    if masks.dtype != torch.bool or masks.ndim < 3:
        raise ValueError(f"expected bool masks [K, H, W], not {masks.dtype} {list(masks.shape)}")
    boxes = masks.new_zeros((*masks.shape[:-2], max_regions, 4), dtype=torch.float32)
    if max_regions > 0:
        run_kernel("find_regions", masks.flatten(0, -3).contiguous(), boxes.flatten(0, -3))
    return boxes, boxes[..., 2] > 0
