"""Parsing one VOC annotation file."""

import io
import math
import os
from xml.etree import ElementTree

from wsod.data.split import LOST_BOX, Annotation, Object
from wsod.data.text import tidied

MAX_XML_BYTES = 10_000_000

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_DIFFICULT = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


def parse_annotation(path: str) -> tuple[Annotation, str]:
    """Also gives the <folder>, such as VOC2007. For a bad file, raises ValueError."""
    try:
        with io.FileIO(path) as file:  # Unbuffered, which tells over thousands of small files.
            if os.fstat(file.fileno()).st_size > MAX_XML_BYTES:
                raise ValueError(f"it is over the limit of {MAX_XML_BYTES // 10**6} MB")
            root = ElementTree.fromstring(file.read())
    except (ElementTree.ParseError, LookupError, OSError) as error:
        raise ValueError(str(error)) from error
    if root.tag != "annotation":
        raise ValueError(f"the outer element is <{root.tag}>, not VOC's <annotation>")
    # Direct children only: a person's <part> has a name and a box too.
    objects = [_parse_object(element) for element in root.findall("object")]
    return Annotation(objects, _stated_size(root.find("size"))), root.findtext("folder", "")


def _stated_size(size: ElementTree.Element | None) -> tuple[int, int]:
    if size is None:
        return 0, 0
    try:
        return int(size.findtext("height", "")), int(size.findtext("width", ""))
    except ValueError:
        return 0, 0


def _parse_object(element: ElementTree.Element) -> Object:
    name = tidied(element.findtext("name", ""))
    if not name:
        raise ValueError("an <object> has no <name>")
    difficult = element.findtext("difficult", "").strip().lower()
    if difficult not in _DIFFICULT:
        raise ValueError(f"<difficult> is '{difficult}', not 0 or 1")
    return Object(name, _box(element.find("bndbox")), _DIFFICULT[difficult])


def _box(element: ElementTree.Element | None) -> tuple[float, ...]:
    """From 1-based pixels with both ends included."""
    if element is None:
        return LOST_BOX
    xmin, ymin, xmax, ymax = [_coordinate(element, tag) for tag in _CORNERS]
    return (xmin - 1, ymin - 1, xmax, ymax) if xmin < xmax and ymin < ymax else LOST_BOX


def _coordinate(box: ElementTree.Element, tag: str) -> float:
    text = box.findtext(tag, "")
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise ValueError(f"<{tag}> is '{text.strip()}', not a number such as 48 or 48.5")
