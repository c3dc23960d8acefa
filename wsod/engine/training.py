"""A training run, from tagged images to a checkpoint."""

import hashlib
import logging
import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import torch
from torch.utils.tensorboard import SummaryWriter

from wsod.config import Config
from wsod.config_files import config_yaml, differences, make_config
from wsod.data.batches import TrainingBatches, prefetch
from wsod.data.dataset import TaggedSet, unlearnable
from wsod.data.partition import training_split
from wsod.data.store import fingerprints
from wsod.engine.checkpoint import FILE_NAME, Checkpoint
from wsod.engine.continuing import continued_network
from wsod.engine.device import pick_device
from wsod.engine.features import image_source
from wsod.engine.trainer import Trainer
from wsod.engine.training_log import TrainingLog
from wsod.engine.watching import Watcher
from wsod.errors import UserError
from wsod.labelling import Voting
from wsod.models import Network
from wsod.models.pretrained import load_pretrained
from wsod.plugins import ImportedLabeller

logger = logging.getLogger(__name__)

CALIBRATION_IMAGES = 128

# The settings that may differ when a run resumes.
FREE_ON_RESUME = (
    *("output_dir", "cache_dir", "device", "precision", "model.weights", "test.*"),
    *("data.root", "data.images", "data.test_split", "data.workers"),
    *("train.max_steps", "train.*_every", "train.watch_images"),
)


def train(config: Config) -> Path:
    """Train, or resume the run in `config.output_dir`. Returns the checkpoint's path."""
    device = pick_device(config)
    split = training_split(config.data)
    data = split.tagged(config.data.classes)
    _check_settings(config, data)

    torch.manual_seed(config.seed)
    path = config.output_dir / FILE_NAME
    paths = [image.path for image in data.images]
    settings, seen = config.model_dump(mode="json"), frozenset(fingerprints(paths))
    checkpoint = Checkpoint(path, settings, data.classes, 0, _digest(data), seen)
    if path.exists():
        saved = Checkpoint.open(path)
        _check_same_run(saved, config, checkpoint.data_digest)
        checkpoint = replace(checkpoint, step=saved.step, seen=seen | saved.seen)
        network = saved.network(config)
    elif config.train.start_from:
        base = Checkpoint.open(config.train.start_from)
        checkpoint = replace(checkpoint, seen=seen | base.seen)
        network = continued_network(base, config, data.classes)
    else:
        network = Network(config, len(data.classes))
        load_pretrained(network, config.model)
    config.output_dir.mkdir(parents=True, exist_ok=True)

    source = image_source(paths, config, network, config.train.scales)
    batches = TrainingBatches(data, source, config)
    trainer = Trainer(config, network, device, batches.steps_per_epoch)
    steps = range(checkpoint.step, min(trainer.total_steps, config.train.max_steps or 2**62))
    if not steps:
        logger.info("%s is already at step %d: nothing to train", path, checkpoint.step)
        return path
    if checkpoint.step:
        logger.info("resuming from step %d", checkpoint.step)
        trainer.load_state(checkpoint.trainer_state())
    elif not config.train.start_from:
        sample = range(math.ceil(CALIBRATION_IMAGES / config.train.images_per_update))
        network.calibrate((batches[step] for step in sample), trainer.dtype)

    (config.output_dir / "config.resolved.yaml").write_text(config_yaml(config), encoding="utf-8")
    logger.info("%d images, %d classes", len(data.images), len(data.classes))
    logger.info("stages: %s", ", ".join(["wsddn", *config.stages]))
    logger.info("%s, weights: %s", config.model.backbone_name, config.model.weights or "random")
    logger.info("on %s in %s", device, str(trainer.dtype).removeprefix("torch."))

    def save(done: int) -> None:
        state = trainer.state() if done < trainer.total_steps else {}
        replace(checkpoint, step=done).save(trainer.network, state)

    run_steps(trainer, batches, steps, save, Watcher(trainer, batches, split, steps.stop))
    logger.info("saved %s", path)
    return path


def run_steps(
    trainer: Trainer,
    batches: TrainingBatches,
    steps: range,
    save: Callable[[int], None],
    watch: Callable[[SummaryWriter, int], None] | None = None,
) -> None:
    """The loop. `save` is called with the number of steps done, once their losses proved finite."""
    config = trainer.config
    loader = prefetch(batches, steps, trainer.device, config.data.workers)
    with closing(TrainingLog(config.output_dir / "tensorboard", steps)) as log:
        for step, batch in zip(steps, loader, strict=True):
            done = step + 1
            log.add(done, batch.ids, trainer.update(batch, step))
            saving = done % config.train.checkpoint_every == 0 or done == steps.stop
            if saving or done % config.train.log_every == 0:
                log.flush(trainer.schedule(step))
            if saving:
                save(done)
            if watch and (done % config.train.watch_every == 0 or done == steps.stop):
                watch(log.writer, done)


def _check_settings(config: Config, data: TaggedSet) -> None:
    if reasons := unlearnable(data.counts(), len(data.images)):
        raise UserError("\n".join(reasons))
    drops = config.train.lr_drop_epochs if config.train.lr_decay == "drops" else ()
    if any(epoch >= config.train.epochs for epoch in drops):
        logger.warning("train.lr_drop_epochs has drops that train.epochs does not reach")
    for stage in config.stages.values():
        if isinstance(stage.labeller, ImportedLabeller):
            _ = stage.labeller.callable  # fails now, and not after the passes over the images
        if isinstance(stage.labeller, Voting):
            for name in stage.labeller.class_thresholds.keys() - data.classes:
                logger.warning("class_thresholds names %s, which is not a class here", name)


def _digest(data: TaggedSet) -> str:
    described = (data.classes, [(image.id, image.tags) for image in data.images])
    return hashlib.sha256(repr(described).encode()).hexdigest()


def _check_same_run(saved: Checkpoint, config: Config, data_digest: str) -> None:
    changes = differences(make_config(saved.config), config, FREE_ON_RESUME)
    if saved.data_digest != data_digest:
        changes.append("  the training images or their tags")
    if changes:
        heading = f"{saved.path.parent} holds another run. Choose a new output_dir. What differs:"
        raise UserError("\n".join([heading, *changes]))
