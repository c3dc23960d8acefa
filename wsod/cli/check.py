"""Report all that is wrong with a data set, with its class counts and proposal recall."""

import json
from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from wsod.cli.arguments import DATA_HELP
from wsod.errors import UserError


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", help=DATA_HELP)
    add("overrides", nargs="*", metavar="key=value", help="cache_dir, data.* or proposals.*")
    add("--json", action="store_true", help="print JSON instead of text")


def run(args: Namespace) -> None:
    from wsod.config_files import make_config
    from wsod.data.checking import check

    found = check(make_config({"data": {"root": args.data}}, args.overrides))
    if args.json:
        print(json.dumps(asdict(found), indent=2))
    else:
        print(f"{found.images} images, {found.negatives} of them without a tag")
        for name, count in found.classes.items():
            print(f"{count:>8}  {name}")
        for iou, recall in (found.proposal_recall or {}).items():
            print(f"Proposals reach {recall:.1f}% of the boxes at IoU {iou}")
        for note in found.notes:
            print(f"Note: {note}")
        print(f"Problems: {len(found.problems) or 'none'}", *found.problems, sep="\n  ")
    if not found.trainable:
        raise UserError(f"{args.data} cannot be trained on until its problems are mended")
