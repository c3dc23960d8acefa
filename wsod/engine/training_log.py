"""The progress bar and TensorBoard. Figures wait on the device, and are read many steps at once."""

import math
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from wsod.errors import UserError
from wsod.progress import progress_bar


class TrainingLog:
    def __init__(self, folder: Path, steps: range) -> None:
        self.writer = SummaryWriter(str(folder), purge_step=steps.start + 1)
        self.bar = progress_bar(None, "training", "step", initial=steps.start, total=steps.stop)
        self.names: list[str] = []
        self.waiting: list[tuple[int, list[str], Tensor]] = []

    def add(self, step: int, image_ids: list[str], figures: dict[str, Tensor]) -> None:
        """`step` counts from 1. A figure with a value per head is logged as name_1, name_2, ..."""
        self.names = self.names or [
            name if values.numel() == 1 else f"{name}_{head + 1}"
            for name, values in figures.items()
            for head in range(values.numel())
        ]
        self.waiting.append((step, image_ids, torch.hstack(list(figures.values()))))
        self.bar.update()

    def flush(self, schedule: dict[str, float]) -> None:
        """Log the means since the last flush. Stops the run if a loss was not finite."""
        steps, image_ids, rows = zip(*self.waiting, strict=True)
        self.waiting = []
        table = torch.stack(rows).cpu()
        for step, ids, row in zip(steps, image_ids, table.tolist(), strict=True):
            for name, value in zip(self.names, row, strict=True):
                if not math.isfinite(value):
                    raise UserError(
                        f"{name} is {value} at step {step}, on images {', '.join(ids)}. "
                        "Try a lower train.lr, in a new output_dir"
                    )
        means = dict(zip(self.names, table.mean(dim=0).tolist(), strict=True))
        for name, value in (means | schedule).items():
            self.writer.add_scalar(name, value, steps[-1])
        self.bar.set_postfix(loss=means["loss/total"], image=means["loss/image"], refresh=False)

    def close(self) -> None:
        self.bar.close()
        self.writer.close()
