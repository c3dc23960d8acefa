"""A training run, from tagged images to a checkpoint."""

import hashlib
import logging
import math
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from wsod import slsvm
from wsod.config import Config
from wsod.data.batches import TrainingBatches
from wsod.data.dataset import TaggedSet, unlearnable
from wsod.data.partition import training_split
from wsod.data.store import fingerprints
from wsod.engine import ranks
from wsod.engine.ahead import KnownRegions, fit_patches, fit_votes, split_boxes
from wsod.engine.checkpoint import FILE_NAME, Checkpoint
from wsod.engine.continuing import continued_network
from wsod.engine.device import pick_device, pick_dtype
from wsod.engine.features import image_source
from wsod.engine.loop import run_steps
from wsod.engine.retraining import boxes_as_state, boxes_in_state, given_boxes, own_boxes
from wsod.engine.run_folder import claimed, write_config
from wsod.engine.trainer import Trainer
from wsod.engine.training_log import TrainingLog
from wsod.engine.watching import Watched, Watcher
from wsod.errors import UserError
from wsod.labelling import Voting
from wsod.method_settings import SlsvmSettings
from wsod.models import Network
from wsod.models.pretrained import load_pretrained
from wsod.plugins import ImportedLabeller
from wsod.slsvm.features import Regions

logger = logging.getLogger(__name__)

CALIBRATION_IMAGES = 128


def train(config: Config) -> Path:
    """Train, or resume the run in `config.output_dir`. Returns the checkpoint's path."""
    device = pick_device(config)
    ranks.join(device)
    data, watched = _read(config)
    _check_settings(config, data)
    digest = _digest(data)
    with claimed(config, digest) as saved:
        checkpoint, network = _starting_point(config, data, digest, saved)
        given = given_boxes(config, data, resuming=saved is not None)
        paths = [image.path for image in data.images]
        source = image_source(paths, config, network, config.train.scales)
        batches = TrainingBatches(data, source, config, given)

        dtype = pick_dtype(config, device)
        network.place(device).train()
        if not (saved or config.train.start_from):
            sample = range(math.ceil(CALIBRATION_IMAGES / config.train.images_per_update))
            network.calibrate((batches[step] for step in sample), dtype)
        logger.info("%d images, %d classes", len(data.images), len(data.classes))
        logger.info("%s, weights: %s", config.model.backbone_name, config.model.weights or "random")
        logger.info("on %s in %s", device, str(dtype).removeprefix("torch."))
        if config.slsvm:
            _fit_svms(checkpoint, Regions(network.eval(), batches, device, dtype), config.slsvm)
        else:
            _descend(checkpoint, network, batches, watched, device)
    ranks.part_at_exit()
    return checkpoint.path


def _fit_svms(checkpoint: Checkpoint, regions: Regions, settings: SlsvmSettings) -> None:
    """Every step is saved, so that a signal need not wait."""
    config = regions.batches.config
    steps = _steps_left(config, checkpoint, slsvm.total_steps(settings))
    if not steps:
        return
    before = checkpoint.trainer_state()["slsvm"] if checkpoint.step else None
    fitted = slsvm.fit(settings, regions, steps, before)
    with closing(TrainingLog(config.output_dir, steps)) as log:
        for done, (model, objective) in enumerate(fitted, start=steps.start + 1):
            if not model.isfinite().all():
                raise UserError(f"the SVMs are not finite at step {done}. Check model.weights")
            log.record(done, {} if objective is None else {"loss/total": objective})
            log.bar.update()
            regions.install(model)
            replace(checkpoint, step=done).save(regions.network, {"slsvm": model})
    logger.info("saved %s", checkpoint.path)


def _descend(
    checkpoint: Checkpoint,
    network: Network,
    batches: TrainingBatches,
    watched: Watched,
    device: torch.device,
) -> None:
    config = batches.config
    trainer = Trainer(config, network, device, batches.steps_per_epoch)
    steps = _steps_left(config, checkpoint, trainer.total_steps)
    if not steps:
        return
    regions: KnownRegions = {}
    if checkpoint.step:
        trainer.load_state(checkpoint.trainer_state())
    elif config.patches and config.patches_ahead and not config.train.start_from:
        fit_patches(trainer, batches, config.patches)
        if config.splitting:
            fit_votes(trainer, batches, 0, regions)
    logger.info("stages: %s", ", ".join(["wsddn", *config.stages]))

    def save(boxes: dict[str, Tensor], done: int) -> None:
        unfinished = done < trainer.total_steps
        replace(checkpoint, step=done).save(network, trainer.state() | boxes if unfinished else {})

    for whole in trainer.rounds:
        left, boxes = range(max(whole.start, steps.start), min(whole.stop, steps.stop)), {}
        if not left:
            continue
        if whole.start or config.splitting:
            if left.start > whole.start:  # resumed within this round
                given = boxes_in_state(checkpoint.trainer_state())
            elif config.splitting and not whole.start:
                given = split_boxes(trainer, batches, config.splitting, regions)
            else:
                given = own_boxes(config, batches.data, network)
            batches, boxes = replace(batches, given=given), boxes_as_state(given)
            if config.splitting and left.start == whole.start and not config.train.only_stage:
                fit_votes(trainer, batches, whole.start, regions)
        own = replace(batches, share=ranks.share(config.train.images_per_update))
        watcher = Watcher(trainer, batches, watched, steps.stop)
        run_steps(trainer, own, left, partial(save, boxes), watcher)
    logger.info("saved %s", checkpoint.path)


def _steps_left(config: Config, checkpoint: Checkpoint, total: int) -> range:
    """If there are any, the config becomes the run's."""
    steps = range(checkpoint.step, min(total, config.train.max_steps or total))
    if not steps:
        logger.info("%s is already at step %d: nothing to train", checkpoint.path, checkpoint.step)
        return steps
    if checkpoint.step:
        logger.info("resuming from step %d", checkpoint.step)
    write_config(config)
    return steps


def _read(config: Config) -> tuple[TaggedSet, Watched]:
    """The annotations end here, but for those of the few images that are watched."""
    split = training_split(config.data)
    data = split.tagged(config.data.classes)
    return data, Watched.among(split, data, config.train.watch_images)


def _starting_point(
    config: Config, data: TaggedSet, digest: str, saved: Checkpoint | None
) -> tuple[Checkpoint, Network]:
    torch.manual_seed(config.seed)
    seen = frozenset(fingerprints([image.path for image in data.images]))
    if saved:
        seen, network = seen | saved.seen, saved.network(config)
    elif config.train.start_from:
        base = Checkpoint.open(config.train.start_from)
        seen, network = seen | base.seen, continued_network(base, config, data.classes)
    else:
        network = Network(config, len(data.classes))
        load_pretrained(network, config.model)
    if config.train.boxes_from and not saved:
        seen |= Checkpoint.open(config.train.boxes_from).seen
    path, settings = config.output_dir / FILE_NAME, config.model_dump(mode="json")
    step = saved.step if saved else 0
    return Checkpoint(path, settings, data.classes, step, digest, seen), network


def _check_settings(config: Config, data: TaggedSet) -> None:
    if reasons := unlearnable(data.counts(), len(data.images)):
        raise UserError("\n".join(reasons))
    if config.slsvm and ranks.count() > 1:
        raise UserError("slsvm trains in one process: start it without torchrun")
    if ranks.count() > config.train.images_per_update:
        raise UserError(
            f"{ranks.count()} processes cannot share the {config.train.images_per_update} images "
            "of an update. Start fewer, or raise train.images_per_update, which changes the recipe"
        )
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
