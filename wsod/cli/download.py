"""Download PASCAL VOC's official archives, check them and unpack them."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("name", choices=["voc2007", "voc2012"])
    add("--out", type=Path, default=Path("data"), metavar="DIR", help="default: %(default)s")
    add("--site", metavar="URL", help="a mirror, with the archives in voc2007/ and voc2012/")


def run(args: Namespace) -> None:
    from wsod.data.download import SITE, download

    print(f"the data is in {download(args.name, args.out.expanduser(), args.site or SITE)}")
