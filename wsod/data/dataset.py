"""What readers hand on: tags for training and, apart from them, boxes for evaluation."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

MAX_CLASSES = 2000


@dataclass(frozen=True, slots=True)
class TaggedImage:
    id: str
    path: Path
    tags: tuple[int, ...]  # Sorted class indices. A negative example has none.
    unsure: tuple[int, ...] = ()  # The classes of which it shows only difficult objects.


@dataclass(frozen=True)
class TaggedSet:
    """All that training sees of a data set. It holds no boxes."""

    classes: tuple[str, ...]
    images: tuple[TaggedImage, ...]

    def counts(self) -> dict[str, int]:
        """The images tagged with each class."""
        counted = Counter(tag for image in self.images for tag in image.tags)
        return {name: counted[label] for label, name in enumerate(self.classes)}


class GivenBoxes(NamedTuple):
    """What another run found for the tags of a `TaggedSet`'s images, in order of image."""

    image: np.ndarray  # int64 [N]
    label: np.ndarray  # int64 [N]
    box: np.ndarray  # float32 [N, 4]

    def of(self, image: int, tags: Sequence[int]) -> list[np.ndarray]:
        own = slice(*self.image.searchsorted([image, image + 1]))
        return [self.box[own][self.label[own] == tag] for tag in tags]


def unlearnable(counts: dict[str, int], images: int) -> list[str]:
    """Why training on `images` images, so many with each tag, would be in vain."""
    if not counts:
        return ["No image has a tag."]
    if len(counts) > MAX_CLASSES:
        return [f"There are {len(counts)} classes, over the limit of {MAX_CLASSES}."]
    return [
        f"The tag {name} is on every image, so it cannot be learned: only images without it show "
        "what is background. Add some, or leave it out with data.classes=[...]."
        for name, count in counts.items()
        if count == images
    ]


@dataclass(frozen=True, eq=False)
class TrueBoxes:
    """The N annotated objects of a split."""

    image: np.ndarray  # int64 [N], index into the split's ids
    label: np.ndarray  # int64 [N], index into the classes
    box: np.ndarray  # float32 [N, 4], x1 y1 x2 y2, 0-based, far edge exclusive
    difficult: np.ndarray  # bool [N]
    area: np.ndarray | None = None  # [N], COCO's: of the object's mask, where that is stated

    def __getitem__(self, rows: np.ndarray) -> "TrueBoxes":
        return TrueBoxes(*(own[rows] for own in vars(self).values() if own is not None))
