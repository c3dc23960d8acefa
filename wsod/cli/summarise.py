"""Reduce tested runs that differ in their seeds to a mean and a spread."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="holds a metrics.json")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")


def run(args: Namespace) -> None:
    from wsod.evaluation.summary import FIGURES, summarise

    summary = summarise(args.runs)
    if args.json:
        print(json.dumps(summary, indent=2))
        return
    print(f"{'':<8}{'mean':>7}{'deviation':>11}{'range':>7}  each run")
    for figure, own in summary.items():
        each = " ".join(f"{value:.2f}" for value in own["values"])
        spread = f"{own['deviation']:>11.2f}{own['range']:>7.2f}"
        print(f"{FIGURES[figure]:<8}{own['mean']:>7.2f}{spread}  {each}")
