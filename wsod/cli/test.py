"""Measure a trained run, and write a report: AP on the test images, CorLoc on the training ones."""

from argparse import ArgumentParser, Namespace

from wsod.cli.arguments import add_run


def add_arguments(parser: ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument(
        "overrides", nargs="*", metavar="key=value", help="such as test.scales=[688]"
    )


def run(args: Namespace) -> None:
    from wsod.engine import ranks
    from wsod.engine.detector import Detector
    from wsod.engine.testing import measure

    metrics = measure(Detector.load(args.checkpoint, args.overrides, args.trust))
    if ranks.is_first():
        print(metrics.table())
