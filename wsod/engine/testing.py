"""Scoring a detector on a data set: AP on the test split, CorLoc on the training split."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from torch import Tensor

from wsod.data.batches import ViewsOfImages, prefetch
from wsod.data.voc import VocSplit
from wsod.engine.detector import Detector, Prediction
from wsod.engine.features import image_source
from wsod.errors import UserError
from wsod.evaluation import Detections, Metrics, average_precision, corloc, write_submission
from wsod.progress import progress_bar

logger = logging.getLogger(__name__)


def measure(detector: Detector) -> Metrics:
    """Writes metrics.json and the test split's submission files into the config's `output_dir`."""
    config, classes = detector.config, detector.classes
    test = VocSplit(config.data.root, config.data.test_split, config.data.year)
    # Bad data should fail now, not after the long pass.
    test_truth = test.boxes_to_score(classes) if test.annotated else None
    if config.test.corloc:
        train = VocSplit(config.data.root, config.data.train_split, config.data.year)
        train_paths, train_truth = train.paths, train.boxes_to_score(classes)
    config.output_dir.mkdir(parents=True, exist_ok=True)

    detections = detect(detector, test.paths, detector.select, f"AP on {test.split}")
    folder = config.output_dir / "detections"
    write_submission(folder, test.split, detections, test.ids, classes)
    ap = None
    if test_truth is None:
        logger.warning(
            "%s has no annotations, so no AP. Submit the files in %s", test.split, folder
        )
    else:
        ap = average_precision(detections, test_truth, len(classes), test.eleven_points)
    metrics = _recorded(Metrics.of(classes, ap, None), detector)  # safe, should the rest be cut off

    if config.test.corloc:
        top_boxes = detect(detector, train_paths, top_box_per_class, f"CorLoc on {train.split}")
        localised = corloc(top_boxes, train_truth, len(classes))
        metrics = _recorded(Metrics.of(classes, ap, localised), detector)
    return metrics


def _recorded(metrics: Metrics, detector: Detector) -> Metrics:
    config = detector.config
    settings = config.model_dump(mode="json", include={"data", "proposals", "views", "test"})
    metrics.write(config.output_dir / "metrics.json", step=detector.step, settings=settings)
    return metrics


def detect(
    detector: Detector,
    paths: Sequence[Path],
    select: Callable[[Tensor, Tensor], Prediction],
    title: str,
) -> Detections:
    """Score each image's proposals, and keep only what `select` picks from boxes and scores."""
    config = detector.config
    images = ViewsOfImages(
        image_source(paths, config, detector.network, config.test.scales), config
    )
    loader = prefetch(images, range(len(paths)), detector.device, config.data.workers)
    parts = []
    for index, views in enumerate(progress_bar(loader, title, "image")):
        try:
            boxes, labels, scores = select(*detector.score(views))
        except UserError as error:
            raise UserError(f"{paths[index]}: {error}") from None
        parts.append(Detections(np.full(len(labels), index), labels, scores, boxes))
    return Detections.concatenate(parts)


def top_box_per_class(boxes: Tensor, scores: Tensor) -> Prediction:
    """What CorLoc looks at: before NMS, the score threshold and the cap."""
    best, rows = scores.max(dim=0)
    return Prediction(boxes[rows].cpu().numpy(), np.arange(len(best)), best.cpu().numpy())
