"""Muon (Jordan et al., 2024): momentum for matrices, with all singular values brought near one.

It is `torch.optim.Muon` with `match_rms_adamw`, but for the precision. That one always multiplies
in bfloat16, which is fifteen times slower than float32 on a CPU without such units.
"""

from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.95
NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)  # of the odd quintic that is applied five times
ADAMW_STEP = 0.2  # the usual size of an entry of AdamW's update, so that one rate serves both


class Muon(torch.optim.Optimizer):
    def __init__(self, groups: list[dict[str, Any]], lr: float, dtype: torch.dtype) -> None:
        super().__init__(groups, {"lr": lr})
        self.dtype = torch.bfloat16 if dtype == torch.bfloat16 else torch.float32
        for matrix in (own for group in groups for own in group["params"]):
            self.state[matrix]["momentum_buffer"] = torch.zeros_like(matrix)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for matrix in (own for own in group["params"] if own.grad is not None):
                mean = self.state[matrix]["momentum_buffer"]
                ahead = matrix.grad.lerp(mean.lerp_(matrix.grad, 1 - MOMENTUM), MOMENTUM)
                size = group["lr"] * ADAMW_STEP * max(matrix.shape) ** 0.5
                matrix.mul_(1 - group["lr"] * group["weight_decay"])
                matrix.sub_(_orthogonalised(ahead.to(self.dtype)), alpha=size)


def _orthogonalised(matrix: Tensor) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    first, third, fifth = NEWTON_SCHULZ
    matrix = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(gram.addmm(gram, gram, beta=third, alpha=fifth), matrix, beta=first)
    return matrix
