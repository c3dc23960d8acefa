"""What every reader makes: images with their objects, and all that is wrong with them."""

import copy
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from wsod.data.dataset import TaggedImage, TaggedSet, TrueBoxes
from wsod.data.images import image_size
from wsod.data.text import class_key, listing
from wsod.errors import UserError

logger = logging.getLogger(__name__)

VOC_CLASSES = (
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow",
    "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa",
    "train", "tvmonitor",
)  # fmt: skip
LOST_BOX = (0.0, 0.0, 0.0, 0.0)  # of an object that should have one
type Indices = tuple[int, ...]


class Object(NamedTuple):
    name: str
    box: tuple[float, ...] | None = None  # not yet clipped; None: a bare tag
    difficult: bool = False
    area: float | None = None  # COCO's


class Annotation(NamedTuple):
    objects: list[Object]
    stated_size: tuple[int, int] = (0, 0)  # height and width, which can be wrong; 0 if unknown


class Problem(NamedTuple):
    """One kind of fault, and each place where it occurs."""

    what: str
    places: Sequence[object]
    advice: str

    def __str__(self) -> str:
        return f"{self.what} ({len(self.places)}):{listing(self.places)}{self.advice}"


def refuse(problems: Iterable[Problem]) -> None:
    if found := [str(problem) for problem in problems if problem.places]:
        raise UserError("\n".join(found))


