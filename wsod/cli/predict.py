"""Find objects in images: writes detections.json and a drawing of each image."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from wsod.cli.arguments import add_run
from wsod.errors import UserError


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    add = parser.add_argument
    add("places", nargs="+", metavar="IMAGE_OR_FOLDER", help="and settings, such as device=cpu")
    add("--out", type=Path, required=True, metavar="DIR")
    add("--min-score", metavar="SCORE", help="of the detections to keep (default: test.sure_score)")


def run(args: Namespace) -> None:
    from wsod.engine.detector import Detector
    from wsod.engine.predicting import predict_files

    overrides = [word for word in args.places if "=" in word and not Path(word).exists()]
    places = [Path(word).expanduser() for word in args.places if word not in overrides]
    if args.min_score:
        overrides.append(f"test.sure_score={args.min_score}")
    detector = Detector.load(args.checkpoint, overrides, args.trust)
    done, problems = predict_files(detector, places, args.out.expanduser())
    if done:
        print(f"{done} images: see {args.out / 'detections.json'} and {args.out / 'drawn'}")
    if problems:
        raise UserError("\n".join([f"{len(problems)} images were left out:", *problems]))
