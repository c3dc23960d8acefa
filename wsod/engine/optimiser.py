"""The optimisers, with a group for each rate and decay."""

import math
from collections import defaultdict
from typing import Any

import torch
from torch import nn

from wsod.config import TrainSettings
from wsod.engine.muon import Muon
from wsod.errors import UserError
from wsod.method_settings import PatchSettings
from wsod.models import Network
from wsod.models.roi_heads import GridHead


def warmup(train: TrainSettings, step: int) -> float:
    if step >= train.warmup_steps:
        return 1
    return train.warmup_from + (1 - train.warmup_from) * step / train.warmup_steps


def cosine(progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2


def patch_rate(patches: PatchSettings, train: TrainSettings, step: int, progress: float) -> float:
    return patches.lr * (1 - progress) * warmup(train, step)


def set_rates(optimisers: list[torch.optim.Optimizer], rate: float, of_patches: float) -> None:
    """The patch classifier has a schedule of its own."""
    for group in (group for optimiser in optimisers for group in optimiser.param_groups):
        group["lr"] = (of_patches if group["patches"] else rate) * group["lr_factor"]


def make_optimisers(
    network: Network, train: TrainSettings, dtype: torch.dtype, fused: bool
) -> list[torch.optim.Optimizer]:
    """One or, with Muon, two."""
    parts = {part for name, _ in network.named_modules() for part in name.split(".")}
    if unknown := train.lr_factors.keys() - parts:
        raise UserError(
            f"train.lr_factors names {', '.join(sorted(unknown))}, which the network lacks. "
            f"Its main parts: {', '.join(name for name, _ in network.named_children())}"
        )

    trained = {name: value for name, value in network.named_parameters() if value.requires_grad}
    if train.optimiser == "sgd":
        sgd = torch.optim.SGD(_groups(trained, train), train.lr, train.momentum, fused=fused)
        # Fused SGD would leave these uninitialised if float16 overflow skipped its first step.
        for parameter in trained.values():
            sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return [sgd]

    matrices = {}
    if train.optimiser == "muon" and isinstance(network.roi_head, GridHead):
        names = [name for name in trained if name.startswith("roi_head.")]
        matrices = {name: trained.pop(name) for name in names if trained[name].ndim == 2}
    betas = train.momentum, 0.999
    adamw = torch.optim.AdamW(_groups(trained, train), train.lr, betas, fused=fused)
    return [adamw, Muon(_groups(matrices, train), train.lr, dtype)] if matrices else [adamw]


def _groups(trained: dict[str, nn.Parameter], train: TrainSettings) -> list[dict[str, Any]]:
    members = defaultdict(list)
    for name, parameter in trained.items():
        factor = math.prod(train.lr_factors.get(part, 1.0) for part in name.split("."))
        decay = train.weight_decay / max(factor, 1)  # a part that learns faster shrinks no faster
        if parameter.ndim == 1:
            factor, decay = factor * train.bias_lr_factor, 0.0
        members[factor, decay, name.startswith("patches.")].append(parameter)
    return [
        {"params": parameters, "lr_factor": factor, "weight_decay": decay, "patches": patches}
        for (factor, decay, patches), parameters in members.items()
    ]
