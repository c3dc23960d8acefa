"""What the cell heads do ahead of the schedule, on a frozen backbone.

Alone they are cheap, so each step can see many images. That keeps the seed from deciding a rare
class's first boxes.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from wsod.data.batches import PlainViews, TrainingBatches, prefetch
from wsod.data.dataset import GivenBoxes
from wsod.data.images import image_size
from wsod.data.views import boxes_in_view
from wsod.engine import ranks
from wsod.engine.objective import mean_patch_loss
from wsod.engine.optimiser import cosine, make_optimisers, patch_rate, set_rates, warmup
from wsod.engine.trainer import Trainer
from wsod.labelling.cell_assignment import assign_cells
from wsod.labelling.splitting import split_regions
from wsod.losses import vote_loss
from wsod.method_settings import CellVoteSettings, PatchSettings, SplittingSettings
from wsod.models.layers import each_image
from wsod.models.network import autocast
from wsod.ops.boxes import cell_centres
from wsod.progress import progress_bar
from wsod.structures import Batch, CellTargets, PseudoBoxes

POOL_IMAGES = 5120  # at most; the votes learn from cells of these
POOL_NUMBERS = POOL_IMAGES * 64 * 384  # at most: 250 MB, or 64 cells of each with DINOv2-small
CELLS_PER_STEP = 768


def fit_patches(trainer: Trainer, batches: TrainingBatches, settings: PatchSettings) -> None:
    network, device, config = trainer.network, trainer.device, trainer.config
    steps = range(settings.steps_ahead(trainer.total_views))
    wide = replace(batches, images_per_step=settings.images_per_step)

    def losses() -> Iterator[Tensor]:
        # Without workers, since such batches would fill a container's shared memory.
        for step, batch in enumerate(prefetch(wide, steps, device, workers=0)):
            batch = batch.to(device)
            patches = network.classify_cells(network.maps_of(batch, trainer.dtype)[1])
            yield mean_patch_loss(settings, batch, patches, step / len(steps))

    rate = partial(patch_rate, settings, config.train)
    _descend(trainer, "patch classifier", steps, losses(), rate)


def fit_votes(trainer: Trainer, batches: TrainingBatches, settings: CellVoteSettings) -> None:
    """On cells of many images at once, from a pool."""
    voter, splitting = trainer.network.voter, settings.splitting
    assert voter and splitting
    trainer.seed(0, 0)
    cells, centres, labels, boxes, weights = _cell_pool(trainer, batches)
    steps = range(splitting.steps_ahead(trainer.total_views))

    def losses() -> Iterator[Tensor]:
        for _ in steps:
            rows = torch.randint(len(cells), (CELLS_PER_STEP,)).to(cells.device)
            with autocast(cells.device, trainer.dtype):
                votes = voter.votes_of(cells[rows].to(trainer.dtype), centres[rows])
            foreground = labels[rows] < len(batches.data.classes)
            targets = CellTargets(labels[rows], foreground, weights[rows], boxes[rows])
            yield vote_loss(votes, targets, settings.caution) / CELLS_PER_STEP

    def rate(step: int, progress: float) -> float:
        return splitting.lr * cosine(progress) * warmup(trainer.config.train, step)

    _descend(trainer, "cell votes", steps, losses(), rate)


@torch.no_grad()
def split_boxes(
    trainer: Trainer, batches: TrainingBatches, settings: SplittingSettings
) -> GivenBoxes:
    """The patch maps' rectangles for all training images, split where the votes disagree."""
    network, labeller = trainer.network.eval(), trainer.config.map_labeller
    share, rows = ranks.share(len(batches.data.images)), []
    views = _regions(trainer, batches, share, "splitting regions")
    for (batch, standard, regions), image in zip(views, share, strict=True):
        (votes,) = network.vote(standard, batch, trainer.dtype)
        size = image_size(batches.source.paths[image])
        for place, tag in enumerate(batches.data.images[image].tags):
            whole = regions.boxes[0, place][regions.valid[0, place]]
            parts = split_regions(whole, regions.masks[0][place], votes, settings.margin, labeller)
            boxes = boxes_in_view(parts.numpy(), batch.sizes[0], size, flip=False)
            rows += [(image, tag, *box) for box in boxes.tolist()]
    network.train()
    table = np.vstack(ranks.gathered(np.reshape(rows, (-1, 6))))
    images, tags = (table[:, column].astype(np.int64) for column in (0, 1))
    return GivenBoxes(images, tags, table[:, 2:].astype(np.float32))


def _descend(
    trainer: Trainer,
    title: str,
    steps: range,
    losses: Iterable[Tensor],
    rate: Callable[[int, float], float],
) -> None:
    """Every process takes the same steps. `rate` gets the step, and the share of them done."""
    # One of its own, so that the trainer's state is the same however a run starts.
    optimiser, *_ = make_optimisers(trainer.network, trainer.config.train, trainer.dtype, True)
    for step, loss in enumerate(progress_bar(losses, title, "step", total=len(steps))):
        now = rate(step, step / len(steps))
        set_rates([optimiser], now, now)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    for parameter in trainer.network.parameters():
        if parameter.requires_grad:
            ranks.take_the_firsts(parameter.detach())  # unlike machines round differently


@torch.no_grad()
def _cell_pool(trainer: Trainer, batches: TrainingBatches) -> list[Tensor]:
    """Cells drawn by their weight in the vote loss, with their centres and targets."""
    images = torch.randperm(len(batches.data.images))[:POOL_IMAGES].tolist()
    room = POOL_NUMBERS // (len(images) * trainer.network.body.channels)
    count, rows = min(max(room, 1), CELLS_PER_STEP), []
    for batch, standard, regions in _regions(trainer, batches, images, "drawing cells"):
        (cells,), stride = each_image(standard), trainer.network.body.stride
        own = regions.masks[0], regions.boxes[0], regions.valid[0], batch.tags[0]
        targets = assign_cells(*own, len(batch.classes), stride)
        centres = cell_centres(cells.shape[0], cells.shape[1], stride, cells.device)
        drawn = (targets.weights + 1e-12).multinomial(count, replacement=True)
        columns = cells.flatten(0, 1).half(), centres, targets.labels, targets.boxes
        rows.append([*(column[drawn] for column in columns), targets.weights.sum().expand(count)])
    return [torch.cat(column) for column in zip(*rows, strict=True)]


def _regions(
    trainer: Trainer, batches: TrainingBatches, images: Sequence[int], title: str
) -> Iterator[tuple[Batch, list[Tensor], PseudoBoxes]]:
    """For each image, its batch, its standardised map and the regions of its patch maps."""
    network, config = trainer.network, trainer.config
    loader = prefetch(PlainViews(batches), images, trainer.device, config.data.workers)
    for batch in progress_bar(loader, title, "image"):
        batch = batch.to(trainer.device)
        standard = network.maps_of(batch, trainer.dtype)[1]
        batch = replace(batch, patches=network.classify_cells(standard))
        yield batch, standard, config.map_labeller.regions(batch)
