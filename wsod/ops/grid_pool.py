"""Averages of a feature map over a grid laid on each box."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from wsod.ops.kernels import run_kernel


def grid_average_pool(cells: Tensor, boxes: Tensor, lines: Sequence[float]) -> Tensor:
    """The exact mean of the map over each bin, with the map taken as zero beyond its edges.

    cells [H, W, channels], boxes [R, 4] in cells -> float32 [R, G, G, channels].

    The G + 1 rising `lines` bound the bins along each axis, as shares of the box's side: (0, 1) is
    the box itself, and (-0.5, 0, 1, 1.5) adds a ring of context.
    """
    shares = torch.tensor(lines, dtype=torch.float32).to(boxes.device, non_blocking=True)
    near, far = boxes.float().mT.chunk(2)
    xs, ys = near[..., None] + (far - near).clamp(min=1e-2)[..., None] * shares
    return _GridAveragePool.apply(cells.float().contiguous(), ys.contiguous(), xs.contiguous())


class _GridAveragePool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, cells: Tensor, ys: Tensor, xs: Tensor) -> Tensor:
        count, bins = len(ys), ys.shape[1] - 1
        pooled = cells.new_empty((count, bins, bins, cells.shape[2]))
        run_kernel("average_forward", ys, xs, cells.detach(), pooled)
        ctx.save_for_backward(ys, xs)
        ctx.cells_shape = cells.shape
        return pooled

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, pooled_grad: Tensor) -> tuple[Tensor, None, None]:
        ys, xs = ctx.saved_tensors
        cells_grad = pooled_grad.new_zeros(ctx.cells_shape)
        run_kernel("average_backward", ys, xs, pooled_grad.contiguous(), cells_grad)
        return cells_grad, None, None
