"""Make a data set's proposals ahead of time. Training and testing do this by themselves."""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="a VOC folder or VOCdevkit")
    parser.add_argument(
        "overrides", nargs="*", metavar="key=value", help="cache_dir, data.year or proposals.*"
    )


def run(args: Namespace) -> None:
    from wsod.config_files import make_config
    from wsod.data.voc import all_image_paths
    from wsod.proposals.store import ProposalStore

    config = make_config({"data": {"root": args.data}}, args.overrides)
    store = ProposalStore(config.cache_dir, config.proposals)
    files = store.files_for(all_image_paths(config.data.root, config.data.year))
    print(f"proposals for {len(files)} images are in {store.folder}")
