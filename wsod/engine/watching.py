"""A look at the pseudo-boxes between steps, for TensorBoard. Nothing flows back into training."""

from typing import NamedTuple, Self

import numpy as np
import torch
from PIL import Image
from torch.utils.tensorboard import SummaryWriter

from wsod.data.batches import PlainViews, TrainingBatches
from wsod.data.dataset import TaggedSet, TrueBoxes
from wsod.data.images import read_picture
from wsod.data.split import Split
from wsod.data.views import boxes_in_view, resized
from wsod.engine.objective import Supervision, label_stages
from wsod.engine.trainer import Trainer
from wsod.evaluation import Detections, corloc
from wsod.labelling import PatchMaps, Voting
from wsod.ops import likelihood_map
from wsod.report.drawing import contact_sheet, draw_detections, with_heat

DRAWN_IMAGES = 8
DRAWN_SIDE = 256
STEPS_PER_IMAGE = 8  # a short run watches fewer images, so that watching stays a small part of it


class Watched(NamedTuple):
    """Some tagged training images, and their true boxes if they have any."""

    indices: list[int]
    truth: TrueBoxes

    @classmethod
    def among(cls, split: Split, data: TaggedSet, count: int) -> Self:
        tagged = [index for index, image in enumerate(data.images) if image.tags]
        indices = np.random.default_rng(0).permutation(tagged)[:count].tolist()
        watched = split.subset("watched", (data.images[index].id for index in indices))
        return cls(indices, watched.sift_boxes(data.classes)[0])


class Watcher:
    """Labels the same few training images each time, unflipped and without dropout."""

    def __init__(
        self, trainer: Trainer, batches: TrainingBatches, watched: Watched, steps: int
    ) -> None:
        self.trainer, self.config, self.batches = trainer, trainer.config, batches
        self.indices = watched.indices[: max(steps // STEPS_PER_IMAGE, 2)]
        self.truth = watched.truth[watched.truth.image < len(self.indices)]

    def __call__(self, writer: SummaryWriter, step: int) -> None:
        found: dict[str, list[Detections]] = {}
        drawings: dict[str, list[Image.Image]] = {}
        for place, index in enumerate(self.indices):
            for name, labels in self._label(index).items():
                heads = self.config.stages[name].heads
                for head in range(heads):
                    title = f"{name}_{head + 1}" if heads > 1 else name
                    found.setdefault(title, []).append(self._boxes(labels, head, place))
                if place < DRAWN_IMAGES:
                    drawings.setdefault(name, []).append(self._draw(name, labels, index))

        for title, parts in found.items() if len(self.truth.box) else ():
            shares = corloc(
                Detections.concatenate(parts), self.truth, len(self.batches.data.classes)
            )
            writer.add_scalar(f"pseudo_box_corloc/{title}", 100 * np.nanmean(shares), step)
        for name, pictures in drawings.items():
            sheet = np.asarray(contact_sheet(pictures, columns=4))
            writer.add_image(f"pseudo_boxes/{name}", sheet, step, dataformats="HWC")

    @torch.no_grad()
    def _label(self, index: int) -> dict[str, Supervision]:
        trainer = self.trainer
        batch = PlainViews(self.batches)[index].to(trainer.device)
        labels = label_stages(self.config, batch, trainer.network.eval()(batch, trainer.dtype))
        trainer.network.train()
        return labels

    def _boxes(self, labels: Supervision, head: int, place: int) -> Detections:
        """One head's pseudo-boxes, in the image's own pixels."""
        size = self.batches.source.size(self.indices[place])
        boxes, tags, scores = _pseudo_boxes(labels, head, size)
        return Detections(np.full(len(tags), place), tags, scores, boxes)

    def _draw(self, name: str, labels: Supervision, index: int) -> Image.Image:
        """The last head's pseudo-boxes over the highest of its tags' maps."""
        batch, labeller = labels.batch, self.config.stages[name].labeller
        if isinstance(labeller, PatchMaps):
            maps = labeller.maps(batch.patches[-1], batch.tags[-1])
        else:
            least = labeller.min_score if isinstance(labeller, Voting) else 0
            votes = labels.teacher_scores[-1]
            maps = likelihood_map(
                labels.teacher_boxes[-1], votes * (votes > least), batch.sizes[-1]
            )
        heat = (maps / maps.amax(dim=(1, 2), keepdim=True).clamp(min=1e-30)).amax(dim=0)

        pixels, shape = read_picture(self.batches.source.paths[index], DRAWN_SIDE)
        height, width = (max(side * DRAWN_SIDE // max(shape), 1) for side in shape)
        heated = with_heat(
            resized(pixels, (height, width)), heat.float().nan_to_num().cpu().numpy()
        )
        return draw_detections(heated, *_pseudo_boxes(labels, -1, (height, width)), batch.classes)


def _pseudo_boxes(
    labels: Supervision, head: int, size: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Boxes in an image of `size`, with their classes and scores."""
    pseudo = labels.pseudo
    valid = pseudo.valid[head] & pseudo.boxes[head].isfinite().all(dim=2)
    classes = labels.batch.tags[head, :, None].expand_as(valid)
    boxes, tags, scores = (
        values[valid].cpu().numpy() for values in (pseudo.boxes[head], classes, pseudo.scores[head])
    )
    return boxes_in_view(boxes, labels.batch.sizes[head], size, flip=False), tags, scores
