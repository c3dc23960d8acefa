"""The patch classifier's steps, taken ahead of the schedule on a frozen backbone."""

from wsod.data.batches import TrainingBatches, prefetch
from wsod.engine.objective import mean_patch_loss
from wsod.engine.optimiser import make_optimiser, patch_rate
from wsod.engine.trainer import Trainer
from wsod.method_settings import PatchSettings
from wsod.progress import progress_bar


def fit_patches(trainer: Trainer, batches: TrainingBatches, settings: PatchSettings) -> None:
    """Alone they cost a tenth, and the other heads never see a half-learned map."""
    network, device, config = trainer.network, trainer.device, trainer.config
    # One of its own, so that the trainer's has no state for the classifier, however it starts.
    optimiser = make_optimiser(network, config.train, fused=True)
    steps = range(settings.steps_of(trainer.total_steps))
    loader = prefetch(batches, steps, device, config.data.workers)
    for step, batch in enumerate(progress_bar(loader, "patch classifier", "step")):
        progress, batch = step / len(steps), batch.to(device)
        rate = patch_rate(settings, config.train, step, progress)
        for group in optimiser.param_groups:
            group["lr"] = rate * group["lr_factor"]
        patches = network.classify_cells(network.maps_of(batch, trainer.dtype)[1])
        mean_patch_loss(settings, batch, patches, progress).backward()
        optimiser.step()
        optimiser.zero_grad()
