"""`detections.json`, which `wsod predict` writes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from pydantic import BaseModel, FiniteFloat, TypeAdapter, ValidationError

from wsod.data.split import Problem, Split, refuse
from wsod.data.text import class_key, composed, read_text
from wsod.errors import UserError
from wsod.evaluation.detections import Detections


class Found(BaseModel):
    image: str
    label: str
    score: FiniteFloat
    box: tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]


def read_predictions(path: Path, split: Split, classes: Sequence[str]) -> Detections:
    """Those of other classes are left out. Relative paths start at the working directory."""
    try:
        entries = TypeAdapter(list[Found]).validate_json(read_text(path))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise UserError(
            f"{path} is not as `wsod predict` writes it: {place} {first['msg']}"
        ) from None
    indices = {composed(str(file.resolve())): index for index, file in enumerate(split.paths)}
    images = {name: indices.get(str(Path(name).resolve())) for name in {e.image for e in entries}}
    outside = sorted(name for name, index in images.items() if index is None)
    advice = "Evaluate from the folder that `wsod predict` ran in, on the same images."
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
