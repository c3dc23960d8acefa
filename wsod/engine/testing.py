"""Scoring a detector on a data set: AP on the test split, CorLoc on the training split."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from torch import Tensor

from wsod.data.batches import ImageViews, ViewsOfImages
from wsod.data.partition import splits_to_score
from wsod.data.split import Split
from wsod.data.voc import VocSplit
from wsod.engine import ranks
from wsod.engine.detector import Detector, Prediction
from wsod.engine.features import image_source
from wsod.engine.passes import results_of
from wsod.errors import UserError
from wsod.evaluation import Detections, Metrics, corloc, write_submission
from wsod.evaluation.coco import write_results
from wsod.evaluation.scorer import Scorer
from wsod.evaluation.submission import write_archive, write_image_list
from wsod.report.page import write_report

logger = logging.getLogger(__name__)


def measure(detector: Detector) -> Metrics:
    """Writes metrics.json, report.html and the detections into the config's `output_dir`.

    Under torchrun every process gets the metrics, and the first writes.
    """
    ranks.join(detector.device)
    config, classes = detector.config, detector.classes
    test, train = splits_to_score(config.data, detector.seen, config.test.corloc)
    # Bad data should fail now, not after the long pass.
    scorer = Scorer(test, classes) if test.annotated else None
    train = train if train and train.annotated and train.has_boxes else None
    if train:
        train_paths, train_truth = train.paths, train.boxes_to_score(classes)
    config.output_dir.mkdir(parents=True, exist_ok=True)

    logger.info("testing on %d images of %s", len(test.ids), test.source)
    detections = detect(detector, test.paths, detector.select, f"AP on {test.split}")
    _save_for_submission(config.output_dir, test, detections, classes)
    metrics = scorer.metrics(detections) if scorer else Metrics.of(classes, None, None)
    _record(metrics, detector, test)  # safe, should the rest be cut off

    if train:
        present: list[list[int]] = [[] for _ in train.ids]
        for image, label in zip(train_truth.image, train_truth.label.tolist(), strict=True):
            present[image].append(label)
        title = f"CorLoc on {train.split}"
        top_boxes = detect(detector, train_paths, top_box_per_class, title, present)
        _save(config.output_dir / "top_boxes", train, top_boxes, classes)
        metrics = metrics.with_corloc(corloc(top_boxes, train_truth, len(classes)))
        _record(metrics, detector, test)
    if ranks.is_first():
        report = config.output_dir / "report.html"
        write_report(report, metrics, test, scorer, detections, detector.step)
        logger.info("the report is %s", report)
    ranks.part_at_exit()
    return metrics


@ranks.first_only
def _save_for_submission(
    run: Path, test: Split, detections: Detections, classes: Sequence[str]
) -> None:
    submission = folder = run / "detections"
    _save(folder, test, detections, classes)
    if test.image_numbers:
        submission = folder / "coco_results.json"
        write_results(submission, detections, test, classes)
    elif isinstance(test, VocSplit) and test.year and test.withheld:
        submission = run / "submission.tar.gz"
        write_archive(submission, folder, test.split, test.year, classes)
    if test.withheld:
        logger.warning("%s has no annotations, so no AP. Submit %s", test.split, submission)


@ranks.first_only
def _save(folder: Path, split: Split, detections: Detections, classes: Sequence[str]) -> None:
    write_submission(folder, split.split, detections, split.ids, classes)
    if not split.is_listed:
        write_image_list(folder, split.split, split.ids)


@ranks.first_only
def _record(metrics: Metrics, detector: Detector, test: Split) -> None:
    metrics.write(
        detector.config.output_dir / "metrics.json",
        classes=detector.classes,
        step=detector.step,
        test_images=hashlib.sha256(repr(test.ids).encode()).hexdigest()[:16],
        settings=detector.config.model_dump(mode="json"),
    )


def detect(
    detector: Detector,
    paths: Sequence[Path],
    select: Callable[[Tensor, Tensor], Prediction],
    title: str,
    only: Sequence[Sequence[int]] | None = None,
) -> Detections:
    """Score each image's proposals, and keep only what `select` picks from boxes and scores.

    With `only`, each image's classes, `select` sees the scores of no others.
    """
    config = detector.config
    images = ViewsOfImages(
        image_source(paths, config, detector.network, config.test.scales), config
    )

    def found_in(index: int, views: ImageViews) -> Detections:
        classes = np.unique(only[index] if only else range(len(detector.classes))).astype(np.int64)
        try:
            boxes, scores = detector.score(views)
        except UserError as error:
            raise UserError(f"{paths[index]}: {error}") from None
        found, labels, found_scores = select(boxes, scores[:, classes] if only else scores)
        return Detections(np.full(len(labels), index), classes[labels], found_scores, found)

    blocks, parts = [], []
    for part in results_of(found_in, images, ranks.share(len(paths)), config, title):
        parts.append(part)
        if len(parts) == 64:  # thousands of small arrays would fragment the heap, by gigabytes
            blocks.append(Detections.concatenate(parts))
            parts.clear()
    return Detections.concatenate(ranks.gathered(Detections.concatenate(blocks + parts)))


def top_box_per_class(boxes: Tensor, scores: Tensor) -> Prediction:
    """What CorLoc looks at: before NMS, the score threshold and the cap."""
    best, rows = scores.max(dim=0)
    return Prediction(boxes[rows].cpu().numpy(), np.arange(len(best)), best.cpu().numpy())
