"""Why a detection is wrong."""

import numpy as np

from wsod.data.dataset import TrueBoxes
from wsod.evaluation.voc import IOU_THRESHOLD

MOSTLY = 0.7  # of a box, for it to lie in another
TOUCHING_IOU = 0.1

# The first that applies is the mistake's kind.
MISTAKES = {
    "duplicate": "on an object that a better detection has taken",
    "merged instances": "holds two or more objects of its class",
    "part": "lies inside an object of its class",
    "too large": "holds an object of its class, and much else",
    "other class": "fits an object of another class",
    "shifted": "overlaps an object of its class in another way",
    "background": "none of these",
}


def mistake(image: int, label: int, box: np.ndarray, truth: TrueBoxes) -> str:
    """The kind of a detection that is not a hit."""
    here = truth.image == image
    objects, own = truth.box[here].astype(np.float64), truth.label[here] == label
    sides = np.minimum(objects[:, 2:], box[2:]) - np.maximum(objects[:, :2], box[:2])
    shared, areas = sides.clip(min=0).prod(axis=1), (objects[:, 2:] - objects[:, :2]).prod(axis=1)
    area = (box[2:] - box[:2]).clip(min=0).prod()
    iou, held = shared / (areas + area - shared), own & (shared >= MOSTLY * areas)
    applies = {
        "duplicate": (iou[own] > IOU_THRESHOLD).any(),
        "merged instances": held.sum() > 1,
        "part": (shared[own] > MOSTLY * area).any(),
        "too large": held.any(),
        "other class": (iou > IOU_THRESHOLD).any(),
        "shifted": (iou[own] > TOUCHING_IOU).any(),
        "background": True,
    }
    return next(kind for kind in MISTAKES if applies[kind])