@dataclass(eq=False)
class Split:
    """A list of images. A problem is raised only by what it stands in the way of."""

    source: Path
    split: str
    ids: tuple[str, ...]
    files: dict[str, Path]  # by id, those that were found
    annotations: dict[str, Annotation]  # by id, those that were read
    image_problems: list[Problem] = field(default_factory=list)
    annotation_problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what the reader chose, which users should know
    is_listed: bool = False  # whether it is one of the data set's own lists, and not all of it
    test_ids: frozenset[str] = frozenset()  # of all of it, those that the user marked for testing
    withheld: bool = False  # whether the annotations are missing on purpose
    eleven_points: bool = False  # whether AP is the mean at 11 recall levels, and not the area
    image_numbers: dict[str, int | str] = field(default_factory=dict)  # COCO's, by id
    class_numbers: dict[str, int | str] = field(default_factory=dict)  # COCO's, by `class_key`

    def subset(self, name: str, ids: Iterable[str]) -> Self:
        part = copy.copy(self)
        part.split, part.ids = name, tuple(ids)
        return part

    def joined(self, other: "Split", prefix: str) -> Self:
        """With the images of `other` too, whose ids get the prefix."""
        both = self.subset(self.split, (*self.ids, *(prefix + id_ for id_ in other.ids)))
        both.files = self.files | {prefix + id_: own for id_, own in other.files.items()}
        added = {prefix + id_: own for id_, own in other.annotations.items()}
        both.annotations = self.annotations | added
        both.image_problems = self.image_problems + other.image_problems
        both.annotation_problems = self.annotation_problems + other.annotation_problems
        return both

    @property
    def paths(self) -> tuple[Path, ...]:
        refuse(self.image_problems)
        return tuple(self.files[id_] for id_ in self.ids)

    @property
    def annotated(self) -> bool:
        """False where the annotations are withheld. Where they are lost, raises UserError."""
        if not self.withheld:
            refuse(self.annotation_problems)
        return not self.withheld

    @property
    def has_boxes(self) -> bool:
        objects = (obj for own in self.annotations.values() for obj in own.objects)
        return any(obj.box not in (None, LOST_BOX) for obj in objects)

    @property
    def classes(self) -> tuple[str, ...]:
        """The names in the split, sorted, in VOC's spelling or else in their commonest."""
        if not self.annotated:
            return ()
        counts = Counter(obj.name for obj in self._objects())
        spelling = {class_key(name): name for name in sorted(counts, key=lambda n: (counts[n], n))}
        return tuple(key if key in VOC_CLASSES else spelling[key] for key in sorted(spelling))

    def tags(self, classes: Sequence[str]) -> list[tuple[int, ...]]:
        """Each image's, as sorted indices. Difficult objects and other classes give no tag."""
        return [tags for tags, _ in self._tags_and_unsure(classes)]

    def tagged(self, classes: Sequence[str] | None = None) -> TaggedSet:
        """Every image with its tags. By default the classes are those that tag some image."""
        refuse(self.annotation_problems + self.image_problems)
        classes = self._tagging_classes() if classes is None else tuple(classes)
        described = zip(self.ids, self.paths, self._tags_and_unsure(classes), strict=True)
        images = tuple(TaggedImage(id_, path, *tags) for id_, path, tags in described)
        used = {tag for image in images for tag in image.tags}
        if unused := [name for label, name in enumerate(classes) if label not in used]:
            raise UserError(
                f"No image of split '{self.split}' in {self.source} is tagged with: "
                f"{', '.join(unused)} (difficult objects give no tag). "
                f"Choose classes that have tags; the split names: {', '.join(self.classes)}."
            )
        if not classes:
            raise UserError(f"{self.source} has no classes to learn: no image has a tag.")
        return TaggedSet(classes, images)

    def true_boxes(self, classes: Sequence[str]) -> TrueBoxes:
        """The objects of `classes`, clipped to their images. Boxes without area are dropped."""
        truth, dropped = self.sift_boxes(classes)
        if dropped:
            logger.warning(
                "Dropped %d boxes that are empty, inverted or outside their image:%s",
                len(dropped),
                listing(dropped).rstrip(),
            )
        return truth

    def sift_boxes(self, classes: Sequence[str]) -> tuple[TrueBoxes, list[str]]:
        """The good boxes, and a line for each of the others."""
        labels = self._labels(classes)
        rows, dropped = [], []
        for index, id_ in enumerate(self.ids):
            height, width = self._clipping_size(id_)
            for name, box, difficult, area in self.annotations[id_].objects:
                if name not in labels or box is None:
                    continue
                x1, y1, x2, y2 = max(box[0], 0), max(box[1], 0), *map(min, box[2:], (width, height))
                if x1 < x2 and y1 < y2:
                    area = area or (x2 - x1) * (y2 - y1)
                    rows.append((index, labels[name], difficult, area, x1, y1, x2, y2))
                else:
                    dropped.append(f"{id_}: {name}")
        table = np.array(rows, dtype=np.float64).reshape(-1, 8)
        image, label = table[:, :2].T.astype(np.int64)
        boxes = table[:, 4:].astype(np.float32)
        return TrueBoxes(image, label, boxes, table[:, 2] > 0, table[:, 3]), dropped

    def boxes_to_score(self, classes: Sequence[str]) -> TrueBoxes:
        """As `true_boxes`, but finding none is an error."""
        truth = self.true_boxes(classes)
        if len(truth.box) == 0:
            raise UserError(
                f"Split '{self.split}' has no boxes of the classes to score. "
                f"The classes it names are: {', '.join(self.classes) or 'none'}."
            )
        return truth

    def _tags_and_unsure(self, classes: Sequence[str]) -> Iterator[tuple[Indices, Indices]]:
        labels = self._labels(classes)
        for id_ in self.ids:
            objects = [obj for obj in self.annotations[id_].objects if obj.name in labels]
            tags = {labels[obj.name] for obj in objects if not obj.difficult}
            yield tuple(sorted(tags)), tuple(sorted({labels[obj.name] for obj in objects} - tags))

    def _tagging_classes(self) -> tuple[str, ...]:
        keys = {class_key(name) for name in {o.name for o in self._objects() if not o.difficult}}
        classes = self.classes
        if left_out := [name for name in classes if class_key(name) not in keys]:
            logger.warning("Left out, as all their objects are difficult: %s", ", ".join(left_out))
        return tuple(name for name in classes if name not in left_out)

    def _objects(self) -> list[Object]:
        refuse(self.annotation_problems)
        return [obj for id_ in self.ids for obj in self.annotations[id_].objects]

    def _labels(self, classes: Sequence[str]) -> dict[str, int]:
        """The index in `classes` of each spelling that the annotations use for one of them."""
        by_key = {class_key(name): label for label, name in enumerate(classes)}
        if len(by_key) < len(classes):
            raise UserError(f"A class is named twice in: {', '.join(classes)}. Name each once.")
        names = {obj.name for obj in self._objects()}
        return {name: by_key[class_key(name)] for name in names if class_key(name) in by_key}

    def _clipping_size(self, id_: str) -> tuple[float, float]:
        """The image's height and width, or infinity if its far edges are to cut nothing.

        The stated size never cuts a box. It only saves opening images whose boxes lie within it.
        """
        objects, (height, width) = self.annotations[id_]
        within = all(obj.box[2] <= width and obj.box[3] <= height for obj in objects if obj.box)
        return (np.inf, np.inf) if within or id_ not in self.files else image_size(self.files[id_])
