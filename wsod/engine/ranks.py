"""The processes that torchrun starts. Without torchrun there is one, and all of this is trivial.

What passes between them here goes from host to host, so it never waits for a GPU.
"""

import atexit
import logging
import os
from collections.abc import Callable
from datetime import timedelta
from functools import wraps
from typing import Any

import torch
import torch.distributed as dist

PATIENCE = timedelta(hours=12)  # one process may have most of a feature pass left to do


def join(device: torch.device) -> None:
    """Meet the other processes, once. From here on, only the first logs."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1 and count() == 1:
        if device.type == "cuda":
            torch.cuda.set_device(device.index or 0)
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        dist.init_process_group(backend, timeout=PATIENCE)
        if not is_first():
            logging.getLogger("wsod").setLevel(logging.ERROR)
    # After an error NCCL would wait for the others, and so hang. Gloo can always part.
    if device.type == "cuda":
        atexit.unregister(dist.destroy_process_group)
    else:
        part_at_exit()


def part_at_exit() -> None:
    """Or else gloo's threads can outlive the interpreter, and abort the process."""
    atexit.unregister(dist.destroy_process_group)
    if count() > 1:
        atexit.register(dist.destroy_process_group)


def count() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def is_first() -> bool:
    """Whether this is the process that writes the run's files."""
    return count() == 1 or dist.get_rank() == 0


def first_only[**Arguments](write: Callable[Arguments, None]) -> Callable[Arguments, None]:
    """Decorates a function that the other processes pass over."""

    @wraps(write)
    def guarded(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> None:
        if is_first():
            write(*arguments, **keywords)

    return guarded


def share(items: int) -> range:
    """This process's part of `range(items)`. The parts follow one another, and can be empty."""
    rank = dist.get_rank() if count() > 1 else 0
    return range(items * rank // count(), items * (rank + 1) // count())


def gathered[Value](value: Value) -> list[Value]:
    """Every process's value, in their order."""
    values: list[Any] = [value] * count()
    if count() > 1:
        dist.all_gather_object(values, value)
    return values


def take_the_firsts(values: torch.Tensor) -> None:
    """In place."""
    if count() > 1:
        values.copy_(gathered(values.cpu())[0])


def largest(number: int) -> int:
    numbers = torch.tensor(number)
    if count() > 1:
        dist.all_reduce(numbers, dist.ReduceOp.MAX)
    return int(numbers)


def wait() -> None:
    """Until every process has come this far."""
    largest(0)
