"""Write the training images with pseudo-boxes for their tags, as a data set for other tools."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from wsod.cli.arguments import add_run


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    add = parser.add_argument
    add("overrides", nargs="*", metavar="key=value", help="such as data.root=more/tags.csv")
    add("--format", required=True, choices=["coco", "voc", "yolo"])
    add("--out", type=Path, required=True, metavar="DIR", help="a new or empty folder")


def run(args: Namespace) -> None:
    from wsod.engine.detector import Detector
    from wsod.engine.exporting import export

    detector = Detector.load(args.checkpoint, args.overrides, args.trust)
    labelled = export(detector, args.format, args.out.expanduser())
    print(f"{len(labelled.found.box)} boxes on {len(labelled.split.ids)} images are in {args.out}")
