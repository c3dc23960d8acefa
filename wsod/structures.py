"""The small records that cross folders.

Shapes: B images, R proposals, C classes, K tags, M pseudo-boxes, N heads, H by W pixels.
Images differ in R, K and M, so those are padded and come with a mask.

Boxes are float32 x1, y1, x2, y2, 0-based, with the far edge exclusive.
Classes are numbered from 0. Where scores have a background column, it is the last: number C.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Patches:
    """The h by w cells of one view's feature map, as the patch classifier sees them."""

    features: Tensor  # [h, w, channels], standardised
    log_probs: Tensor  # [h, w, C + 1]
    stride: int  # a cell's side in pixels


@dataclass(frozen=True)
class CellVotes:
    """What each of a view's cells, in reading order, says about the object that it is part of."""

    boxes: Tensor  # [cells, 4], in the view's pixels
    log_probs: Tensor  # [cells, C + 1]
    stride: int


@dataclass(frozen=True)
class Batch:
    """Views of images with their proposals and tags. It has no true boxes."""

    images: list[Tensor]  # B of uint8 RGB [H, W, 3], or of a frozen backbone's float16 cells
    sizes: list[tuple[int, int]]  # each view's H and W
    boxes: Tensor  # [B, R, 4], in each view's pixels
    valid: Tensor  # bool [B, R]
    counts: list[int]  # each view's number of proposals, kept on the host
    tags: Tensor  # int64 [B, K], rising; K is at least 1
    tag_valid: Tensor  # bool [B, K]
    classes: tuple[str, ...]
    ids: list[str]
    patches: list[Patches] = field(default_factory=list)  # added for the labellers: B or none
    given: Tensor | None = None  # [B, K, M, 4], a detector's boxes for each tag; padded with zeros
    mirrored_maps: list[bool] = field(default_factory=list)  # which are mirrored cells: B or none

    @classmethod
    def of(
        cls, boxes: Tensor, tags: Sequence[int], size: tuple[int, int], classes: Sequence[str]
    ) -> Self:
        """One image's boxes [R, 4] and tags, without pixels: enough for labellers and losses."""
        padded = torch.tensor([sorted(tags) or [0]], device=boxes.device)
        return cls(
            images=[],
            sizes=[size],
            boxes=boxes[None],
            valid=boxes.new_ones((1, len(boxes)), dtype=torch.bool),
            counts=[len(boxes)],
            tags=padded,
            tag_valid=torch.full_like(padded, len(tags) > 0, dtype=torch.bool),
            classes=tuple(classes),
            ids=[""],
        )

    def to(self, device: torch.device) -> Self:
        return self._moved(lambda tensor: tensor.to(device, non_blocking=True))

    def pin_memory(self) -> Self:
        return self._moved(Tensor.pin_memory)

    def repeat(self, times: int) -> Self:
        """The batch `times` over, so that one call can label for several heads."""
        if times == 1:
            return self
        lists: dict[str, Any] = {
            name: each * times for name, each in vars(self).items() if isinstance(each, list)
        }
        return replace(self._with_stacked(lambda tensor: torch.cat([tensor] * times)), **lists)

    def part(self, images: slice) -> Self:
        """Some of the images."""
        lists: dict[str, Any] = {
            name: getattr(self, name)[images]
            for name in ("images", "sizes", "counts", "ids", "patches", "mirrored_maps")
        }
        part, most = self._with_stacked(lambda tensor: tensor[images]), max(lists["counts"])
        boxes, valid = (padded[:, :most].contiguous() for padded in (part.boxes, part.valid))
        return replace(part, boxes=boxes, valid=valid, **lists)

    def _moved(self, move: Callable[[Tensor], Tensor]) -> Self:
        return replace(self._with_stacked(move), images=[move(image) for image in self.images])

    def _with_stacked(self, change: Callable[[Tensor], Tensor]) -> Self:
        return replace(
            self,
            boxes=change(self.boxes),
            valid=change(self.valid),
            tags=change(self.tags),
            tag_valid=change(self.tag_valid),
            given=None if self.given is None else change(self.given),
        )


@dataclass(frozen=True)
class StageOutputs:
    log_probs: Tensor | None  # [N, B, R, C + 1]; None if the heads do not classify
    offsets: Tensor | None  # [N, B, R, 4], as `ops.decode_offsets` takes them; None likewise


@dataclass(frozen=True)
class Outputs:
    """What the network says about a batch, in float32."""

    wsddn: Tensor  # [B, R, C]; zero at padding; the sum over R is the image's score
    stages: dict[str, StageOutputs]
    patches: list[Patches] = field(default_factory=list)  # B, if there is a patch classifier
    votes: list[CellVotes] = field(default_factory=list)  # B, if the cells vote


@dataclass(frozen=True)
class PseudoBoxes:
    """Where a labeller believes that each tag's objects are."""

    boxes: Tensor  # [B, K, M, 4]
    scores: Tensor  # [B, K, M], which become loss weights
    valid: Tensor  # bool [B, K, M]
    masks: list[Tensor] = field(default_factory=list)  # B of bool [K, h, w], if cells were cut out


@dataclass(frozen=True)
class Targets:
    """What one head should say about each proposal."""

    labels: Tensor  # int64 [B, R], a class or the background
    foreground: Tensor  # bool [B, R]
    weights: Tensor  # [B, R]; zero at padding
    boxes: Tensor  # [B, R, 4], a foreground proposal's pseudo-box; for background, the proposal
    nearest: Tensor  # int64 [B, R], the place of the pseudo-box that a proposal overlaps most
    places: int  # K * M


@dataclass(frozen=True)
class CellTargets:
    """How each of a view's cells should vote."""

    labels: Tensor  # int64 [cells]
    foreground: Tensor  # bool [cells]
    weights: Tensor  # [cells]
    boxes: Tensor  # [cells, 4]; meaningless for background
