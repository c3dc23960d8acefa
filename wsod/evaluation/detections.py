"""What a detector found in a whole split."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Detections:
    image: np.ndarray  # int [N], index into the split's ids
    label: np.ndarray  # int [N], index into the classes
    score: np.ndarray  # float [N]
    box: np.ndarray  # float [N, 4], x1 y1 x2 y2, 0-based, far edge exclusive

    def __getitem__(self, rows: np.ndarray) -> "Detections":
        return Detections(self.image[rows], self.label[rows], self.score[rows], self.box[rows])

    @staticmethod
    def concatenate(parts: Iterable["Detections"]) -> "Detections":
        empty = Detections(
            image=np.empty(0, np.int64),
            label=np.empty(0, np.int64),
            score=np.empty(0, np.float32),
            box=np.empty((0, 4), np.float32),
        )
        parts = [empty, *parts]
        return Detections(
            image=np.concatenate([part.image for part in parts]),
            label=np.concatenate([part.label for part in parts]),
            score=np.concatenate([part.score for part in parts]),
            box=np.concatenate([part.box for part in parts]),
        )
