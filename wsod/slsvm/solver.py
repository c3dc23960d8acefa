"""The minimiser of the convex problems."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor


def minimise(losses: Callable[[Tensor], Iterable[Tensor]], start: Tensor, steps: int) -> Tensor:
    """L-BFGS on half the weights' square plus the sum of the `losses`, which come one by one."""
    weights = start.clone().requires_grad_()
    optimiser = torch.optim.LBFGS(
        [weights], max_iter=steps, history_size=20, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        weights.grad = weights.detach().clone()
        total = weights.detach().double().square().sum() / 2
        for loss in losses(weights):
            loss.backward()
            total += loss.detach()
        return total

    optimiser.step(objective)
    return weights.detach()
