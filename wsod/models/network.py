"""The whole network: backbone, RoI head and heads and, if asked for, the cell heads."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import groupby, repeat
from typing import Any, Self

import torch
from torch import Tensor, nn

from wsod.config import Config
from wsod.model_settings import (
    ContrastHeadSettings,
    FcHeadSettings,
    GridHeadSettings,
    ModelSettings,
)
from wsod.models.cell_heads import CellVoter, PatchClassifier
from wsod.models.heads import Heads, SvmHeads
from wsod.models.imported_body import ImportedBody
from wsod.models.layers import Standardiser, each_image, joined
from wsod.models.roi_heads import ContrastHead, FcHead, GridHead
from wsod.models.vgg import LAYOUTS, VggBody
from wsod.structures import Batch, CellVotes, Outputs, Patches

AVERAGING_HEADS = (GridHead, ContrastHead)  # which want standardised maps


class Network(nn.Module):
    """Starts from random weights; `wsod.models.pretrained` loads the backbone's."""

    def __init__(self, config: Config, classes: int) -> None:
        super().__init__()
        settings = config.model
        self.body = _make_body(settings)
        channels, stride = self.body.channels, self.body.stride
        self.roi_head = _make_roi_head(settings, channels, stride)
        width = self.roi_head.width
        self.heads: Any = (
            SvmHeads(width, classes) if config.slsvm else Heads(width, classes, config.stages)
        )
        self.patches = PatchClassifier(channels, classes, stride) if config.patches else None
        votes = config.cell_votes
        self.voter = CellVoter(votes, channels, classes, stride) if votes else None
        wants_standard = self.patches or isinstance(self.roi_head, AVERAGING_HEADS)
        self.standardiser = Standardiser(channels) if wants_standard else None

    def place(self, device: torch.device) -> Self:
        return self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, batch: Batch, dtype: torch.dtype = torch.float32) -> Outputs:
        """All before the heads runs in `dtype`. They stay float32, to keep scores apart."""
        features, standard = self.describe(batch, dtype)
        votes, patches = self.vote(standard, batch, dtype), self.classify_cells(standard)
        return replace(self.heads(features, batch), patches=patches, votes=votes)

    def vote(self, standard: list[Tensor], batch: Batch, dtype: torch.dtype) -> list[CellVotes]:
        mirrored = batch.mirrored_maps or repeat(False)
        with autocast(batch.boxes.device, dtype):
            return list(map(self.voter, each_image(standard), mirrored)) if self.voter else []

    def classify_cells(self, standard: list[Tensor]) -> list[Patches]:
        return list(map(self.patches, each_image(standard))) if self.patches else []

    def describe(self, batch: Batch, dtype: torch.dtype) -> tuple[Tensor, list[Tensor]]:
        """The RoI head's row for each real proposal, and the standardised maps if any are used."""
        maps, standard = self.maps_of(batch, dtype)
        with autocast(batch.boxes.device, dtype):
            pooled = standard if isinstance(self.roi_head, AVERAGING_HEADS) else maps
            return self.roi_head(pooled, batch), standard

    def maps_of(self, batch: Batch, dtype: torch.dtype) -> tuple[list[Tensor], list[Tensor]]:
        """The backbone's maps, and the same standardised if any part wants that."""
        with autocast(batch.boxes.device, dtype):
            maps, standardiser = self.feature_maps(batch, dtype), self.standardiser
            return maps, [standardiser(one).to(dtype) for one in maps] if standardiser else []

    def feature_maps(self, batch: Batch, dtype: torch.dtype) -> list[Tensor]:
        """Neighbours of one size, such as a view and its mirror, go through the body as a stack.

        No image is padded, so none's result depends on the rest of its batch.
        """
        if batch.images[0].is_floating_point():  # a frozen backbone has seen them already
            return [cells[None].permute(0, 3, 1, 2).to(dtype) for cells in batch.images]
        groups = groupby(batch.images, key=lambda image: image.shape)
        return self.body([joined([image[None] for image in same]) for _, same in groups], dtype)

    @torch.no_grad()
    def calibrate(self, batches: Iterable[Batch], dtype: torch.dtype) -> None:
        """Measure the backbone's channels on some training batches, before the first step."""
        if self.standardiser is None:
            return
        device, samples = self.standardiser.mean.device, []
        for batch in batches:
            with autocast(device, dtype):
                maps = self.feature_maps(batch.to(device), dtype)
            samples += [cells.flatten(0, 1)[::7].clone() for cells in each_image(maps)]
        self.standardiser.fit(torch.cat(samples))


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    return torch.autocast("cuda" if device.type == "cuda" else "cpu", dtype, dtype.itemsize == 2)


def _make_body(settings: ModelSettings) -> Any:
    """A module with `channels` and `stride`, which maps stacks of pixels to stacks of features."""
    blocks = 0 if settings.frozen_blocks == "all" else settings.frozen_blocks
    body: nn.Module
    if not isinstance(settings.backbone, str):
        body = ImportedBody(settings.backbone, settings.frozen)
    elif settings.backbone in LAYOUTS:
        body = VggBody(LAYOUTS[settings.backbone], settings.normalisation or "torchvision", blocks)
    else:
        from wsod.models.timm_body import TimmBody  # timm takes a second to import

        body = TimmBody(settings.backbone, blocks)
    return body.requires_grad_(False) if settings.frozen else body


def _make_roi_head(settings: ModelSettings, channels: int, stride: int) -> Any:
    head = settings.roi_head
    if isinstance(head, FcHeadSettings):
        return FcHead(head, channels, stride)
    if isinstance(head, GridHeadSettings):
        return GridHead(head, channels, stride)
    if isinstance(head, ContrastHeadSettings):
        return ContrastHead(head, channels, stride)
    with torch.device("cpu"):  # it may have buffers that no checkpoint holds
        return head.module(channels, stride)
