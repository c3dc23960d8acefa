"""Bin averages as two matrix products, one per axis. They add in the same order on every run."""

import torch
from torch import Tensor


def average_forward(ys: Tensor, xs: Tensor, cells: Tensor, pooled: Tensor) -> None:
    down, across = _shares(ys, cells.shape[0]), _shares(xs, cells.shape[1])
    with torch.autocast("cuda", enabled=False):
        pooled.copy_(across[:, None] @ torch.tensordot(down, cells, 1))


def average_backward(ys: Tensor, xs: Tensor, pooled_grad: Tensor, cells_grad: Tensor) -> None:
    down, across = _shares(ys, cells_grad.shape[0]), _shares(xs, cells_grad.shape[1])
    cells_grad.copy_(torch.tensordot(down, across.mT[:, None] @ pooled_grad, ([0, 1], [0, 1])))


def _shares(lines: Tensor, cells: int) -> Tensor:
    """lines [R, G + 1] -> [R, G, cells], the share of each bin that each cell covers."""
    before = (lines[..., None] - torch.arange(cells, device=lines.device)).clamp(0, 1)
    return before.diff(dim=1) / lines.diff(dim=1)[..., None]
