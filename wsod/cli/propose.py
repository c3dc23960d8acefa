"""Make a data set's proposals ahead of time, or import another project's."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from wsod.cli.arguments import DATA_HELP
from wsod.errors import UserError

FORMATS = ("fast_rcnn", "fast_rcnn_demo", "edge_boxes", "mcg", "pcl", "wetectron", "detectron2")


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("data", metavar="DATA", help=DATA_HELP)
    add("overrides", nargs="*", metavar="key=value", help="cache_dir, data.* or proposals.*")
    add("--from", dest="file", type=Path, help="import this, under the name proposals.imported")
    add("--format", choices=FORMATS, help="of the file to import")
    add("--split", metavar="NAME", help="the VOC list that it is for; fast_rcnn needs it")


def run(args: Namespace) -> None:
    from wsod.config_files import make_config
    from wsod.data.reading import read_data
    from wsod.proposals.store import ProposalStore

    config = make_config({"data": {"root": args.data}}, args.overrides)
    if len({bool(args.file), bool(args.format), bool(config.proposals.imported)}) > 1:
        raise UserError("to import, give --from FILE, --format FORMAT and proposals.imported=NAME")
    split = read_data(config.data.root, args.split, config.data.year, config.data.images)
    store = ProposalStore(config.cache_dir, config.proposals)
    if args.file:
        from wsod.proposals.importing import import_proposals

        count = import_proposals(args.file, args.format, split, store)
    else:
        count = len(store.files_for(split.paths))
    print(f"proposals for {count} of {len(split.ids)} images are in {store.folder}")
