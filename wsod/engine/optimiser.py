"""The optimiser, with a group for each rate and decay."""

from collections import defaultdict
from math import prod

import torch
from torch import nn

from wsod.config import TrainSettings
from wsod.errors import UserError
from wsod.method_settings import PatchSettings


def warmup(train: TrainSettings, step: int) -> float:
    if step >= train.warmup_steps:
        return 1
    return train.warmup_from + (1 - train.warmup_from) * step / train.warmup_steps


def patch_rate(patches: PatchSettings, train: TrainSettings, step: int, progress: float) -> float:
    return patches.lr * (1 - progress) * warmup(train, step)


def make_optimiser(network: nn.Module, train: TrainSettings, fused: bool) -> torch.optim.Optimizer:
    """Each group's rate is to be the schedule's times its `lr_factor`.

    `patches` marks the patch classifier's groups, which have a schedule of their own.
    """
    parts = {part for name, _ in network.named_modules() for part in name.split(".")}
    if unknown := train.lr_factors.keys() - parts:
        raise UserError(
            f"train.lr_factors names {', '.join(sorted(unknown))}, which the network lacks. "
            f"Its main parts: {', '.join(name for name, _ in network.named_children())}"
        )

    trained = {name: value for name, value in network.named_parameters() if value.requires_grad}
    members = defaultdict(list)
    for name, parameter in trained.items():
        factor = prod(train.lr_factors.get(part, 1.0) for part in name.split("."))
        decay = train.weight_decay / max(factor, 1)  # a part that learns faster shrinks no faster
        if parameter.ndim == 1:
            factor, decay = factor * train.bias_lr_factor, 0.0
        members[factor, decay, name.startswith("patches.")].append(parameter)
    groups = [
        {"params": parameters, "lr_factor": factor, "weight_decay": decay, "patches": patches}
        for (factor, decay, patches), parameters in members.items()
    ]

    if train.optimiser == "adamw":
        return torch.optim.AdamW(groups, train.lr, betas=(train.momentum, 0.999), fused=fused)
    optimiser = torch.optim.SGD(groups, train.lr, train.momentum, fused=fused)
    # Fused SGD would leave these uninitialised if float16 overflow skipped its first step.
    for parameter in trained.values():
        optimiser.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimiser
