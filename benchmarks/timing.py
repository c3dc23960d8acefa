"""The clock, and the row that a benchmark reports."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median

import torch


@dataclass(frozen=True)
class Row:
    stage: str
    input: str
    seconds: float
    baseline: str = ""
    baseline_seconds: float | None = None
    notes: dict[str, float] = field(default_factory=dict)

    def __str__(self) -> str:
        line = f"{self.stage:<22}{self.input:<34}{self.seconds * 1e3:>10.2f} ms"
        if self.baseline_seconds is not None:
            ratio = self.baseline_seconds / self.seconds
            line += f"{ratio:>7.1f}x  {self.baseline}: {self.baseline_seconds * 1e3:.2f} ms"
        return line + "".join(
            f"\n{'':<24}{name}: {value:.4g}" for name, value in self.notes.items()
        )


def now() -> float:
    """The time once the GPU, if one is in use, has finished its queue."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def side_by_side(*calls: Callable[[], object], seconds: float = 1.0) -> list[float]:
    """Each call's median time. They take turns after a warm-up, for 3 rounds or `seconds`."""
    for call in calls:
        call()
    times: list[list[float]] = [[] for _ in calls]
    deadline = now() + seconds
    while len(times[0]) < 3 or now() < deadline:
        for call, own in zip(calls, times, strict=True):
            start = now()
            call()
            own.append(now() - start)
    return [median(own) for own in times]
