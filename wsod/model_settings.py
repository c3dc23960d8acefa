"""The settings of the backbone and the RoI heads."""

from collections.abc import Callable
from itertools import pairwise
from typing import Annotated, Any, Literal

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Tag,
    ValidationError,
    WrapValidator,
    field_validator,
)

from wsod.plugins import IMPORTED, Imported, by_method
from wsod.settings import Dropout, Fraction, Settings


def _blocks(value: Any, validate: Callable[[Any], Any]) -> Any:
    try:
        return validate(value)
    except ValidationError:
        raise ValueError("give a number from 0, or all") from None


class DropBlockSettings(Settings):
    """Drops square blocks of each proposal's pooled bins in training, so no part can decide."""

    share: Dropout = 0.3  # roughly, of the bins
    size: PositiveInt = 3  # odd

    @field_validator("size")
    @classmethod
    def _odd(cls, size: int) -> int:
        if size % 2 == 0:
            raise ValueError("give an odd number")
        return size


class FcHeadSettings(Settings):
    method: Literal["fc"] = "fc"
    size: PositiveInt = 7
    width: PositiveInt = 4096
    dropout: Dropout = 0.0  # after fc6 and fc7
    drop_block: DropBlockSettings | None = None


class GridHeadSettings(Settings):
    method: Literal["grid"] = "grid"
    lines: tuple[float, ...] = (-0.25, 0, 0.25, 0.75, 1, 1.25)  # as shares of the box's sides
    grid_channels: PositiveInt = 32
    box_channels: PositiveInt = 96
    width: PositiveInt = 256
    dropout: Dropout = 0.2  # of the backbone's channels
    shrink_to: Annotated[float, Field(gt=0, le=1)] = 1.0  # the least scale of a training map
    drop_block: DropBlockSettings | None = None

    @field_validator("lines")
    @classmethod
    def _rising(cls, lines: tuple[float, ...]) -> tuple[float, ...]:
        if len(lines) < 2 or any(after - before < 0.01 for before, after in pairwise(lines)):
            raise ValueError("give two or more lines, each at least 0.01 above the one before")
        return lines


class ContrastHeadSettings(Settings):
    method: Literal["contrast"] = "contrast"
    ring: PositiveFloat = 0.5  # its width, as a share of the box's side
    ring_weight: Fraction = 0.9
    half_area: NonNegativeFloat = 10  # cells; a box of this area has its features halved


class ModelSettings(Settings):
    backbone: str | Imported = "vgg16"  # or vgg_tiny, or one of timm's ViTs and ResNets
    weights: str | None = "pretrained"  # or a file; null: random
    normalisation: Literal["torchvision", "caffe"] | None = None  # the pixels a VGG file expects
    frozen_blocks: Annotated[NonNegativeInt | Literal["all"], WrapValidator(_blocks)] = 2
    roi_head: Annotated[
        Annotated[FcHeadSettings, Tag("fc")]
        | Annotated[GridHeadSettings, Tag("grid")]
        | Annotated[ContrastHeadSettings, Tag("contrast")]
        | Annotated[Imported, Tag(IMPORTED)],
        by_method("fc, grid, contrast"),
    ] = FcHeadSettings()
    offset_scales: tuple[PositiveFloat, PositiveFloat] = (10.0, 5.0)  # of shifts, of log sizes

    @property
    def frozen(self) -> bool:
        return self.frozen_blocks == "all"

    @property
    def backbone_name(self) -> str:
        return self.backbone if isinstance(self.backbone, str) else self.backbone.method

    @property
    def import_paths(self) -> list[str]:
        """The users' code that building the network runs."""
        return [
            part.method for part in (self.backbone, self.roi_head) if isinstance(part, Imported)
        ]
