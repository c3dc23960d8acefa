"""COCO's twelve figures, through pycocotools, and its file of results."""

import io
import json
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np

from wsod.data.dataset import TrueBoxes
from wsod.data.split import Split
from wsod.data.text import class_key
from wsod.evaluation.detections import Detections
from wsod.files import replacing

FIGURES = (
    *("AP", "AP50", "AP75", "AP_small", "AP_medium", "AP_large"),
    *("AR1", "AR10", "AR100", "AR_small", "AR_medium", "AR_large"),
)


def coco_figures(detections: Detections, truth: TrueBoxes, images: int) -> dict[str, float]:
    """Per cent. Difficult objects count as crowds. A size that no object has is left out."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    def indexed(boxes: Detections | TrueBoxes, **more: np.ndarray) -> Any:
        coco = COCO()
        coco.dataset = {
            "images": [{"id": image} for image in range(images)],
            "categories": [{"id": label} for label in np.unique(truth.label).tolist()],
            "annotations": _entries(
                id=np.arange(1, len(boxes.box) + 1),  # pycocotools takes an id of 0 for no match
                image_id=boxes.image,
                category_id=boxes.label,
                bbox=_corner_and_sides(boxes.box),
                **more,
            ),
        }
        coco.createIndex()
        return coco

    areas = _areas(truth.box) if truth.area is None else truth.area
    with redirect_stdout(io.StringIO()):  # it prints as it goes
        objects = indexed(truth, area=areas, iscrowd=truth.difficult.astype(int))
        found = indexed(detections, area=_areas(detections.box), score=detections.score)
        evaluation = COCOeval(objects, found, "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    figures = zip(FIGURES, evaluation.stats, strict=True)
    return {name: 100 * float(value) for name, value in figures if value >= 0}


def write_results(path: Path, detections: Detections, split: Split, classes: Sequence[str]) -> None:
    """With the ids of the split's own JSON. Classes that it does not list are left out."""
    images = np.array([split.image_numbers[id_] for id_ in split.ids], object)
    categories = np.array([split.class_numbers.get(class_key(name)) for name in classes], object)
    entries = _entries(
        image_id=images[detections.image],
        category_id=categories[detections.label],
        bbox=_corner_and_sides(detections.box),
        score=detections.score,
    )
    with replacing(path) as scratch:
        scratch.write_text(json.dumps([own for own in entries if own["category_id"] is not None]))


def _entries(**columns: np.ndarray) -> list[dict[str, Any]]:
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def _corner_and_sides(boxes: np.ndarray) -> np.ndarray:
    return np.hstack([boxes[:, :2], boxes[:, 2:].astype(np.float64) - boxes[:, :2]])


def _areas(boxes: np.ndarray) -> np.ndarray:
    return _corner_and_sides(boxes)[:, 2:].prod(axis=1)
