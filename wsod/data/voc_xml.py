"""Parsing one VOC annotation file."""

import io
import math
from typing import NamedTuple
from xml.etree import ElementTree

from wsod.data.voc_layout import composed

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_DIFFICULT = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


class VocObject(NamedTuple):
    name: str
    difficult: bool
    corners: tuple[float, ...] | None  # As written: 1-based and inclusive. None without a box.


class Annotation(NamedTuple):
    objects: list[VocObject]
    folder: str  # "VOC2007" or "VOC2012" in the official files.
    stated_size: tuple[int, int]  # Height and width, which can be wrong; 0 where unreadable.


def parse_annotation(path: str) -> Annotation:
    """Raises ValueError, with the cause, for a file that cannot be understood."""
    try:
        with io.FileIO(path) as file:  # Unbuffered, which tells over thousands of small files.
            root = ElementTree.fromstring(file.read())
    except (ElementTree.ParseError, LookupError, OSError) as error:
        raise ValueError(str(error)) from error
    if root.tag != "annotation":
        raise ValueError(f"the outer element is <{root.tag}>, not VOC's <annotation>")
    # Direct children only: a person's <part> has a name and a box too.
    objects = [_parse_object(element) for element in root.findall("object")]
    return Annotation(objects, root.findtext("folder", ""), _stated_size(root.find("size")))


def _stated_size(size: ElementTree.Element | None) -> tuple[int, int]:
    if size is None:
        return 0, 0
    try:
        return int(size.findtext("height", "")), int(size.findtext("width", ""))
    except ValueError:
        return 0, 0


def _parse_object(element: ElementTree.Element) -> VocObject:
    name = composed(" ".join(element.findtext("name", "").split()))
    if not name:
        raise ValueError("an <object> has no <name>")
    difficult = element.findtext("difficult", "").strip().lower()
    if difficult not in _DIFFICULT:
        raise ValueError(f"<difficult> is '{difficult}', not 0 or 1")
    box = element.find("bndbox")
    corners = None if box is None else tuple([_coordinate(box, tag) for tag in _CORNERS])
    return VocObject(name, _DIFFICULT[difficult], corners)


def _coordinate(box: ElementTree.Element, tag: str) -> float:
    text = box.findtext(tag, "")
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise ValueError(f"<{tag}> is '{text.strip()}', not a number such as 48 or 48.5")
