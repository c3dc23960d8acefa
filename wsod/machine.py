"""What this process may use of the machine."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from wsod.progress import progress_bar


def processes_here() -> int:
    """How many torchrun has started on this node, or 1."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def usable_cores() -> int:
    """On a cluster this divides the job's cores, where `os.cpu_count` gives the whole node's."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return max((cores or 1) // processes_here(), 1)


def each_on_all_cores[Item, Result](
    work: Callable[[Item], Result], images: Sequence[Item], title: str | None = None
) -> list[Result]:
    """In order, from a thread per core. With a `title` it shows its progress."""
    pool = ThreadPoolExecutor(usable_cores())
    try:
        results = pool.map(work, images)
        return list(progress_bar(results, title, "image", total=len(images)) if title else results)
    finally:
        pool.shutdown(cancel_futures=True)  # so that Ctrl-C does not wait for the rest
