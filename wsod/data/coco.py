"""COCO's JSON."""

from pathlib import Path
from typing import NotRequired, TypedDict

from pydantic import FiniteFloat, TypeAdapter, ValidationError

from wsod.data.finding import ImageFinder
from wsod.data.split import LOST_BOX, Annotation, Object, Problem, Split, refuse
from wsod.data.text import class_key, read_text, tidied
from wsod.errors import UserError


class _Image(TypedDict):
    id: int | str
    file_name: str
    height: NotRequired[FiniteFloat | None]
    width: NotRequired[FiniteFloat | None]


class _Category(TypedDict):
    id: int | str
    name: str


class _Annotation(TypedDict):
    image_id: int | str
    category_id: int | str
    bbox: NotRequired[tuple[FiniteFloat, ...] | None]
    area: NotRequired[object]
    iscrowd: NotRequired[bool | None]
    ignore: NotRequired[bool | None]


class _File(TypedDict):
    images: list[_Image]
    categories: list[_Category]
    annotations: NotRequired[list[_Annotation]]


def read_coco(path: Path, images: Path | None = None) -> Split:
    """`images` is the folder that the file names start from. By default it is looked for."""
    content = _parse(path)
    # By the ids' text, since some files mix 7 and "7".
    image_ids = {str(image["id"]): image["file_name"] for image in content["images"]}
    names = {str(category["id"]): tidied(category["name"]) for category in content["categories"]}
    faults = [
        *_clashes("file name", [(own["file_name"], str(own["id"])) for own in content["images"]]),
        *_clashes("image id", [(image["id"], image["file_name"]) for image in content["images"]]),
        *_clashes("category id", [(own["id"], own["name"]) for own in content["categories"]]),
    ]

    annotations = {
        image["file_name"]: Annotation(
            [], (int(image.get("height") or 0), int(image.get("width") or 0))
        )
        for image in content["images"]
    }
    for index, own in enumerate(content.get("annotations", [])):
        id_, name = image_ids.get(str(own["image_id"])), names.get(str(own["category_id"]))
        if id_ is None or not name:
            key, value = (
                ("image_id", own["image_id"]) if name else ("category_id", own["category_id"])
            )
            faults.append(f"annotations.{index}: nothing has the {key} {value}")
        else:
            annotations[id_].objects.extend(_objects(name, own))

    ids = tuple(annotations)
    files, image_problems = _finder(path, images, ids).find_all(ids, path.stem)
    return Split(
        path,
        "all",
        ids,
        files,
        annotations,
        image_problems,
        [Problem(f"These ids in {path} do not fit together", faults, "Correct them.")],
        withheld="annotations" not in content,
        image_numbers={image["file_name"]: image["id"] for image in content["images"]},
        class_numbers={class_key(own["name"]): own["id"] for own in content["categories"]},
    )


def _parse(path: Path) -> _File:
    try:
        content = TypeAdapter(_File).validate_json(read_text(path))
    except ValidationError as error:
        places = [
            f"{'.'.join(map(str, each['loc'])) or 'the file'}: {each['msg']}"
            for each in error.errors(include_input=False, include_url=False)
        ]
        refuse([Problem(f"{path} is not COCO JSON", places, "It needs images and categories.")])
    if not content["images"]:
        raise UserError(f"{path} lists no images.")
    return content


def _clashes(kind: str, pairs: list[tuple[int | str, str]]) -> list[str]:
    first: dict[str, str] = {}
    return [
        f"{first[str(id_)]} and {name} have the {kind} {id_}"
        for id_, name in pairs
        if first.setdefault(str(id_), name) != name
    ]


def _objects(name: str, annotation: _Annotation) -> list[Object]:
    box = LOST_BOX
    if len(given := annotation.get("bbox") or ()) == 4:
        box = given[0], given[1], given[0] + given[2], given[1] + given[3]
    area = annotation.get("area")
    area = area if isinstance(area, int | float) and area > 0 else None  # tools write -1 or []
    if annotation.get("iscrowd"):  # a tag, but no single object
        return [Object(name), Object(name, box, True, area)]
    return [Object(name, box, bool(annotation.get("ignore")), area)]


def _finder(path: Path, images: Path | None, names: tuple[str, ...]) -> ImageFinder:
    """At or below the file's folder or else, as in COCO's own layout, the folder above."""
    near = ImageFinder(images or path.parent)
    if images or any(near.exact(name) or near.matches(name) for name in names[:100]):
        return near
    return ImageFinder(path.absolute().parent.parent)
