"""The spatial likelihood map: Eq. 3 of the SLV paper."""

import torch
from torch import Tensor

from wsod.ops.kernels import run_kernel

FIXED_POINT_ONE = 2.0**40  # a map's largest score; int64 then has room for 8 million votes


def likelihood_map(boxes: Tensor, scores: Tensor, size: tuple[int, int]) -> Tensor:
    """At each pixel, the sum of the scores of the boxes that hold the pixel's centre.

    boxes [..., R, 4], scores [..., K, R], size (H, W) -> float32 [..., K, H, W], unscaled.

    Boxes may reach past the image. The sums are made in fixed point, so they do not depend on
    the order of the boxes or on the device, and a pixel outside every box is exactly zero.
    """
    if boxes.shape[-1] != 4 or boxes.shape[:-1] != scores.shape[:-2] + scores.shape[-1:]:
        raise ValueError(
            f"expected boxes [..., R, 4] and scores [..., K, R], "
            f"not {list(boxes.shape)} and {list(scores.shape)}"
        )
    shape = (*scores.shape[:-1], *size)
    if scores.numel() == 0 or 0 in size:
        return scores.new_zeros(shape, dtype=torch.float32)
    tags, count = scores.shape[-2:]
    edges = (boxes.detach().float() - 0.5).ceil().clamp(0, max(size)).int().reshape(-1, count, 4)
    scores = scores.detach().double().reshape(-1, tags, count)
    unit = scores.abs().amax(dim=-1, keepdim=True).clamp(min=1e-200) / FIXED_POINT_ONE
    votes = (scores / unit).round().long()
    maps = scores.new_empty((len(scores), tags, *size), dtype=torch.float32)
    run_kernel("sum_votes", edges.contiguous(), votes.contiguous(), unit.contiguous(), maps)
    return maps.view(shape)
