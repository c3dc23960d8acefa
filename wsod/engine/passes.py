"""A pass over many images in which no weight changes, so that each stands alone."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TypeVar

import torch
from torch.utils.data import Dataset

from wsod.config import Config
from wsod.data.batches import prefetch
from wsod.engine.device import one_thread_each, pick_device
from wsod.machine import thread_pool, usable_cores
from wsod.progress import progress_bar

Item = TypeVar("Item")
Result = TypeVar("Result")


@contextmanager
def results_of(
    work: Callable[[int, Item], Result],
    images: Dataset[Item],
    indices: Sequence[int],
    config: Config,
    title: str,
) -> Iterator[Iterable[Result]]:
    """`work` on each index and its image, in order. It may be called from several threads.

    On a CPU, the work on cached features is too small to share, so each core takes an image.
    """
    device = pick_device(config)
    with ExitStack() as stack:
        if device.type == "cpu" and config.model.frozen:
            threads = min(torch.get_num_threads(), usable_cores())
            stack.enter_context(one_thread_each(len(indices)))
            pool = stack.enter_context(thread_pool(threads))
            results = pool.map(lambda index: work(index, images[index]), indices)
        else:
            results = map(work, indices, prefetch(images, indices, device, config.data.workers))
        yield progress_bar(results, title, "image", total=len(indices))
