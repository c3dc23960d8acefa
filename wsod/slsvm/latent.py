"""The soft-max latent SVM: Eq. 1 to 4, by the concave-convex procedure.

By Eq. 1, y = -1 scores 0 in every region. With m the log of the regions' mean exp(w . phi), Eq. 4
is log(exp(m) + e) - m for a positive image and log(exp(m + 1) + 1) for a negative one. All of that
is convex but the -m.
"""

from collections.abc import Iterable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from wsod.slsvm.features import Bags, scores_of
from wsod.slsvm.solver import minimise


def image_losses(model: Tensor, bags: Bags, labels: Tensor) -> Tensor:
    """Eq. 4, [images, C]. `labels` [N, C] is y: 1, -1, or 0 for an image that is left out."""
    return _losses(_soft_max(model, bags), labels[bags.images])


def objective(model: Tensor, stream: Iterable[Bags], labels: Tensor, loss_weight: float) -> Tensor:
    """Eq. 3, summed over the classes."""
    losses = sum(image_losses(model, bags, labels).sum() for bags in stream)
    return model.square().sum() / 2 + loss_weight * losses


def improve(
    model: Tensor, stream: Iterable[Bags], labels: Tensor, loss_weight: float, steps: int
) -> Tensor:
    """One round: replace the concave part by its tangent at `model`, and lower that upper bound."""
    at = model.clone().requires_grad_()
    slope = torch.zeros_like(model)  # the positive images' regions, averaged by their soft-max
    for bags in stream:
        slope += torch.autograd.grad(_soft_max(at, bags)[labels[bags.images] > 0].sum(), at)[0]

    def bound(weights: Tensor) -> Iterator[Tensor]:
        yield -loss_weight * (slope * weights).sum()
        for bags in stream:
            own, best = labels[bags.images], _soft_max(weights, bags)
            convex = _losses(best, own) + best * (own > 0)
            yield loss_weight * convex.sum()

    return minimise(bound, model, steps)


def _losses(soft_max: Tensor, labels: Tensor) -> Tensor:
    return F.softplus(1 - labels * soft_max) * labels.abs()


def _soft_max(model: Tensor, bags: Bags) -> Tensor:
    """m, [images, C]"""
    scores = scores_of(bags.features, model).masked_fill(~bags.valid[..., None], -torch.inf)
    return scores.logsumexp(dim=1) - bags.valid.sum(dim=1, keepdim=True).log()
