"""Detections in JSON: `detections.json`, which `wsod predict` writes, or COCO's results."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydantic import BaseModel, FiniteFloat, TypeAdapter, ValidationError

from wsod.data.split import Problem, Split, refuse
from wsod.data.text import class_key, composed, read_text
from wsod.errors import UserError
from wsod.evaluation.detections import Detections

type Four = tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]


class Found(BaseModel):
    image: str
    label: str
    score: FiniteFloat
    box: Four


class CocoResult(BaseModel):
    image_id: int | str
    category_id: int | str
    score: FiniteFloat
    bbox: Four


def read_predictions(path: Path, split: Split, classes: Sequence[str]) -> Detections:
    """Those of other classes are left out. Relative paths start at the working directory."""
    text = read_text(path)
    if '"category_id"' in text:
        entries = _from_coco(path, text, split)
        images = {str(split.image_numbers[id_]): index for index, id_ in enumerate(split.ids)}
        advice = "Give the JSON of the images that were detected on."
    else:
        entries = _parse(path, text, TypeAdapter(list[Found]), "as `wsod predict` writes it")
        indices = {composed(str(file.resolve())): index for index, file in enumerate(split.paths)}
        places = {name: str(Path(name).resolve()) for name in {own.image for own in entries}}
        images = {name: indices[place] for name, place in places.items() if place in indices}
        advice = "Evaluate from the folder that `wsod predict` ran in, on the same images."
    outside = sorted({entry.image for entry in entries} - images.keys())
    refuse([Problem(f"These images of {path} are not in the split", outside, advice)])

    labels = {class_key(name): label for label, name in enumerate(classes)}
    if entries and not any(class_key(entry.label) in labels for entry in entries):
        raise UserError(f"no label in {path} is one of the classes: {', '.join(classes)}")
    entries = [entry for entry in entries if class_key(entry.label) in labels]
    return Detections(
        np.array([images[entry.image] for entry in entries], np.int64),
        np.array([labels[class_key(entry.label)] for entry in entries], np.int64),
        np.array([entry.score for entry in entries]),
        np.array([entry.box for entry in entries]).reshape(-1, 4),
    )


def _from_coco(path: Path, text: str, split: Split) -> list[Found]:
    """With each image's id in place of its path."""
    if not split.image_numbers:
        raise UserError(f"{path} has COCO's ids, so --data must be the COCO JSON that gives them")
    results = _parse(path, text, TypeAdapter(list[CocoResult]), "a list of COCO results")
    names = {str(number): name for name, number in split.class_numbers.items()}
    unknown = sorted({str(own.category_id) for own in results} - names.keys())
    advice = f"Use the category ids of {split.source}, which need not count from 0 or 1."
    refuse([Problem(f"These category ids of {path} are unknown", unknown, advice)])
    return [
        Found(
            image=str(own.image_id),
            label=names[str(own.category_id)],
            score=own.score,
            box=(*own.bbox[:2], own.bbox[0] + own.bbox[2], own.bbox[1] + own.bbox[3]),
        )
        for own in results
    ]


def _parse[Entry](path: Path, text: str, form: TypeAdapter[list[Entry]], name: str) -> list[Entry]:
    try:
        return form.validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise UserError(f"{path} is not {name}: {place} {first['msg']}") from None
