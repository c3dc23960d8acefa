"""A view is an image at one scale, mirrored or not, with its proposals moved to match."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch

from wsod.config import ViewSettings
from wsod.data.images import Picture
from wsod.structures import Batch

JITTER = (0.13, 0.26)  # deviations of a box's shift, as a share of its side, and of its log size


@dataclass(frozen=True)
class FeatureMaps:
    """An image as a frozen backbone has seen it."""

    by_scale: Mapping[int, np.ndarray]  # float16 [H / stride, W / stride, channels]
    stride: int
    shape: tuple[int, int]  # of the image itself


@dataclass(frozen=True)
class View:
    image: np.ndarray  # uint8 [H, W, 3], or one of `FeatureMaps`
    size: tuple[int, int]  # H, W
    boxes: np.ndarray  # [R, 4], the proposals left after merging, in their first order
    merged_into: np.ndarray  # for each of the image's proposals, its row in `boxes`
    given: Sequence[np.ndarray] | None = None  # for each tag in rising order, its boxes [M, 4]
    mirrored_map: bool = False


def make_view(
    image: np.ndarray | Picture | FeatureMaps,
    proposals: np.ndarray,
    scale: int,
    flip: bool,
    settings: ViewSettings,
) -> View:
    """Of feature maps, the mirror is the mirrored map, and not the map of the mirrored image."""
    if isinstance(image, FeatureMaps):
        cells = image.by_scale[scale]
        height, width = cells.shape[0] * image.stride, cells.shape[1] * image.stride
        seen = np.array(cells[:, ::-1] if flip else cells)
    else:
        height, width = view_size(image.shape[0], image.shape[1], scale, settings)
        seen = resized(Picture.of(image).pixels, (height, width))
        seen = cv2.flip(seen, 1) if flip else seen
    boxes = boxes_in_view(proposals, image.shape, (height, width), flip)
    kept, merged_into = _merge(boxes, settings.merge_cell)
    mirrored_map = flip and isinstance(image, FeatureMaps)
    return View(seen, (height, width), boxes[kept], merged_into, mirrored_map=mirrored_map)


def boxes_in_view(
    boxes: np.ndarray, shape: Sequence[int], size: tuple[int, int], flip: bool
) -> np.ndarray:
    """From an image of `shape` to its view of `size`."""
    moved = (boxes * np.array([size[1] / shape[1], size[0] / shape[0]] * 2)).astype(np.float32)
    if flip:
        moved[:, [0, 2]] = size[1] - moved[:, [2, 0]]
    return moved


def jittered(
    boxes: np.ndarray, count: int, shape: Sequence[int], random: np.random.Generator
) -> np.ndarray:
    """Up to `count` boxes, each near one of `boxes`, within an image of `shape`."""
    near, far = np.hsplit(random.choice(boxes, count if len(boxes) else 0), 2)
    shifts, growths = (random.normal(0, deviation, near.shape) for deviation in JITTER)
    centres, halves = near + (far - near) * (0.5 + shifts), (far - near) * np.exp(growths) / 2
    cut = np.hstack([centres - halves, centres + halves]).clip(0, [shape[1], shape[0]] * 2)
    return cut[(cut[:, 2:] - cut[:, :2] >= 1).all(axis=1)].astype(np.float32)


def resized(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    # Linear interpolation skips pixels, and so aliases, when it shrinks by more than half.
    halved = max(size[0] / image.shape[0], size[1] / image.shape[1]) < 0.5
    return cv2.resize(
        image, size[::-1], interpolation=cv2.INTER_AREA if halved else cv2.INTER_LINEAR
    )


def view_size(height: int, width: int, scale: int, settings: ViewSettings) -> tuple[int, int]:
    measured = max(height, width) if settings.scale_side == "long" else min(height, width)
    factor = min(scale / measured, settings.max_side / max(height, width))
    step = settings.size_step
    new_height, new_width = (round(side * factor / step) * step for side in (height, width))
    least = math.ceil(16 / step) * step  # a thin strip still fills a feature cell
    return max(new_height, least), max(new_width, least)


def _merge(boxes: np.ndarray, cell: int) -> tuple[np.ndarray, np.ndarray]:
    """Keep the first of the boxes whose first and last pixels round to the same cells."""
    if cell == 0:
        return np.arange(len(boxes)), np.arange(len(boxes))
    cells = np.floor((boxes - [0, 0, 1, 1]) / cell + 0.5).astype(np.int16, order="C")
    _, first, group = np.unique(cells.view(np.int64)[:, 0], return_index=True, return_inverse=True)
    kept = np.sort(first)
    return kept, np.searchsorted(kept, first)[group]


def collate(
    views: Sequence[View],
    tags: Sequence[Sequence[int]],
    classes: tuple[str, ...],
    ids: Sequence[str],
) -> Batch:
    counts = [len(view.boxes) for view in views]
    tag_counts = np.array([len(own) for own in tags])
    # Padding is a real box, so that no arithmetic on it divides by zero.
    boxes = np.tile(np.array([0, 0, 1, 1], np.float32), (len(views), max(counts), 1))
    padded_tags = np.zeros((len(views), max(tag_counts.max(), 1)), np.int64)
    for index, (view, own) in enumerate(zip(views, tags, strict=True)):
        boxes[index, : len(view.boxes)] = view.boxes
        padded_tags[index, : len(own)] = sorted(own)
    return Batch(
        images=[torch.from_numpy(view.image) for view in views],
        sizes=[view.size for view in views],
        boxes=torch.from_numpy(boxes),
        valid=torch.from_numpy(np.arange(max(counts)) < np.array(counts)[:, None]),
        counts=counts,
        tags=torch.from_numpy(padded_tags),
        tag_valid=torch.from_numpy(np.arange(padded_tags.shape[1]) < tag_counts[:, None]),
        classes=classes,
        ids=list(ids),
        given=None if views[0].given is None else _padded_given(views, padded_tags.shape[1]),
        mirrored_maps=[view.mirrored_map for view in views],
    )


def _padded_given(views: Sequence[View], tags: int) -> torch.Tensor:
    most = max((len(boxes) for view in views for boxes in view.given or ()), default=0)
    padded = np.zeros((len(views), tags, max(most, 1), 4), np.float32)
    for index, view in enumerate(views):
        for place, boxes in enumerate(view.given or ()):
            padded[index, place, : len(boxes)] = boxes
    return torch.from_numpy(padded)
