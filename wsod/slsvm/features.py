"""Region features: made an image at a time, and streamed from disk where they are read often."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import IO, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from wsod.data.batches import Showing, TrainingBatches
from wsod.models import Network
from wsod.progress import progress_bar
from wsod.structures import Batch

SAMPLE_IMAGES = 128
CHUNK_VALUES = 2**20  # so many floats stay in a core's cache


@dataclass
class Regions:
    """phi(x, h): the RoI head's features, centred and scaled to a mean square length of 1."""

    network: Network
    batches: TrainingBatches
    device: torch.device
    dtype: torch.dtype

    def __post_init__(self) -> None:
        sample = np.random.default_rng(0).permutation(self.images)[:SAMPLE_IMAGES]
        rows = torch.cat([self._raw(self.view(int(i), drawn=True))[:64].clone() for i in sample])
        variance, self.mean = torch.var_mean(rows, dim=0, correction=0)
        self.length = variance.sum().sqrt().clamp(min=1e-12)

    @property
    def images(self) -> int:
        return len(self.batches.data.images)

    def view(self, image: int, drawn: bool = False) -> Batch:
        """With all its proposals, or with the same `train.drawn_proposals` each time."""
        config = self.batches.config
        showing = Showing(image, config.train.scales[0], seed=(config.seed, image) if drawn else ())
        return self.batches.batch_of([showing]).to(self.device)

    def features(self, view: Batch, boxes: Tensor | None = None) -> Tensor:
        """Of the view's proposals, or of other `boxes` [R, 4] in it: [R, D]."""
        if boxes is not None:
            valid = boxes.new_ones((1, len(boxes)), dtype=torch.bool)
            view = replace(view, boxes=boxes[None], valid=valid, counts=[len(boxes)])
        return (self._raw(view) - self.mean).div_(self.length)

    def install(self, model: Tensor) -> None:
        """Make the network give the model's scores."""
        weight, linear = model[:-1] / self.length, self.network.heads.linear
        linear.weight.detach().copy_(weight.T)
        linear.bias.detach().copy_(model[-1] - self.mean @ weight)

    @torch.no_grad()
    def _raw(self, view: Batch) -> Tensor:
        return self.network.describe(view, self.dtype)[0].float()


class Bags(NamedTuple):
    """Some images' regions."""

    images: slice
    features: Tensor  # [images, R, D]
    valid: Tensor  # bool [images, R]


class StoredBags:
    """Every image's drawn regions, as float16 in `file`. Memory holds a chunk at a time."""

    def __init__(self, regions: Regions, file: IO[bytes]) -> None:
        self.file, self.device = file, regions.device
        self.chunks: list[tuple[slice, torch.Size, Tensor]] = []
        waiting: list[Tensor] = []
        for image in progress_bar(range(regions.images), "regions", "image"):
            waiting.append(regions.features(regions.view(image, drawn=True)))
            if sum(map(Tensor.numel, waiting)) >= CHUNK_VALUES or image + 1 == regions.images:
                self._write(slice(image + 1 - len(waiting), image + 1), waiting)
                waiting = []

    def __iter__(self) -> Iterator[Bags]:
        self.file.seek(0)
        for images, shape, counts in self.chunks:
            values = np.fromfile(self.file, np.float16, shape.numel())
            features = torch.from_numpy(values).view(shape).to(self.device).float()
            yield Bags(images, features, torch.arange(shape[1], device=self.device) < counts)

    def _write(self, images: slice, features: Sequence[Tensor]) -> None:
        padded = pad_sequence(list(features), batch_first=True)
        self.file.write(padded.half().cpu().numpy().tobytes())
        counts = torch.tensor([[len(own)] for own in features], device=self.device)
        self.chunks.append((images, padded.shape, counts))


def scores_of(features: Tensor, model: Tensor) -> Tensor:
    """w . phi: [..., D], [D + 1, C] -> [..., C]"""
    return F.linear(features, model[:-1].T, model[-1])
