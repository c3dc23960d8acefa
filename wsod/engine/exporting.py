"""Pseudo-boxes for a run's training images, limited to each image's tags."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from torch import Tensor

from wsod.data.export import WRITERS, Labelled
from wsod.data.partition import held_out_ids, training_data
from wsod.engine.detector import Detector, Prediction
from wsod.engine.testing import detect
from wsod.errors import UserError
from wsod.evaluation import Detections
from wsod.files import new_folder

_LEAST_SCORE = 1e-30


def export(detector: Detector, layout: str, out: Path) -> Labelled:
    """Also the images that training held out, which have tags as the others do."""
    data = detector.config.data
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"{out} is not empty, and an export replaces nothing. Choose another --out")
    split = training_data(data)
    paths, tags = split.paths, split.tags(detector.classes)
    if not any(tags):
        raise UserError(
            f"no image of {data.root} has one of the tags {', '.join(detector.classes)}"
        )
    found = label_images(detector, paths, tags)
    held_out = frozenset() if split.is_listed else held_out_ids(split, data.held_out_share)
    labelled = Labelled(split, detector.classes, found, held_out)
    with new_folder(out) as scratch:
        WRITERS[layout](labelled, scratch)
    return labelled


def label_images(
    detector: Detector,
    paths: Sequence[Path],
    tags: Sequence[Sequence[int]],
    min_share: float | None = None,
) -> Detections:
    """The boxes of each image's tags, in the order of the images."""
    select = partial(boxes_of_tags, detector, min_share=min_share)
    return detect(detector, paths, select, "labelling", only=tags)


def boxes_of_tags(
    detector: Detector, boxes: Tensor, scores: Tensor, min_share: float | None = None
) -> Prediction:
    """For each tag its best detection, however weak, and any others that are sure.

    With `min_share`, sure is that share of the best's score, which suits a half-trained detector.
    """
    scores = scores.clamp(min=_LEAST_SCORE) * (boxes[:, 2:] > boxes[:, :2]).all(1, keepdim=True)
    best = scores.amax(dim=0).clamp(min=_LEAST_SCORE)
    found, labels, shares = detector.select(boxes, scores / best)
    own_scores = shares * best.cpu().numpy()[labels]
    sure = detector.config.test.sure_score
    kept = own_scores >= sure if min_share is None else shares >= min_share
    kept[np.unique(labels, return_index=True)[1]] = True
    return Prediction(found[kept], labels[kept], own_scores[kept])
