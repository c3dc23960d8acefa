"""What the cell heads learn apart from the schedule, on a frozen backbone.

Alone they are cheap, so each step can see many images. That keeps the seed from deciding a rare
class's first boxes.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from wsod.data.batches import PlainViews, TrainingBatches, prefetch
from wsod.data.dataset import GivenBoxes
from wsod.data.views import boxes_in_view
from wsod.engine import ranks
from wsod.engine.objective import mean_patch_loss, vote_targets
from wsod.engine.optimiser import cosine, make_optimisers, patch_rate, set_rates, warmup
from wsod.engine.passes import results_of
from wsod.engine.trainer import Trainer
from wsod.labelling.splitting import split_regions
from wsod.losses import vote_loss
from wsod.method_settings import PatchSettings, SplittingSettings
from wsod.models.layers import ChannelDropout, each_image
from wsod.models.network import autocast
from wsod.ops.boxes import cell_centres
from wsod.progress import progress_bar
from wsod.structures import Batch, CellTargets, PseudoBoxes

POOL_IMAGES = 5120  # at most; the votes learn from cells of these
POOL_NUMBERS = POOL_IMAGES * 64 * 384  # at most: 250 MB, or 64 cells of each with DINOv2-small
CELLS_PER_STEP = 768
DROPOUT_GROUPS = 16  # of a step's cells; each loses other channels, as an image would

# By training image, for those of the pools so far. The patch classifier is fixed, so they hold.
type KnownRegions = dict[int, PseudoBoxes]


def fit_patches(trainer: Trainer, batches: TrainingBatches, settings: PatchSettings) -> None:
    network, device, config = trainer.network, trainer.device, trainer.config
    assert network.patches
    steps = range(settings.steps_ahead(trainer.total_views))
    wide = replace(batches, images_per_step=settings.images_per_step)

    def losses() -> Iterator[Tensor]:
        # Without workers, since such batches would fill a container's shared memory.
        for step, batch in enumerate(prefetch(wide, steps, device, workers=0)):
            batch = batch.to(device)
            patches = network.classify_cells(network.maps_of(batch, trainer.dtype)[1])
            yield mean_patch_loss(settings, batch, patches, step / len(steps))

    rate = partial(patch_rate, settings, config.train)
    _descend(trainer, network.patches, "patch classifier", steps, losses(), rate)


def fit_votes(trainer: Trainer, batches: TrainingBatches, step: int, known: KnownRegions) -> None:
    """On cells of many images at once, from a pool. `step` is the schedule's next one."""
    voter, settings = trainer.network.voter, trainer.config.cell_votes
    assert voter and settings and settings.splitting
    splitting = settings.splitting
    trainer.seed(step, 0)
    cells, centres, labels, boxes, weights = _cell_pool(trainer, batches, known)
    steps = range(splitting.steps_ahead(trainer.total_views))
    dropout = ChannelDropout(splitting.dropout)

    def losses() -> Iterator[Tensor]:
        for _ in steps:
            rows = torch.randint(len(cells), (CELLS_PER_STEP,)).to(cells.device)
            with autocast(cells.device, trainer.dtype):
                groups = cells[rows].to(trainer.dtype).chunk(DROPOUT_GROUPS)
                votes = voter.votes_of(torch.cat([dropout(own) for own in groups]), centres[rows])
            foreground = labels[rows] < len(batches.data.classes)
            targets = CellTargets(labels[rows], foreground, weights[rows], boxes[rows])
            yield vote_loss(votes, targets, settings.caution) / CELLS_PER_STEP

    def rate(step: int, progress: float) -> float:
        return splitting.lr * cosine(progress) * warmup(trainer.config.train, step)

    _descend(trainer, voter, "cell votes", steps, losses(), rate)


