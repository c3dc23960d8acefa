"""Does VGG16 learn on real images? Trains `learning.yaml` and compares it with two baselines.

It takes about 70 minutes on one core with bfloat16 units, and resumes if run again.
"""

import argparse
import logging
from pathlib import Path

import numpy as np
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from wsod.config import Config
from wsod.config_files import load_config
from wsod.data.batches import TrainingBatches
from wsod.data.images import image_size
from wsod.data.voc import VocSplit
from wsod.engine.detector import Detector
from wsod.engine.features import image_source
from wsod.engine.testing import detect, top_box_per_class
from wsod.engine.training import train
from wsod.evaluation import Detections, Metrics, corloc
from wsod.losses import SCORE_MARGIN
from wsod.models import Network
from wsod.models.pretrained import load_pretrained

TAGGED_SPLIT = "tagged"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.learning", description=__doc__)
    parser.add_argument("data", type=Path, help="VOC 2007")
    parser.add_argument("overrides", nargs="*", metavar="key=value")
    parser.add_argument("--out", type=Path, default=Path("runs/learning"))
    args = parser.parse_intermixed_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("wsod").setLevel(logging.INFO)

    places = [f"data.root={args.out / 'data'}", f"output_dir={args.out}", *args.overrides]
    config = load_config(Path(__file__).with_suffix(".yaml"), places)
    link_subset(args.data, config)
    trained = Detector.load(train(config), [f"precision={config.precision}", *places])
    split, classes = VocSplit(config.data.root, TAGGED_SPLIT), trained.classes

    torch.manual_seed(config.seed)
    network = Network(config, len(classes))
    load_pretrained(network, config.model)
    untrained = Detector(network, config, classes)
    candidates = {
        "The whole image": whole_images(split, len(classes)),
        "Untrained": detect(untrained, split.paths, top_box_per_class, "untrained"),
        "Trained": detect(trained, split.paths, top_box_per_class, "trained"),
    }
    for name, found in candidates.items():
        localised = corloc(found, split.true_boxes(classes), len(classes))
        print(name, Metrics.of(classes, None, localised).table(), sep="\n")

    logged = EventAccumulator(str(args.out / "tensorboard")).Reload().Scalars("loss/image")
    tenths = np.array_split([event.value for event in logged], 10)
    print("Image loss by tenths of the run:", *(f"{part.mean():.3f}" for part in tenths))
    print("Untrained:", health(untrained, split), "\nTrained:", health(trained, split))


def link_subset(voc: Path, config: Config) -> None:
    """A VOC folder of links: the images of train with the config's classes, and some without.

    If every image has one tag, the whole image explains it as well as any box does.
    """
    lists = config.data.root / "ImageSets/Main"
    lists.mkdir(parents=True, exist_ok=True)
    split = VocSplit(voc, "train", 2007)
    images = split.tagged(config.data.classes).images
    tagged = [image.id for image in images if image.tags]
    negatives = [image.id for image in images if not image.tags][: len(tagged) // 2]
    for name, ids in [(TAGGED_SPLIT, tagged), (config.data.train_split, tagged + negatives)]:
        (lists / f"{name}.txt").write_text("\n".join(ids) + "\n")
    for part in ("JPEGImages", "Annotations"):
        if not (config.data.root / part).exists():
            (config.data.root / part).symlink_to(split.source.absolute() / part)


def whole_images(split: VocSplit, classes: int) -> Detections:
    boxes = np.array([(0, 0, *image_size(path)[::-1]) for path in split.paths], np.float32)
    image, label = np.divmod(np.arange(len(boxes) * classes), classes)
    return Detections(image, label, np.ones(len(image)), boxes[image])


@torch.inference_mode()
def health(detector: Detector, split: VocSplit, steps: int = 50) -> str:
    """Signs of saturation: tags whose gradient the clamp cuts, and fc7 units that never fire."""
    config, data = detector.config, split.tagged(detector.classes)
    source = image_source(split.paths, config, detector.network, config.train.scales)
    batches = TrainingBatches(data, source, config)
    peaks, tag_scores = [], []
    with detector.network.roi_head.register_forward_hook(
        lambda _layer, _inputs, fc7: peaks.append(fc7.amax(dim=0))
    ):
        for step in range(steps):
            batch = batches[step].to(detector.device)
            scores = detector.network(batch, detector.dtype).wsddn.sum(dim=1)
            tag_scores.append(scores.gather(1, batch.tags)[batch.tag_valid])
    scores, peak = torch.cat(tag_scores), torch.stack(peaks).amax(dim=0)
    return (
        f"{(scores <= SCORE_MARGIN).sum()} of {len(scores)} tags at the lower clamp and "
        f"{(scores >= 1 - SCORE_MARGIN).sum()} at the upper; "
        f"{(peak == 0).sum()} dead fc7 units, largest activation {peak.max():.0f}"
    )


if __name__ == "__main__":
    main()
