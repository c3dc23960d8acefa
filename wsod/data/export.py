"""Writing boxes and their images as a COCO, VOC or YOLO data set."""

import json
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

import numpy as np
import yaml
from PIL import Image

from wsod.data.images import image_size, is_plain, read_image
from wsod.data.split import Split
from wsod.data.text import class_key
from wsod.evaluation.detections import Detections
from wsod.machine import each_on_all_cores

CREDIT = "Boxes model-labelled by wsod from image tags"


@dataclass(frozen=True)
class Labelled:
    split: Split
    classes: Sequence[str]
    found: Detections  # in the order of the images
    held_out: frozenset[str]

    def images(self) -> Iterator[tuple[str, int, int, Detections]]:
        """Each image's id, height, width and boxes."""
        bounds = np.searchsorted(self.found.image, np.arange(len(self.split.ids) + 1))
        for index, id_ in enumerate(self.split.ids):
            height, width = image_size(self.split.files[id_])
            yield id_, height, width, self.found[np.arange(*bounds[index : index + 2])]

    def part(self, id_: str) -> str:
        return "val" if id_ in self.held_out else "train"

    @cached_property
    def stems(self) -> dict[str, str]:
        """By id, a name without folders or spaces that no other image has, in any letter case."""
        stems, taken = {}, set()
        for id_ in self.split.ids:
            bare = id_.removesuffix(self.split.files[id_].suffix)
            stem = re.sub(r"[^\w.-]+", "_", bare).strip("._")[-80:] or "image"
            numbered = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
            stems[id_] = next(name for name in numbered if name.casefold() not in taken)
            taken.add(stems[id_].casefold())
        return stems


def write_coco(labelled: Labelled, folder: Path) -> None:
    """A COCO source keeps its ids and, where they stay inside the folder, its file names."""
    split = labelled.split
    spare = (number for number in count(1) if number not in split.class_numbers.values())
    categories = [
        {
            "id": split.class_numbers[key] if key in split.class_numbers else next(spare),
            "name": name,
        }
        for name, key in zip(labelled.classes, map(class_key, labelled.classes), strict=True)
    ]
    annotations: list[dict[str, object]] = []
    images, places, taken = [], {}, {id_.casefold() for id_ in split.ids}
    for number, (id_, height, width, found) in enumerate(labelled.images(), start=1):
        path = PurePosixPath(id_)
        is_kept = path.suffix.lower() in (".jpg", ".jpeg", ".png") and not (
            path.is_absolute() or ".." in path.parts
        )
        name = id_ if is_kept else f"{labelled.stems[id_]}.jpg"
        while not is_kept and name.casefold() in taken:
            name = f"_{name}"
        taken.add(name.casefold())
        places[id_], image_id = folder / "images" / name, split.image_numbers.get(id_, number)
        images.append({"id": image_id, "file_name": name, "height": height, "width": width})
        for (x1, y1, x2, y2), label, score in _rows(found):
            annotations.append({
                "id": len(annotations) + 1,
                "image_id": image_id,
                "category_id": categories[label]["id"],
                "bbox": [x1, y1, x2 - x1, y2 - y1],
                "area": (x2 - x1) * (y2 - y1),
                "iscrowd": 0,
                "score": score,
            })  # fmt: skip
    content = {"info": {"description": CREDIT}, "licenses": [], "categories": categories}
    text = json.dumps(content | {"images": images, "annotations": annotations})
    (folder / "annotations.json").write_text(text)
    _copy_images(split, places)


def write_voc(labelled: Labelled, folder: Path) -> None:
    stems = labelled.stems
    for part in ("Annotations", "ImageSets/Main"):
        (folder / part).mkdir(parents=True)
    for id_, height, width, found in labelled.images():
        root = _element("annotation", filename=f"{stems[id_]}.jpg")
        root.append(_element("source", annotation=CREDIT))
        root.append(_element("size", width=width, height=height, depth=3))
        for box, label, _ in _rows(found):
            (xmin, xmax), (ymin, ymax) = _pixels(box[::2], width), _pixels(box[1::2], height)
            own = _element("object", name=labelled.classes[label], truncated=0, difficult=0)
            own.append(_element("bndbox", xmin=xmin, ymin=ymin, xmax=xmax, ymax=ymax))
            root.append(own)
        ElementTree.indent(root)
        ElementTree.ElementTree(root).write(folder / f"Annotations/{stems[id_]}.xml", "utf-8")
    for name in ("train", "val", "trainval"):
        if lines := [f"{stem}\n" for id_, stem in stems.items() if labelled.part(id_) in name]:
            (folder / f"ImageSets/Main/{name}.txt").write_text("".join(lines), encoding="utf-8")
    _copy_images(
        labelled.split, {i: folder / f"JPEGImages/{stem}.jpg" for i, stem in stems.items()}
    )


def write_yolo(labelled: Labelled, folder: Path) -> None:
    """Ultralytics' layout. It needs a validation set: without held-out images, the training one."""
    places = {}
    for id_, height, width, found in labelled.images():
        name = f"{labelled.part(id_)}/{labelled.stems[id_]}"
        places[id_], labels = folder / f"images/{name}.jpg", folder / f"labels/{name}.txt"
        near, far = np.hsplit(found.box.astype(np.float64) / ([width, height] * 2), 2)
        rows = np.column_stack([found.label, (near + far) / 2, far - near])
        labels.parent.mkdir(parents=True, exist_ok=True)
        np.savetxt(labels, rows, fmt="%d %.6f %.6f %.6f %.6f")
    description = {
        "train": "images/train",
        "val": "images/val" if labelled.held_out else "images/train",
        "names": dict(enumerate(labelled.classes)),
    }
    text = f"# {CREDIT}\n{yaml.safe_dump(description, sort_keys=False, allow_unicode=True)}"
    (folder / "data.yaml").write_text(text, encoding="utf-8")
    _copy_images(labelled.split, places)


WRITERS: dict[str, Callable[[Labelled, Path], None]] = {
    "coco": write_coco,
    "voc": write_voc,
    "yolo": write_yolo,
}


def _rows(found: Detections) -> Iterator[tuple[list[float], int, float]]:
    return zip(found.box.tolist(), found.label.tolist(), found.score.tolist(), strict=True)


def _pixels(edges: list[float], side: int) -> tuple[int, int]:
    """The first and last pixel, from 1. They differ, or readers would take the box for empty."""
    first = max(min(round(edges[0]) + 1, side - 1), 1)
    return first, min(max(round(edges[1]), first + 1), side)


def _element(tag: str, /, **children: object) -> ElementTree.Element:
    element = ElementTree.Element(tag)
    for name, value in children.items():
        ElementTree.SubElement(element, name).text = str(value)
    return element


def _copy_images(split: Split, places: dict[str, Path]) -> None:
    """Upright and in RGB, since other tools disagree about EXIF. Plain files keep their bytes."""

    def copy(id_: str) -> None:
        source, target = split.files[id_], places[id_]
        target.parent.mkdir(parents=True, exist_ok=True)
        if is_plain(source, "PNG" if target.suffix.lower() == ".png" else "JPEG"):
            shutil.copyfile(source, target)
        else:
            Image.fromarray(read_image(source)).save(target, quality=95)

    each_on_all_cores(copy, list(places), "copying")
