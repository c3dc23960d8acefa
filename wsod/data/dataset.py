"""What readers hand on: tags for training and, apart from them, boxes for evaluation."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class TaggedImage:
    id: str
    path: Path
    tags: tuple[int, ...]  # Sorted class indices. A negative example has none.


@dataclass(frozen=True)
class TaggedSet:
    """All that training sees of a data set. It holds no boxes."""

    classes: tuple[str, ...]
    images: tuple[TaggedImage, ...]


@dataclass(frozen=True, eq=False)
class TrueBoxes:
    """The N annotated objects of a split."""

    image: np.ndarray  # int64 [N], index into the split's ids
    label: np.ndarray  # int64 [N], index into the classes
    box: np.ndarray  # float32 [N, 4], x1 y1 x2 y2, 0-based, far edge exclusive
    difficult: np.ndarray  # bool [N]
