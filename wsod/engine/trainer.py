"""One update of the weights, and the state that updates carry along."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from wsod.config import Config
from wsod.engine import ranks
from wsod.engine.device import pick_dtype
from wsod.engine.objective import label_stages, total_loss
from wsod.engine.optimiser import cosine, make_optimisers, patch_rate, set_rates, warmup
from wsod.models import Network
from wsod.models.vgg import VggBody
from wsod.structures import Batch


class Trainer:
    def __init__(
        self, config: Config, network: Network, device: torch.device, steps_per_epoch: float
    ) -> None:
        self.config, self.device, self.steps_per_epoch = config, device, steps_per_epoch
        self.total_steps = math.ceil(config.train.epochs * steps_per_epoch)
        self.total_views = self.total_steps * config.train.images_per_update
        stops = config.relabel.steps(self.total_steps) if config.relabel else []
        self.rounds = [range(*ends) for ends in pairwise([0, *stops, self.total_steps])]
        self.dtype = pick_dtype(config, device)
        self.network = network.place(device).train()
        if config.train.only_stage:
            self.network.requires_grad_(False).heads.requires_grad_()
        fused = device.type != "meta"
        self.optimisers = make_optimisers(self.network, config.train, self.dtype, fused)
        # These learn in `engine.ahead`, and stay fixed in the schedule.
        if network.patches and config.patches_ahead:
            network.patches.requires_grad_(False)
        if network.voter and config.splitting:
            network.voter.requires_grad_(False)
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.dtype == torch.float16)
        self.shared = self._shared_network()

    def _shared_network(self) -> nn.Module:
        """The network, with gradients that are averaged over the processes."""
        if ranks.count() == 1:
            return self.network
        # Our own parts use every weight in every pass. Of timm's and users' that is not known.
        model = self.config.model
        known = isinstance(self.network.body, VggBody) or model.frozen
        unused = not known or bool(model.import_paths)
        return DistributedDataParallel(self.network, find_unused_parameters=unused)

    def update(self, batch: Batch, step: int) -> dict[str, Tensor]:
        """Take step number `step`, from 0, without waiting for the device.

        `batch` is this process's share of the images. Returns their mean figures to log, still on
        the device, each with one value or one per head.
        """
        self._set_rates(step)
        batch, train, images = batch.to(self.device), self.config.train, len(batch.ids)
        first = ranks.share(train.images_per_update).start
        figures: dict[str, Tensor] = {}
        for start in range(0, images, train.images_per_pass):
            part = batch.part(slice(start, start + train.images_per_pass))
            self.seed(step, first + start)
            with self._accumulating(more=start + len(part.ids) < images):
                total, own = self._forward(part, step)
                self.scaler.scale(total * (len(part.ids) / self._usual_share(images))).backward()
            figures = _running_means(figures, own, len(part.ids) / (start + len(part.ids)))
        with self._other_heads_held():
            for optimiser in self.optimisers:
                self.scaler.step(optimiser)
                optimiser.zero_grad()
        self.scaler.update()
        return figures

    def _forward(self, batch: Batch, step: int) -> tuple[Tensor, dict[str, Tensor]]:
        outputs = self.shared(batch, self.dtype)
        labels = label_stages(self.config, batch, outputs)
        progress = step / self.total_steps, self._patch_progress(step)
        total, terms = total_loss(self.config, batch, outputs, labels, *progress)
        figures = {f"loss/{name}": term.detach() for name, term in terms.items()}
        figures["loss/total"] = total.detach()
        for name, stage in self.config.stages.items():
            found = labels[name].pseudo.valid.reshape(stage.heads, -1).sum(dim=1)
            figures[f"pseudo_boxes/{name}"] = found / len(batch.images)
        return total, figures

    def _usual_share(self, own: int) -> float:
        """The processes' gradients are averaged, so each divides by their mean number of images."""
        return own if ranks.count() == 1 else self.config.train.images_per_update / ranks.count()

    def _accumulating(self, more: bool) -> AbstractContextManager[None]:
        """The processes exchange gradients once an update, in their last pass."""
        if more and isinstance(self.shared, DistributedDataParallel):
            return self.shared.no_sync()
        return nullcontext()

    def seed(self, step: int, image: int) -> None:
        """Each pass has a seed of its own, so that resuming needs no random state."""
        seed = int(np.random.SeedSequence([self.config.seed, step, image]).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            with torch.cuda.device(self.device):
                torch.cuda.manual_seed(seed)

    def _patch_progress(self, step: int) -> float:
        patches = self.config.patches
        if patches is None or self.config.patches_ahead:
            return 1
        return min(step / patches.steps_of(self.total_steps), 1)

    def _set_rates(self, step: int) -> None:
        patches, progress = self.config.patches, self._patch_progress(step)
        of_patches = patch_rate(patches, self.config.train, step, progress) if patches else 0
        set_rates(self.optimisers, self.learning_rate(step), of_patches)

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
            own = next((own for own in self.rounds if step in own), self.rounds[-1])
            rate = train.lr * cosine((step - own.start) / len(own))
        else:
            drops = sum(step >= epoch * self.steps_per_epoch for epoch in train.lr_drop_epochs)
            rate = train.lr * train.lr_drop_factor**drops
        return rate * warmup(train, step)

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
            for optimiser in self.optimisers
            for key, value in optimiser.state.get(parameter, {}).items()
        }
        for key, value in self.scaler.state_dict().items():
            state[f"scaler.{key}"] = torch.tensor(value)
        return state

    def load_state(self, state: dict[str, Tensor]) -> None:
        parameters = dict(self.network.named_parameters())
        states = {
            parameter: optimiser.state
            for optimiser in self.optimisers
            for group in optimiser.param_groups
            for parameter in group["params"]
        }
        scaler = {}
        for full_name, value in state.items():
            owner, _, rest = full_name.partition(".")
            if owner == "scaler":
                scaler[rest] = value.item()
            elif owner == "optimiser":
                name, _, key = rest.rpartition(".")
                parameter = parameters[name]
                # Fused optimisers need each buffer laid out in memory as its parameter is.
                like = parameter if value.ndim else value
                buffer = torch.empty_like(like, device=self.device).copy_(value)
                states[parameter][parameter][key] = buffer
        if scaler:
            self.scaler.load_state_dict(scaler)


def _running_means(
    means: dict[str, Tensor], new: dict[str, Tensor], share: float
) -> dict[str, Tensor]:
    return {name: means[name].lerp(new[name], share) for name in means} or new
