"""The training loop."""

import logging
from collections.abc import Callable
from contextlib import closing

import torch
from torch.utils.tensorboard import SummaryWriter

from wsod.data.batches import TrainingBatches, prefetch
from wsod.engine import ranks
from wsod.engine.stopping import StopRequest
from wsod.engine.trainer import Trainer
from wsod.engine.training_log import TrainingLog, diverged

logger = logging.getLogger(__name__)


def run_steps(
    trainer: Trainer,
    batches: TrainingBatches,
    steps: range,
    save: Callable[[int], None],
    watch: Callable[[SummaryWriter, int], None] | None = None,
) -> None:
    """`save` gets the number of steps done, once their losses and the weights proved finite.

    Only the first process saves and watches.
    """
    config, train = trainer.config, trainer.config.train
    with StopRequest() as stop, closing(TrainingLog(config.output_dir, steps)) as log:
        loader = prefetch(batches, steps, trainer.device, config.data.workers)
        for done, batch in enumerate(loader, start=steps.start + 1):
            log.add(done, batch.ids, trainer.update(batch, done - 1))
            stopping, last = stop.is_made(), done == steps.stop
            saving = stopping or last or done % train.checkpoint_every == 0
            if saving or done % train.log_every == 0:
                log.flush(trainer.schedule(done - 1))
            if saving:
                _check_weights(trainer, done, batch.ids)
                if ranks.is_first():
                    save(done)
                ranks.wait()  # torchrun ends all processes once one has ended
            if stopping:
                logger.warning("stopped and saved at step %d. The same command resumes", done)
                break
            if watch and log.writer and (last or done % train.watch_every == 0):
                watch(log.writer, done)


def _check_weights(trainer: Trainer, step: int, image_ids: list[str]) -> None:
    """A finite loss can still have a gradient that is not."""
    tensors = dict(trainer.network.named_parameters()) | trainer.state()
    for name, values in tensors.items():
        if not torch.isfinite(values).all():
            ids = [id_ for own in ranks.gathered(image_ids) for id_ in own]
            raise diverged(f"{name} is not finite", step, ids)
