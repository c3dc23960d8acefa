"""Measure a trained run: AP on the test split and CorLoc on the training split."""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("checkpoint", metavar="RUN", help="a run's folder, or a checkpoint file")
    parser.add_argument(
        "overrides", nargs="*", metavar="key=value", help="such as test.scales=[688]"
    )


def run(args: Namespace) -> None:
    from wsod.engine.detector import Detector
    from wsod.engine.testing import measure

    print(measure(Detector.load(args.checkpoint, args.overrides)).table())
