"""A pass over many images in which no weight changes, so that each stands alone."""

import multiprocessing
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch.utils.data import Dataset

from wsod.config import Config
from wsod.data.batches import START_METHOD, prefetch
from wsod.engine.device import pick_device
from wsod.errors import UserError
from wsod.machine import usable_cores
from wsod.progress import progress_bar

IMAGES_PER_PROCESS = 64  # at least, to repay its start
IMAGES_PER_TASK = 8


def results_of[Item, Result](
    work: Callable[[int, Item], Result],
    images: Dataset[Item],
    indices: Sequence[int],
    config: Config,
    title: str,
) -> Iterable[Result]:
    """`work` on each index and its image, in order. It may be called in another process."""
    processes = _processes(config, len(indices))
    if processes > 1:
        results = _Tasks(lambda index: work(index, images[index]), indices).results(processes)
    else:
        loader = prefetch(images, indices, pick_device(config), config.data.workers)
        results = map(work, indices, loader)
    return progress_bar(results, title, "image", total=len(indices))


def _processes(config: Config, images: int) -> int:
    """An image's cached features are too little work to share, and threads wait for the GIL."""
    forks = START_METHOD == "fork" and not multiprocessing.current_process().daemon
    if not (forks and config.model.frozen and pick_device(config).type == "cpu"):
        return 1
    cores, asked = min(torch.get_num_threads(), usable_cores()), config.data.workers
    return min(cores if asked is None else asked, images // IMAGES_PER_PROCESS)


@dataclass(frozen=True)
class _Tasks[Result](Dataset[bytes]):
    """For forked loader workers. Results travel pickled, or each tensor would take a file."""

    work: Callable[[int], Result]
    indices: Sequence[int]

    def results(self, processes: int) -> Iterator[Result]:
        starts = range(0, len(self.indices), IMAGES_PER_TASK)
        for outcome in map(pickle.loads, prefetch(self, starts, torch.device("cpu"), processes)):
            if isinstance(outcome, UserError):
                raise outcome
            yield from outcome

    def __getitem__(self, start: int) -> bytes:
        try:
            return pickle.dumps([*map(self.work, self.indices[start : start + IMAGES_PER_TASK])])
        except UserError as error:  # the loader would put a traceback into its message
            return pickle.dumps(error)
