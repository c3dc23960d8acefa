"""Arguments that several verbs take."""

from argparse import ArgumentParser

DATA_HELP = "a CSV of tags, a folder with a subfolder per class, a COCO JSON or a VOC folder"


def add_run(parser: ArgumentParser) -> None:
    parser.add_argument("checkpoint", metavar="RUN", help="a run's folder, or a checkpoint file")
    parser.add_argument(
        "--trust",
        action="append",
        default=[],
        metavar="IMPORT_PATH",
        help="a backbone or RoI head of your own that the checkpoint may import",
    )
