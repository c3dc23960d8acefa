"""Train a detector from image tags. The same command again resumes."""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("config", help="a YAML file, or a shipped config such as voc07/slv_vgg16")
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="such as data.root=VOC")


def run(args: Namespace) -> None:
    from wsod.config_files import load_config
    from wsod.engine.training import train

    train(load_config(args.config, args.overrides))
