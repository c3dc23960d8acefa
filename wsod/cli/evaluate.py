"""Score saved detections, ours or anyone's: AP and CorLoc per class."""

import argparse
import logging
from dataclasses import replace
from pathlib import Path

from wsod.cli.arguments import DATA_HELP
from wsod.errors import UserError

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", type=Path, required=True, metavar="ROOT", help=DATA_HELP)
    add("--split", default="test", metavar="NAME", help="such as trainval (default: %(default)s)")
    add(
        "--detections",
        type=Path,
        required=True,
        metavar="PATH",
        help="a folder of comp4_det_<split>_<class>.txt, a tested run, or a JSON of detections",
    )
    add("--json", action="store_true", help="print JSON instead of a table")
    add("--year", type=int, help="picks from a devkit; AP is the area from 2010, else 11 points")
    add("--images", type=Path, metavar="DIR", help="where a CSV's or COCO file's names start from")
    add("--classes", nargs="+", metavar="NAME", help="score these only (default: all in the split)")
    add("--out", type=Path, metavar="FILE", help="write the JSON to this file too")


def run(args: argparse.Namespace) -> None:
    from wsod.data.reading import read_data
    from wsod.evaluation import corloc, read_submission
    from wsod.evaluation.scorer import Scorer
    from wsod.evaluation.submission import listed_images, submission_folder

    place = submission_folder(args.detections, args.split)
    split = read_data(args.data, args.split, args.year, args.images)
    if not split.is_listed:
        split = listed_images(place, args.split, split)
    if not split.annotated:
        raise UserError(
            f"Split '{args.split}' of {split.source} has no annotations to score against. "
            "VOC's test sets from 2008 on are scored by its evaluation server; "
            "for the other splits, data/README.md says how to get the annotations."
        )
    classes = args.classes or split.classes
    if place != args.detections and not args.classes:  # a run knows its own
        from wsod.evaluation.summary import read_metrics

        classes = read_metrics(args.detections)["classes"]
    scorer = Scorer(split, classes)
    if place.suffix.lower() == ".json" and place.is_file():
        from wsod.evaluation.predictions import read_predictions  # pydantic is slow to import

        detections = read_predictions(place, split, classes)
    else:
        detections = read_submission(place, args.split, split.ids, classes)

    metrics = scorer.metrics(detections)
    if not scorer.by_tags:
        metrics = metrics.with_corloc(corloc(detections, scorer.truth, len(classes)))
    if place.name == "top_boxes" and place != args.detections:
        metrics = replace(metrics, ap=None)  # a run keeps only what CorLoc needs of this split
    kind = "the 11-point mean" if scorer.eleven_points else "the area under the curve"
    logger.info("%d images. AP is %s.", len(split.ids), kind)
    if args.out:
        metrics.write(args.out)
    print(metrics.to_json() if args.json else metrics.table())
