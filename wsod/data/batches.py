"""The batches that training and testing go through, and the loader that fetches them ahead."""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from wsod.config import Config
from wsod.data.dataset import TaggedSet
from wsod.data.images import Picture
from wsod.data.sources import ImageSource
from wsod.data.views import FeatureMaps, collate, make_view
from wsod.machine import usable_cores
from wsod.structures import Batch


class TrainingBatches(Dataset[Batch]):
    """Indexed by step. A batch depends on the seed and its step alone, so a run can resume."""

    def __init__(self, data: TaggedSet, source: ImageSource, config: Config) -> None:
        self.data, self.source, self.config = data, source, config
        self.epoch_size = len(data.images) * (2 if config.train.flip else 1)
        self.steps_per_epoch = self.epoch_size / config.train.images_per_update
        if (
            config.train.epochs_at
        ):  # the schedule's epochs are then longer or shorter than real ones
            self.steps_per_epoch *= math.sqrt(config.train.epochs_at / len(data.images))

    def __getitem__(self, step: int) -> Batch:
        train, seed = self.config.train, self.config.seed
        images, views = [], []
        for position in range(step * train.images_per_update, (step + 1) * train.images_per_update):
            epoch, place = divmod(position, self.epoch_size)
            order, scales = _epoch_plan(seed, epoch, self.epoch_size, train.scales)
            flip, index = divmod(int(order[place]), len(self.data.images))
            image, proposals = self.source.image(index), self.source.proposals(index)
            proposals = proposals[: train.max_proposals]
            if train.drawn_proposals:
                random = np.random.default_rng([seed, epoch, place + 1])
                proposals = proposals[random.permutation(len(proposals))[: train.drawn_proposals]]
            views.append(make_view(image, proposals, scales[place], bool(flip), self.config.views))
            images.append(self.data.images[index])
        tags, ids = [image.tags for image in images], [image.id for image in images]
        return collate(views, tags, self.data.classes, ids)


@lru_cache(maxsize=2)
def _epoch_plan(
    seed: int, epoch: int, size: int, scales: tuple[int, ...]
) -> tuple[np.ndarray, list[int]]:
    random = np.random.default_rng([seed, epoch])
    return random.permutation(size), random.choice(scales, size).tolist()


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
    items: Dataset[Any], indices: range, device: torch.device, workers: int | None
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
        pin_memory=on_gpu,
        worker_init_fn=_use_one_thread,
        generator=torch.Generator(),  # leaves the global one, which dropout draws on, untouched
    )


def _use_one_thread(_worker: int) -> None:
    cv2.setNumThreads(0)
