"""Where the loader finds each image: its pixels or its cached features, and its proposals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from wsod.data.images import Picture, image_size, read_picture
from wsod.data.views import FeatureMaps


@dataclass(frozen=True)
class ImageSource:
    paths: Sequence[Path]
    proposal_files: Sequence[Path]
    feature_files: Mapping[int, Sequence[Path]] = field(default_factory=dict)  # by scale
    stride: int = 1  # of the features
    least_side: int | None = None  # as for `read_picture`
    _sizes: dict[int, tuple[int, int]] = field(default_factory=dict, init=False, compare=False)

    def image(self, index: int) -> Picture | FeatureMaps:
        if not self.feature_files:
            return read_picture(self.paths[index], self.least_side)
        maps = {
            scale: np.load(files[index], mmap_mode="r")
            for scale, files in self.feature_files.items()
        }
        return FeatureMaps(maps, self.stride, self.size(index))

    def size(self, index: int) -> tuple[int, int]:
        if index not in self._sizes:
            self._sizes[index] = image_size(self.paths[index])
        return self._sizes[index]

    def proposals(self, index: int) -> np.ndarray:
        return np.load(self.proposal_files[index])