def split_boxes(
    trainer: Trainer, batches: TrainingBatches, settings: SplittingSettings, known: KnownRegions
) -> GivenBoxes:
    """The patch maps' rectangles for all training images, joined and split by the votes."""
    network, config = trainer.network.eval(), trainer.config

    @torch.no_grad()
    def rows_of(image: int, view: Batch) -> list[tuple[float, ...]]:
        batch, standard, regions = _with_regions(trainer, view, known.get(image))
        (votes,) = network.vote(standard, batch, trainer.dtype)
        size, rows = batches.source.size(image), []
        for place, tag in enumerate(batches.data.images[image].tags):
            whole, mask = regions.boxes[0, place][regions.valid[0, place]], regions.masks[0][place]
            parts = split_regions(whole, mask, votes, settings.margin, config.map_labeller)
            boxes = boxes_in_view(parts.numpy(), batch.sizes[0], size, flip=False)
            rows += [(image, tag, *box) for box in boxes.tolist()]
        return rows

    share = ranks.share(len(batches.data.images))
    results = results_of(rows_of, PlainViews(batches), share, config, "splitting regions")
    own = np.reshape([row for rows in results for row in rows], (-1, 6))
    network.train()
    table = np.vstack(ranks.gathered(own))
    images, tags = (table[:, column].astype(np.int64) for column in (0, 1))
    return GivenBoxes(images, tags, table[:, 2:].astype(np.float32))


def _descend(
    trainer: Trainer,
    head: nn.Module,
    title: str,
    steps: range,
    losses: Iterable[Tensor],
    rate: Callable[[int, float], float],
) -> None:
    """Every process takes the same steps. `rate` gets the step, and the share of them done."""
    head.requires_grad_()
    # One of its own, so that the trainer's state is the same however a run starts.
    optimiser, *_ = make_optimisers(trainer.network, trainer.config.train, trainer.dtype, True)
    for step, loss in enumerate(progress_bar(losses, title, "step", total=len(steps))):
        now = rate(step, step / len(steps))
        set_rates([optimiser], now, now)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    for parameter in head.requires_grad_(False).parameters():
        ranks.take_the_firsts(parameter)  # unlike machines round differently


def _cell_pool(trainer: Trainer, batches: TrainingBatches, known: KnownRegions) -> list[Tensor]:
    """Cells drawn by their weight in the vote loss, with their centres and targets."""
    body, total = trainer.network.body, len(batches.data.images)
    images, seed = torch.randperm(total)[:POOL_IMAGES].tolist(), torch.initial_seed()
    count = min(max(POOL_NUMBERS // (len(images) * body.channels), 1), CELLS_PER_STEP)

    @torch.no_grad()
    def draw(image: int, view: Batch) -> tuple[list[Tensor], PseudoBoxes | None]:
        batch, standard, regions = _with_regions(trainer, view, known.get(image))
        (cells,), (targets,) = each_image(standard), vote_targets(batch, regions, body.stride)
        centres = cell_centres(cells.shape[0], cells.shape[1], body.stride, cells.device)
        random = torch.Generator(cells.device).manual_seed(seed + image)
        drawn = (targets.weights + 1e-12).multinomial(count, replacement=True, generator=random)
        columns = cells.flatten(0, 1).half(), centres, targets.labels, targets.boxes
        own = [*(column[drawn] for column in columns), targets.weights.sum().expand(count)]
        return own, None if image in known else regions

    pool: list[Tensor] = []
    results = results_of(draw, PlainViews(batches), images, trainer.config, "drawing cells")
    for place, (columns, new_regions) in enumerate(results):
        if new_regions:
            known[images[place]] = new_regions
        pool = pool or [own.new_empty((len(images), *own.shape)) for own in columns]
        for whole, own in zip(pool, columns, strict=True):
            whole[place] = own
    return [whole.flatten(0, 1) for whole in pool]


def _with_regions(
    trainer: Trainer, view: Batch, known: PseudoBoxes | None
) -> tuple[Batch, list[Tensor], PseudoBoxes]:
    """One image on the device, its standardised map, and the regions of its patch maps."""
    batch = view.to(trainer.device)
    standard = trainer.network.maps_of(batch, trainer.dtype)[1]
    if known:
        return batch, standard, known
    batch = replace(batch, patches=trainer.network.classify_cells(standard))
    return batch, standard, trainer.config.map_labeller.regions(batch)
