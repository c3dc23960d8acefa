"""The progress bar and TensorBoard. Figures wait on the device, and are read many steps at once."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from wsod.engine import ranks
from wsod.errors import UserError
from wsod.progress import progress_bar


class TrainingLog:
    """Every process keeps one. The first's shows and writes the figures of all."""

    def __init__(self, run: Path, steps: range) -> None:
        folder, first = str(run / "tensorboard"), steps.start + 1
        self.writer = SummaryWriter(folder, purge_step=first) if ranks.is_first() else None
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
        steps, own_ids, rows = zip(*self.waiting, strict=True)
        self.waiting = []
        ids, tables = zip(*ranks.gathered((own_ids, torch.stack(rows).cpu().numpy())), strict=True)
        table = np.stack(tables, axis=1)  # [steps, processes, figures]
        if not np.isfinite(table).all():
            row, rank, column = np.argwhere(~np.isfinite(table))[0]
            what = f"{self.names[column]} is {table[row, rank, column]}"
            raise diverged(what, steps[row], ids[rank][row])
        images = [len(own[0]) for own in ids]
        means = dict(zip(self.names, np.average(table.mean(axis=0), 0, images), strict=True))
        self.record(steps[-1], means | schedule)
        self.bar.set_postfix(loss=means["loss/total"], image=means["loss/image"], refresh=False)

    def record(self, step: int, figures: dict[str, float]) -> None:
        if self.writer:
            for name, value in figures.items():
                self.writer.add_scalar(name, value, step)

    def close(self) -> None:
        self.bar.close()
        if self.writer:
            self.writer.close()


def diverged(what: str, step: int, image_ids: Sequence[str]) -> UserError:
    return UserError(
        f"{what} at step {step}, on images {', '.join(image_ids)}. "
        "Try a lower train.lr, in a new output_dir"
    )
