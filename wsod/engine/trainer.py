"""One update of the weights, and the state that updates carry along."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from wsod.config import Config
from wsod.engine.device import pick_dtype
from wsod.engine.objective import label_stages, total_loss
from wsod.engine.optimiser import make_optimiser
from wsod.models import Network
from wsod.structures import Batch


class Trainer:
    def __init__(
        self, config: Config, network: Network, device: torch.device, steps_per_epoch: float
    ) -> None:
        self.config, self.device, self.steps_per_epoch = config, device, steps_per_epoch
        self.total_steps = math.ceil(config.train.epochs * steps_per_epoch)
        self.dtype = pick_dtype(config, device)
        self.network = network.place(device).train()
        if config.train.only_stage:
            self.network.requires_grad_(False).heads.requires_grad_()
        self.optimiser = make_optimiser(self.network, config.train, fused=device.type != "meta")
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.dtype == torch.float16)

    def update(self, batch: Batch, step: int) -> dict[str, Tensor]:
        """Take step number `step`, from 0, without waiting for the device.

        Returns figures to log, still on the device, each with one value or one per head.
        """
        patches = self.config.patches
        patch_progress = patches.progress(step, self.total_steps) if patches else 1
        for group in self.optimiser.param_groups:
            rate = self.learning_rate(step)
            if patches and group["patches"]:
                rate = patches.lr * (1 - patch_progress) * self._warmup(step)
            group["lr"] = rate * group["lr_factor"]
        batch = batch.to(self.device)
        outputs = self.network(batch, self.dtype)
        labels = label_stages(self.config, batch, outputs)
        progress = step / self.total_steps
        total, terms = total_loss(self.config, batch, outputs, labels, progress, patch_progress)
        self.scaler.scale(total).backward()
        with self._other_heads_held():
            self.scaler.step(self.optimiser)
        self.scaler.update()
        self.optimiser.zero_grad()

        figures = {f"loss/{name}": term.detach() for name, term in terms.items()}
        figures["loss/total"] = total.detach()
        for name, stage in self.config.stages.items():
            found = labels[name].pseudo.valid.reshape(stage.heads, -1).sum(dim=1)
            figures[f"pseudo_boxes/{name}"] = found / len(batch.images)
        return figures

    @contextmanager
    def _other_heads_held(self) -> Iterator[None]:
        """For `only_stage`. All heads share one matrix, so the others' rows are put back."""
        heads, stage = self.network.heads, self.config.train.only_stage
        if stage is None:
            yield
            return
        before = [parameter.detach().clone() for parameter in heads.parameters()]
        yield
        for parameter, held in zip(heads.parameters(), before, strict=True):
            held[heads.rows(stage)] = parameter.detach()[heads.rows(stage)]
            parameter.detach().copy_(held)

    def learning_rate(self, step: int) -> float:
        train = self.config.train
        if train.lr_decay == "cosine":
            rate = train.lr * (1 + math.cos(math.pi * step / self.total_steps)) / 2
        else:
            drops = sum(step >= epoch * self.steps_per_epoch for epoch in train.lr_drop_epochs)
            rate = train.lr * train.lr_drop_factor**drops
        return rate * self._warmup(step)

    def _warmup(self, step: int) -> float:
        train = self.config.train
        if step >= train.warmup_steps:
            return 1
        return train.warmup_from + (1 - train.warmup_from) * step / train.warmup_steps

    def schedule(self, step: int) -> dict[str, float]:
        """The rate and the ramps at `step`, for the log."""
        ramps = {
            f"ramp/{name}": stage.ramp.weight(step / self.total_steps)
            for name, stage in self.config.stages.items()
        }
        return {"learning_rate": self.learning_rate(step), **ramps}

    def state(self) -> dict[str, Tensor]:
        """What resuming needs besides the weights."""
        state = {
            f"optimiser.{name}.{key}": value
            for name, parameter in self.network.named_parameters()
            for key, value in self.optimiser.state.get(parameter, {}).items()
        }
        for key, value in self.scaler.state_dict().items():
            state[f"scaler.{key}"] = torch.tensor(value)
        state["random.cpu"] = torch.get_rng_state()
        if self.device.type == "cuda":
            state["random.cuda"] = torch.cuda.get_rng_state(self.device)
        return state

    def load_state(self, state: dict[str, Tensor]) -> None:
        parameters = dict(self.network.named_parameters())
        scaler = {}
        for full_name, value in state.items():
            owner, _, rest = full_name.partition(".")
            if owner == "scaler":
                scaler[rest] = value.item()
            elif owner == "optimiser":
                name, _, key = rest.rpartition(".")
                # Fused optimisers need each buffer laid out in memory as its parameter is.
                like = parameters[name] if value.ndim else value
                buffer = torch.empty_like(like, device=self.device).copy_(value)
                self.optimiser.state[parameters[name]][key] = buffer
        if scaler:
            self.scaler.load_state_dict(scaler)
        torch.set_rng_state(state["random.cpu"].clone())
        if self.device.type == "cuda" and "random.cuda" in state:
            torch.cuda.set_rng_state(state["random.cuda"].clone(), self.device)
