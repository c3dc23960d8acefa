"""Score a folder of VOC detection files: AP and CorLoc per class."""

import argparse
import logging
from pathlib import Path

from wsod.errors import UserError

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", type=Path, required=True, metavar="ROOT", help="a VOC folder or VOCdevkit")
    add("--split", required=True, metavar="NAME", help="a list in ImageSets/Main, such as test")
    add(
        "--detections",
        type=Path,
        required=True,
        metavar="FOLDER",
        help="holds a comp4_det_<split>_<class>.txt for each class",
    )
    add("--json", action="store_true", help="print JSON instead of a table")
    add("--year", type=int, help="picks from a devkit; AP is the area from 2010, else 11 points")
    add("--classes", nargs="+", metavar="NAME", help="score these only (default: all in the split)")
    add("--out", type=Path, metavar="FILE", help="write the JSON to this file too")


def run(args: argparse.Namespace) -> None:
    from wsod.data.voc import VocSplit
    from wsod.evaluation import Metrics, average_precision, corloc, read_submission

    split = VocSplit(args.data, args.split, args.year)
    if not split.annotated:
        raise UserError(
            f"Split '{args.split}' of {split.folder} has no annotations to score against. "
            "VOC's test sets from 2008 on are scored by its evaluation server; "
            "for the other splits, data/README.md says how to get the annotations."
        )
    classes = args.classes or split.classes
    truth = split.boxes_to_score(classes)
    detections = read_submission(args.detections, args.split, split.ids, classes)
    metrics = Metrics.of(
        classes,
        ap=average_precision(detections, truth, len(classes), split.eleven_points),
        corloc=corloc(detections, truth, len(classes)),
    )
    kind = "the 11-point mean" if split.eleven_points else "the area under the curve"
    logger.info("%d images, year %s: AP is %s.", len(split.ids), split.year or "unknown", kind)
    if args.out:
        metrics.write(args.out)
    print(metrics.to_json() if args.json else metrics.table())
