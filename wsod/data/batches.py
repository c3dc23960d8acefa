"""The batches that training and testing go through, and the loader that fetches them ahead."""

import math
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from statistics import median_high
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from wsod.config import Config
from wsod.data.dataset import GivenBoxes, TaggedSet
from wsod.data.images import Picture
from wsod.data.sources import ImageSource
from wsod.data.views import FeatureMaps, View, boxes_in_view, collate, jittered, make_view
from wsod.machine import usable_cores
from wsod.structures import Batch

# Python's default would import torch and the caller's script again in every worker of every pass.
START_METHOD = "fork" if sys.platform == "linux" else None


class Showing(NamedTuple):
    """How one training image is shown."""

    image: int
    scale: int
    flip: bool = False
    seed: tuple[int, ...] = ()  # of the proposals that are drawn; without one, all are kept


@dataclass(frozen=True)
class TrainingBatches(Dataset[Batch]):
    """Indexed by step. A batch depends on the seed and its step alone, so a run can resume."""

    data: TaggedSet
    source: ImageSource
    config: Config
    given: GivenBoxes | None = None
    share: range | None = None  # of each update's images, those for this process; None: all
    images_per_step: int | None = None  # None: those of an update

    @property
    def epoch_size(self) -> int:
        return len(self.data.images) * (2 if self.config.train.flip else 1)

    @property
    def steps_per_epoch(self) -> float:
        """With `epochs_at`, the schedule's epochs are longer or shorter than real ones."""
        train, images = self.config.train, len(self.data.images)
        stretch = math.sqrt((train.epochs_at or images) / images)
        return self.epoch_size / train.images_per_update * stretch

    def __getitem__(self, step: int) -> Batch:
        train, seed = self.config.train, self.config.seed
        showings, size = [], self.images_per_step or train.images_per_update
        for offset in self.share or range(size):
            epoch, place = divmod(step * size + offset, self.epoch_size)
            order, scales = _epoch_plan(seed, epoch, self.epoch_size, train.scales)
            flip, image = divmod(int(order[place]), len(self.data.images))
            showings.append(
                Showing(image, int(scales[place]), bool(flip), (seed, epoch, place + 1))
            )
        return self.batch_of(showings)

    def batch_of(self, showings: Sequence[Showing]) -> Batch:
        images = [self.data.images[showing.image] for showing in showings]
        tags, ids = [image.tags for image in images], [image.id for image in images]
        return collate([self._view(showing) for showing in showings], tags, self.data.classes, ids)

    def _view(self, showing: Showing) -> View:
        (index, scale, flip, seed), train = showing, self.config.train
        image, proposals = self.source.image(index), self.source.proposals(index)
        proposals, random = proposals[: train.max_proposals], np.random.default_rng(seed)
        if train.drawn_proposals and seed:
            proposals = proposals[random.permutation(len(proposals))[: train.drawn_proposals]]
        if self.given is None:
            return make_view(image, proposals, scale, flip, self.config.views)
        # As in Fast R-CNN, the given boxes are proposals too, so that each has some foreground.
        given = self.given.of(index, self.data.images[index].tags)
        if given:
            near = jittered(np.vstack(given), train.jittered_proposals, image.shape, random)
            proposals = np.vstack([*given, near, proposals])
        view = make_view(image, proposals, scale, flip, self.config.views)
        moved = [boxes_in_view(boxes, image.shape, view.size, flip) for boxes in given]
        return replace(view, given=moved)


class PlainViews(Dataset[Batch]):
    """Each training image alone: unflipped, at the middle scale, and with all its proposals."""

    def __init__(self, batches: TrainingBatches) -> None:
        self.batches, self.scale = batches, median_high(batches.config.train.scales)

    def __getitem__(self, image: int) -> Batch:
        return self.batches.batch_of([Showing(image, self.scale)])


@lru_cache(maxsize=2)
def _epoch_plan(
    seed: int, epoch: int, size: int, scales: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng([seed, epoch])
    return random.permutation(size), random.choice(scales, size)


class ImageViews(NamedTuple):
    """All the test-time views of one image, of which there are V."""

    batches: list[Batch]  # one per scale: the view, then its mirror if the config asks for one
    merged_into: Tensor  # [V, R], each proposal's row in each view
    proposals: Tensor  # [R, 4], in the image's own pixels
    size: tuple[int, int]


def image_views(
    image: np.ndarray | Picture | FeatureMaps, proposals: np.ndarray, config: Config
) -> ImageViews:
    flips = (False, True) if config.test.flip else (False,)
    batches, merged_into = [], []
    # The largest first: it keeps a GPU busy while the host queues the others.
    for scale in sorted(config.test.scales, reverse=True):
        views = [make_view(image, proposals, scale, flip, config.views) for flip in flips]
        batches.append(collate(views, [()] * len(views), (), [""] * len(views)))
        merged_into += [view.merged_into for view in views]
    rows, size = torch.from_numpy(np.stack(merged_into)), (image.shape[0], image.shape[1])
    return ImageViews(batches, rows, torch.from_numpy(proposals), size)


class ViewsOfImages(Dataset[ImageViews]):
    def __init__(self, source: ImageSource, config: Config) -> None:
        self.source, self.config = source, config

    def __getitem__(self, index: int) -> ImageViews:
        return image_views(self.source.image(index), self.source.proposals(index), self.config)


def prefetch(
    items: Dataset[Any], indices: Sequence[int], device: torch.device, workers: int | None
) -> Iterable[Any]:
    """The items at `indices`, in order; for a GPU, made by other processes and in pinned memory."""
    on_gpu = device.type == "cuda"
    if workers is None:
        workers = min(8, usable_cores() - 1) if on_gpu else 0
    return DataLoader(
        items,
        batch_size=None,
        sampler=indices,
        num_workers=workers,
        multiprocessing_context=START_METHOD if workers else None,
        pin_memory=on_gpu,
        worker_init_fn=_prepare_worker,
        generator=torch.Generator(),  # leaves the global one untouched
    )


def _prepare_worker(_worker: int) -> None:
    """A terminal or a scheduler signals every process. Workers stay while training saves."""
    cv2.setNumThreads(0)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        threading.Thread(target=_end_when_the_parent_says, daemon=True).start()
    threading.Thread(target=_end_with_the_parent, daemon=True).start()


def _end_with_the_parent() -> None:
    """An orphan would hold the run's lock, and for ever if it had results to send."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)


def _end_when_the_parent_says() -> None:
    parent = multiprocessing.parent_process()
    while parent and signal.sigwaitinfo({signal.SIGTERM}).si_pid != parent.pid:
        pass
    os._exit(0)
