"""RoI max pooling on channels-last feature maps."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from wsod.ops.kernels import run_kernel


def roi_max_pool(features: Tensor, rois: Tensor, size: int, scale: float) -> Tensor:
    """The values and gradients of `torchvision.ops.roi_pool`.

    features [B, C, H, W], rois [N, 5] -> [N, C, size, size], channels-last.

    A RoI is an image's index and x1, y1, x2, y2. Times `scale` and rounded, those are its first
    and last cells. RoIs stay float32 whatever the features' type, and the backward pass gives
    the same bits on every run.
    """
    cells = features.permute(0, 2, 3, 1).contiguous()
    pooled = _RoiMaxPool.apply(cells, rois.float().contiguous(), size, scale)
    return pooled.permute(0, 3, 1, 2)


class _RoiMaxPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, cells: Tensor, rois: Tensor, size: int, scale: float) -> Tensor:
        _, height, width, channels = cells.shape
        pooled = cells.new_empty((len(rois), size, size, channels))
        # The cell that each value came from, or -1. Left empty when no gradient will be asked for.
        sources = cells.new_empty(
            pooled.shape if ctx.needs_input_grad[0] else 0,
            dtype=torch.int16 if height * width < 2**15 else torch.int32,
        )
        run_kernel("pool_forward", rois, cells.detach(), scale, pooled, sources)
        ctx.save_for_backward(rois, sources)
        ctx.cells_shape = cells.shape
        return pooled

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, pooled_grad: Tensor) -> tuple[Tensor, None, None, None]:
        rois, sources = ctx.saved_tensors
        cells_grad = pooled_grad.new_zeros(ctx.cells_shape)
        run_kernel("pool_backward", rois, sources, pooled_grad.contiguous(), cells_grad)
        return cells_grad, None, None, None
