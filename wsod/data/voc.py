"""PASCAL VOC, and other data sets in its layout."""

import logging
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from wsod.data.dataset import TaggedImage, TaggedSet, TrueBoxes
from wsod.data.images import image_size
from wsod.data.voc_layout import (
    IMAGE_SUFFIXES,
    WHERE_TO_GET_DATA,
    composed,
    files_by_id,
    find_folder,
    folder_year,
    listing,
    read_split,
    year_in,
)
from wsod.data.voc_xml import Annotation, VocObject, parse_annotation
from wsod.errors import UserError

logger = logging.getLogger(__name__)

VOC_CLASSES = (
    "aeroplane", "bicycle", "bird", "boat", "bottle", "bus", "car", "cat", "chair", "cow",
    "diningtable", "dog", "horse", "motorbike", "person", "pottedplant", "sheep", "sofa",
    "train", "tvmonitor",
)  # fmt: skip


class VocSplit:
    """One list of `ImageSets/Main`. Images and annotations are looked at when first needed.

    `root` is the folder that holds `JPEGImages`, a `VOCdevkit`, or the folder above that.
    `year` picks among the data sets of a devkit.
    """

    def __init__(self, root: Path, split: str, year: int | None = None) -> None:
        self.folder = find_folder(root, year)
        self.split = split
        self._named_year = year or folder_year(self.folder)
        self._image_files = files_by_id(self.folder / "JPEGImages", IMAGE_SUFFIXES)
        self._xml_files = files_by_id(self.folder / "Annotations", [".xml"])
        self.ids = read_split(self.folder, split, self._image_files.keys() | self._xml_files.keys())

    @cached_property
    def paths(self) -> tuple[Path, ...]:
        if ids := [id_ for id_ in self.ids if id_ not in self._image_files]:
            raise self._missing("image", [self.folder / "JPEGImages" / f"{i}.jpg" for i in ids])
        return tuple(map(Path, _only_files([self._image_files[id_] for id_ in self.ids])))

    @cached_property
    def year(self) -> int | None:
        if self._named_year:
            return self._named_year
        folders = {annotation.folder for annotation in self._annotations.values()}
        years = {year_in(folder) for folder in folders} - {None}
        return years.pop() if len(years) == 1 else None

    @property
    def eleven_points(self) -> bool:
        """Whether this year's AP is the mean at 11 recall levels, rather than the area."""
        return self.year is None or self.year < 2010

    @cached_property
    def annotated(self) -> bool:
        """False where the annotations are withheld. Where they are lost, raises UserError."""
        if len(self._annotations) == len(self.ids):
            return True
        if self.year is None:
            withheld = not self._annotations
        else:
            # Test sets are secret from 2008 on, but a few of their images have a file for the
            # layout or action task.
            secret = self.year >= 2008 and self.split.rpartition("_")[2] == "test"
            withheld = secret and len(self._annotations) < len(self.ids) / 2
        if not withheld:
            raise self._missing_annotations()
        return False

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """The names in the split, sorted, in VOC's spelling or else in their commonest."""
        if not self.annotated:
            return ()
        counts = Counter(obj.name for obj in self._objects())
        spelling = {class_key(name): name for name in sorted(counts, key=lambda n: (counts[n], n))}
        return tuple(key if key in VOC_CLASSES else spelling[key] for key in sorted(spelling))

    def tagged(self, classes: Sequence[str] | None = None) -> TaggedSet:
        """Every image with its tags. Difficult objects and other classes give no tag.

        By default the classes are those of the split that tag some image.
        """
        annotations = self._complete_annotations()
        classes = self._tagging_classes() if classes is None else tuple(classes)
        labels = self._labels(classes)
        images = []
        for id_, path, annotation in zip(self.ids, self.paths, annotations, strict=True):
            names = {obj.name for obj in annotation.objects if not obj.difficult}
            tags = sorted({labels[name] for name in names if name in labels})
            images.append(TaggedImage(id_, path, tuple(tags)))

        used = {tag for image in images for tag in image.tags}
        if unused := [name for label, name in enumerate(classes) if label not in used]:
            raise UserError(
                f"No image of split '{self.split}' in {self.folder} is tagged with: "
                f"{', '.join(unused)} (difficult objects give no tag). "
                f"Choose classes that have tags; the split names: {', '.join(self.classes)}."
            )
        if not classes:
            raise UserError(f"Split '{self.split}' in {self.folder} has no classes to learn.")
        return TaggedSet(classes, tuple(images))

    def true_boxes(self, classes: Sequence[str]) -> TrueBoxes:
        """The objects of `classes`, clipped to their images. Boxes without area are dropped."""
        labels = self._labels(classes)
        rows, dropped = [], []
        for index, annotation in enumerate(self._complete_annotations()):
            id_ = self.ids[index]
            height, width = self._clipping_size(id_, annotation)
            for name, difficult, corners in annotation.objects:
                if name not in labels:
                    continue
                xmin, ymin, xmax, ymax = corners or (0, 0, 0, 0)
                x1, y1 = max(xmin - 1, 0), max(ymin - 1, 0)
                x2, y2 = min(xmax, width), min(ymax, height)
                if xmin < xmax and ymin < ymax and x1 < x2 and y1 < y2:
                    rows.append((index, labels[name], difficult, x1, y1, x2, y2))
                else:
                    dropped.append(f"{self._xml_files[id_][0]}: {name}")
        if dropped:
            logger.warning(
                "Dropped %d boxes that are empty, inverted or outside their image:%s",
                len(dropped),
                listing(dropped).rstrip(),
            )
        table = np.array(rows, dtype=np.float64).reshape(-1, 7)
        return TrueBoxes(
            image=table[:, 0].astype(np.int64),
            label=table[:, 1].astype(np.int64),
            box=table[:, 3:].astype(np.float32),
            difficult=table[:, 2].astype(bool),
        )

    def boxes_to_score(self, classes: Sequence[str]) -> TrueBoxes:
        """As `true_boxes`, but finding none is an error."""
        truth = self.true_boxes(classes)
        if len(truth.box) == 0:
            raise UserError(
                f"Split '{self.split}' has no boxes of the classes to score. "
                f"The classes it names are: {', '.join(self.classes) or 'none'}."
            )
        return truth

    @cached_property
    def _annotations(self) -> dict[str, Annotation]:
        """By id, in the split's order, for the images that have a file."""
        ids = [id_ for id_ in self.ids if id_ in self._xml_files]
        paths = _only_files([self._xml_files[id_] for id_ in ids])
        annotations, broken = {}, []
        for id_, path in zip(ids, paths, strict=True):
            try:
                annotations[id_] = parse_annotation(path)
            except ValueError as error:
                broken.append(f"{path}: {error}")
        if broken:
            raise UserError(
                f"Cannot read {len(broken)} of the annotations:{listing(broken)}"
                f"Repair them, or take their images out of split '{self.split}'."
            )
        return annotations

    def _complete_annotations(self) -> list[Annotation]:
        if not self.annotated:
            raise self._missing_annotations()
        return list(self._annotations.values())

    def _tagging_classes(self) -> tuple[str, ...]:
        keys = {class_key(obj.name) for obj in self._objects() if not obj.difficult}
        if left_out := [name for name in self.classes if class_key(name) not in keys]:
            logger.warning("Left out, as all their objects are difficult: %s", ", ".join(left_out))
        return tuple(name for name in self.classes if name not in left_out)

    def _objects(self) -> list[VocObject]:
        return [obj for annotation in self._annotations.values() for obj in annotation.objects]

    def _labels(self, classes: Sequence[str]) -> dict[str, int]:
        """The index in `classes` of each spelling that the annotations use for one of them."""
        by_key = {class_key(name): label for label, name in enumerate(classes)}
        if len(by_key) < len(classes):
            raise UserError(f"A class is named twice in: {', '.join(classes)}. Name each once.")
        names = {obj.name for obj in self._objects()}
        return {name: by_key[class_key(name)] for name in names if class_key(name) in by_key}

    def _clipping_size(self, id_: str, annotation: Annotation) -> tuple[float, float]:
        """The image's height and width, or infinity if its far edges are to cut nothing.

        The stated size never cuts a box. It only saves opening images whose boxes lie within it.
        """
        height, width = annotation.stated_size
        boxes = [obj.corners for obj in annotation.objects if obj.corners]
        within = all(xmax <= width and ymax <= height for _, _, xmax, ymax in boxes)
        files = self._image_files.get(id_)
        return image_size(files[0]) if files and not within else (np.inf, np.inf)

    def _missing_annotations(self) -> UserError:
        ids = [id_ for id_ in self.ids if id_ not in self._xml_files]
        return self._missing("annotation", [self.folder / "Annotations" / f"{i}.xml" for i in ids])

    def _missing(self, kind: str, paths: Sequence[Path]) -> UserError:
        return UserError(
            f"{len(paths)} of the {len(self.ids)} ids in split '{self.split}' have no {kind}:"
            f"{listing(paths)}{WHERE_TO_GET_DATA}"
        )


def all_image_paths(root: Path, year: int | None = None) -> list[Path]:
    """Every image of the data set, whatever its split, sorted."""
    folder = find_folder(root, year) / "JPEGImages"
    files = files_by_id(folder, IMAGE_SUFFIXES)
    if not files:
        raise UserError(f"There are no images in {folder}. {WHERE_TO_GET_DATA}")
    return sorted(Path(path) for paths in files.values() for path in paths)


def class_key(name: str) -> str:
    """What is equal for two spellings of one class."""
    return composed(" ".join(name.split())).casefold()


def _only_files(candidates: Sequence[list[str]]) -> list[str]:
    if clashes := [" and ".join(sorted(files)) for files in candidates if len(files) > 1]:
        raise UserError(f"Some files share an id:{listing(clashes)}Keep one of each.")
    return [files[0] for files in candidates]
