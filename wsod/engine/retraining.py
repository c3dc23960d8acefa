"""Training on a detector's boxes for the training images' tags: another run's, or its own."""

import copy
import logging
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from wsod.config import Config
from wsod.config_files import make_config
from wsod.data.dataset import GivenBoxes, TaggedSet
from wsod.engine import ranks
from wsod.engine.checkpoint import Checkpoint
from wsod.engine.detector import Detector
from wsod.engine.exporting import label_images
from wsod.errors import UserError
from wsod.files import replacing
from wsod.models import Network

logger = logging.getLogger(__name__)

FILE_NAME = "given_boxes.npz"


def given_boxes(config: Config, data: TaggedSet, resuming: bool) -> GivenBoxes | None:
    """They are kept in the run's folder, so resuming does not depend on the first run."""
    if config.train.boxes_from is None:
        return None
    path = config.output_dir / FILE_NAME
    if resuming and path.exists():
        with np.load(path) as stored:
            return GivenBoxes(**stored)
    given = _found_by(config.train.boxes_from, config, data)
    if ranks.is_first():
        with replacing(path) as scratch, scratch.open("wb") as stream:
            np.savez(stream, **given._asdict())
    return given


def own_boxes(config: Config, data: TaggedSet, network: Network) -> GivenBoxes:
    assert config.relabel
    own = config.relabel.model_dump(include={"nms_iou", "part_discount"}, exclude_none=True)
    strict = config.model_copy(update={"test": config.test.model_copy(update=own)})
    detector = Detector(copy.deepcopy(network), strict, data.classes)
    return _labelled(detector, data, config.relabel.min_share)


def boxes_as_state(boxes: GivenBoxes) -> dict[str, Tensor]:
    """A run's own boxes go into its checkpoint, since the weights that found them are gone."""
    return {f"boxes.{name}": torch.from_numpy(own) for name, own in boxes._asdict().items()}


def boxes_in_state(state: dict[str, Tensor]) -> GivenBoxes:
    return GivenBoxes(*(state[f"boxes.{name}"].numpy() for name in GivenBoxes._fields))


def _found_by(run: Path, config: Config, data: TaggedSet) -> GivenBoxes:
    here = {
        "cache_dir": config.cache_dir or "null",
        "device": config.device,
        "precision": config.precision,
    }
    overrides = [f"{key}={value}" for key, value in here.items()]
    needed = make_config(Checkpoint.open(run).config).model.import_paths
    if foreign := [path for path in needed if path not in config.model.import_paths]:
        raise UserError(
            f"train.boxes_from: {run} needs {', '.join(foreign)}, from outside wsod. "
            "That is imported only if this config's model names it too"
        )
    first = Detector.load(run, overrides, trust=config.model.import_paths)
    if first.classes != data.classes:
        raise UserError(f"train.boxes_from: {run} has the classes {', '.join(first.classes)}")
    logger.info("the boxes come from %s at step %d", run, first.step)
    return _labelled(first, data)


def _labelled(detector: Detector, data: TaggedSet, min_share: float | None = None) -> GivenBoxes:
    paths, tags = [image.path for image in data.images], [image.tags for image in data.images]
    found = label_images(detector, paths, tags, min_share)
    return GivenBoxes(found.image, found.label, found.box)
