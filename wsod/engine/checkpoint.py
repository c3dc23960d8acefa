"""A run's one checkpoint: tensors and JSON in a safetensors file, enough to predict or resume."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from wsod.config import Config
from wsod.errors import UserError
from wsod.files import scratch_folder
from wsod.models import Network

FILE_NAME = "model.safetensors"
SCRATCH_NAME = ".saving"
FORMAT = 1


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    config: dict[str, Any]  # as plain values, for `make_config`
    classes: tuple[str, ...]
    step: int  # the number of updates made
    data_digest: str  # of the training images' names and tags
    seen: frozenset[int]  # the training images' fingerprints, which keep them out of tests

    @classmethod
    def open(cls, run: str | Path) -> Self:
        """Read the description only. `run` is a run's folder or a checkpoint file."""
        path = Path(run).expanduser()
        path = path / FILE_NAME if path.is_dir() else path
        if not path.is_file():
            raise UserError(f"no checkpoint at {path}. Give the output_dir of a `wsod train` run")
        try:
            with safe_open(path, "pt") as file:
                about = json.loads((file.metadata() or {})["wsod"])
                seen = file.get_tensor("seen").tolist()
        except (SafetensorError, KeyError, ValueError):
            raise UserError(f"{path} is damaged, or is not a wsod checkpoint") from None
        if about["format"] > FORMAT:
            raise UserError(f"{path} was saved by a newer wsod: upgrade to open it")
        classes = tuple(about["classes"])
        return cls(path, about["config"], classes, about["step"], about["data"], frozenset(seen))

    def save(self, network: Network, trainer_state: dict[str, Tensor]) -> None:
        tensors = {f"network.{name}": value for name, value in network.state_dict().items()}
        tensors |= {f"trainer.{name}": value for name, value in trainer_state.items()}
        tensors["seen"] = torch.tensor(sorted(self.seen), dtype=torch.int64)
        about = {
            "format": FORMAT,
            "config": self.config,
            "classes": self.classes,
            "step": self.step,
            "data": self.data_digest,
        }
        plain = {name: value.cpu().contiguous() for name, value in tensors.items()}
        # In a folder, since safetensors makes a file of its own there, which a kill would leave.
        with scratch_folder(self.path.with_name(SCRATCH_NAME)) as folder:
            scratch = folder / FILE_NAME
            scratch.touch()
            usual_mode = scratch.stat().st_mode  # safetensors would let only the owner read
            try:
                save_file(plain, scratch, {"wsod": json.dumps(about)})
            except SafetensorError as error:
                raise UserError(f"could not write {self.path}: {error}") from None
            scratch.chmod(usual_mode)
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            scratch.replace(self.path)

    def network(self, config: Config) -> Network:
        with torch.device("meta"):  # skips the drawing of random weights
            network = Network(config, len(self.classes))
        network.load_state_dict(self._tensors("network."), assign=True)
        return network

    def trainer_state(self) -> dict[str, Tensor]:
        return self._tensors("trainer.")

    def _tensors(self, prefix: str) -> dict[str, Tensor]:
        with safe_open(self.path, "pt") as file:
            names = [name for name in file.keys() if name.startswith(prefix)]  # noqa: SIM118
            return {name.removeprefix(prefix): file.get_tensor(name).clone() for name in names}
