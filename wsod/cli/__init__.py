"""The `wsod` command. Each verb's module has `add_arguments(parser)` and `run(args)`.

Verbs import heavy libraries inside `run`, so that `wsod --help` starts at once.
"""

import argparse
import importlib
import logging
import sys
from collections.abc import Sequence

from wsod.errors import UserError

VERBS = (
    *("demo", "check", "train", "test", "predict", "export"),
    *("download", "propose", "evaluate", "summarise"),
)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="wsod", description="Weakly supervised object detection: image tags in, boxes out."
    )
    verbs = parser.add_subparsers(required=True, metavar="VERB")
    for name in VERBS:
        verb = importlib.import_module(f"wsod.cli.{name}")
        verb_parser = verbs.add_parser(name, help=verb.__doc__, description=verb.__doc__)
        verb.add_arguments(verb_parser)
        verb_parser.set_defaults(run=verb.run)
    words = list(sys.argv[1:] if argv is None else argv)
    if words and words[0] in VERBS:  # lets key=value come before or after the options
        args = verbs.choices[words[0]].parse_intermixed_args(words[1:])
    else:
        args = parser.parse_args(words)

    logging.basicConfig(format="%(message)s")
    logging.getLogger("wsod").setLevel(logging.INFO)
    try:
        args.run(args)
    except (UserError, OSError) as error:
        print(f"wsod: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("wsod: interrupted", file=sys.stderr)
        return 130
    return 0
