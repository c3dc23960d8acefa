"""Generate scenes, train SLV on their tags, measure it and draw its boxes. Needs no download."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

SPLITS = {"trainval": 400, "test": 100}
DRAWN_IMAGES = 8


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="as for train")
    parser.add_argument(
        "--out", type=Path, default=Path("runs/demo"), metavar="DIR", help="default: %(default)s"
    )


def run(args: Namespace) -> None:
    from wsod.config_files import SHIPPED, load_config
    from wsod.data.images import read_image
    from wsod.data.scenes import write_scenes
    from wsod.data.voc import VocSplit
    from wsod.engine.detector import Detector
    from wsod.engine.testing import measure
    from wsod.engine.training import train
    from wsod.report.drawing import contact_sheet, draw_detections

    scenes = args.out / "scenes"
    places = [f"data.root={scenes}", f"output_dir={args.out}", f"cache_dir={args.out / 'cache'}"]
    config = load_config(SHIPPED / "demo.yaml", [*places, *args.overrides])
    write_scenes(scenes, SPLITS)
    detector = Detector.load(train(config), [*places, *args.overrides])
    print(measure(detector).table())

    drawings = []
    for path in VocSplit(scenes, "test").paths[:DRAWN_IMAGES]:
        pixels = read_image(path)
        boxes, labels, scores = detector.predict(pixels)
        sure = scores >= config.test.sure_score
        drawings.append(
            draw_detections(pixels, boxes[sure], labels[sure], scores[sure], detector.classes, 2)
        )
    picture = config.output_dir / "detections.jpg"
    contact_sheet(drawings, columns=4).save(picture, quality=88)
    print(f"The first test scenes with their detections: {picture}")
