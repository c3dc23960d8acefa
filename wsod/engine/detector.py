"""A trained network at work: scores and offsets averaged over views, then NMS."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from wsod.config import Config
from wsod.config_files import differences, make_config
from wsod.data.batches import ImageViews, image_views
from wsod.data.images import Picture
from wsod.engine.checkpoint import Checkpoint
from wsod.engine.device import pick_device, pick_dtype
from wsod.engine.features import FrozenBackbone
from wsod.engine.scoring import combine_heads
from wsod.errors import UserError
from wsod.models import Network
from wsod.models.layers import cast_products
from wsod.ops import decode_offsets
from wsod.ops.nms import best_detections, insideness, merged_boxes
from wsod.settings import PLACES
from wsod.structures import Batch

# The settings that may differ from those of training.
FREE_AT_TEST = (
    *(*PLACES, "precision", "data.year", "data.extra_years", "data.*_split"),
    *("proposals.*", "views.*", "stages.*.score_weight", "*.score_power", "test.*"),
)


class Prediction(NamedTuple):
    """The detections in one image, best first."""

    boxes: np.ndarray  # float32 [N, 4], in the image's own pixels
    labels: np.ndarray  # int64 [N], indices into `Detector.classes`
    scores: np.ndarray  # float32 [N]


class Detector:
    def __init__(
        self,
        network: Network,
        config: Config,
        classes: tuple[str, ...],
        step: int = 0,
        seen: frozenset[int] = frozenset(),
    ) -> None:
        """Takes the network over, in the config's precision. The rest is as in `Checkpoint`."""
        self.config, self.classes, self.step, self.seen = config, classes, step, seen
        self.device = pick_device(config)
        self.dtype = pick_dtype(config, self.device)
        self.network = network.place(self.device).eval()
        cast_products(network.roi_head, self.dtype)
        if not config.model.frozen:  # a frozen one's exact weights name its cache
            cast_products(network.body, self.dtype)

    @classmethod
    def load(
        cls, run: str | Path, overrides: Sequence[str] = (), trust: Sequence[str] = ()
    ) -> Self:
        """`run` is a run's folder or a checkpoint; `overrides` are like "test.flip=false".

        A backbone or RoI head that it names by import path is imported only if `trust` has it.
        """
        checkpoint = Checkpoint.open(run)
        here = {"output_dir": checkpoint.path.parent, "device": "auto", "precision": "auto"}
        config = make_config(checkpoint.config | here, overrides)
        if changes := differences(make_config(checkpoint.config), config, FREE_AT_TEST):
            raise UserError(
                "\n".join(["training has fixed these settings:", *changes])
                + f"\nWhat can still change: {', '.join(FREE_AT_TEST)}"
            )
        if untrusted := [path for path in config.model.import_paths if path not in trust]:
            options = " ".join(f"--trust {path}" for path in untrusted)
            raise UserError(
                f"{checkpoint.path} needs code from outside wsod. If you trust it, add "
                f"{options} (in Python, trust={untrusted})"
            )
        network = checkpoint.network(config)
        return cls(network, config, checkpoint.classes, checkpoint.step, checkpoint.seen)

    def predict(self, image: np.ndarray | str | Path) -> Prediction:
        """`image` is a file, or RGB uint8 [H, W, 3]."""
        given = Path(image) if isinstance(image, str | Path) else np.asarray(image)
        proposals, scales = self.config.proposals.propose(given), self.config.test.scales
        frozen = self.config.model.frozen
        seen = self._frozen(given, scales) if frozen else Picture.of(given, max(scales))
        return self.select(*self.score(image_views(seen, proposals, self.config)))

    @cached_property
    def _frozen(self) -> FrozenBackbone:
        return FrozenBackbone(self.network.body, self.config)

    @torch.inference_mode()
    def score(self, views: ImageViews) -> tuple[Tensor, Tensor]:
        """Each proposal's moved box [R, 4] and class scores [R, C], averaged over the views."""
        merged_into = iter(views.merged_into.to(self.device, non_blocking=True))
        proposals = views.proposals.to(self.device, non_blocking=True)
        per_view = [
            view[next(merged_into)]
            for batch in views.batches
            for view in self._views(batch.to(self.device))
        ]
        rows = torch.stack(per_view)  # [V, R, 4 + C]
        if self.config.test.flip:
            rows[1::2, :, 0].neg_()  # a mirror's shift to the right is one to the left
        mean = rows.mean(dim=0)
        if not mean.isfinite().all():
            raise UserError("the network's outputs are not finite: it has diverged or overflowed")
        boxes = decode_offsets(proposals, mean[:, :4], self.config.model.offset_scales)
        boxes[:, 0::2].clamp_(0, views.size[1])
        boxes[:, 1::2].clamp_(0, views.size[0])
        return boxes, mean[:, 4:]

    def select(self, boxes: Tensor, scores: Tensor) -> Prediction:
        test = self.config.test
        rows, labels = best_detections(
            boxes, scores, test.min_score, test.nms_iou, test.max_detections
        )
        found, found_scores = boxes[rows], scores[rows, labels]
        if test.merge_iou is not None:
            found = merged_boxes(found, boxes, scores.T[labels], test.merge_iou)
        if test.part_discount:
            found_scores = found_scores * (1 - test.part_discount * insideness(found, labels) ** 2)
        order = found_scores.argsort(descending=True, stable=True)
        chosen = found[order], labels[order], found_scores[order]
        return Prediction(*(values.cpu().numpy() for values in chosen))

    def _views(self, batch: Batch) -> Tensor:
        return combine_heads(self.config, batch, self.network(batch, self.dtype))
