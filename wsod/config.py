"""Every setting of a run. The labellers' own are in `wsod.labelling`."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from wsod.labelling import ClusterCentres, TopBox, Voting
from wsod.proposals.store import ProposalSettings
from wsod.settings import AbsolutePath, Fraction, Settings

Scales = Annotated[tuple[Annotated[int, Field(ge=32, le=4096)], ...], Field(min_length=1)]
FIVE_SCALES = (480, 576, 688, 864, 1200)
PRETRAINED_VGG16 = "timm/vgg16.tv_in1k"


class DataSettings(Settings):
    root: AbsolutePath = Field(default=Path("data/VOCdevkit"), validate_default=True)
    year: int | None = None  # picks VOC2007 or VOC2012 in a VOCdevkit
    train_split: str = "trainval"
    test_split: str = "test"
    classes: tuple[str, ...] | None = None  # null: all that the training split has
    workers: NonNegativeInt | None = None  # loader processes; null: none on a CPU, up to 8 on CUDA


class ViewSettings(Settings):
    scale_side: Literal["long", "short"] = "long"  # the side that a scale measures
    max_side: PositiveInt = 2000  # no view is longer than this
    size_step: PositiveInt = 16  # sides are stretched to a multiple, so that few shapes occur
    merge_cell: NonNegativeInt = 8  # proposals on the same cells of this size are one; 0: off


class ModelSettings(Settings):
    backbone: Literal["vgg16", "vgg_tiny"] = "vgg16"
    weights: str | None = PRETRAINED_VGG16  # a Hugging Face name or a file; null: random
    normalisation: Literal["torchvision", "caffe"] | None = None  # the pixels a file expects
    frozen_blocks: Annotated[int, Field(ge=0, le=5)] = 2
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    offset_scales: tuple[PositiveFloat, PositiveFloat] = (10.0, 5.0)  # of shifts, of log sizes


class Ramp(Settings):
    """A loss weight that rises from 0 to `height`; `start` and `end` are shares of the schedule."""

    shape: Literal["linear", "quadratic", "cosine", "step"] = "linear"
    start: Fraction = 0.0
    end: Fraction = 0.0
    height: NonNegativeFloat = 1.0

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.end < self.start:
            raise ValueError(f"the ramp's end ({self.end}) is before its start ({self.start})")
        return self

    def weight(self, progress: float) -> float:
        if progress >= self.end:
            return self.height
        if progress <= self.start:
            return 0.0
        along = (progress - self.start) / (self.end - self.start)
        cosine = (1 - math.cos(math.pi * along)) / 2
        shapes = {"linear": along, "quadratic": along**2, "cosine": cosine, "step": 0.0}
        return self.height * shapes[self.shape]


class Stage(Settings):
    """A chain of heads. The first learns from the stage before, the others from the head before."""

    labeller: Annotated[TopBox | ClusterCentres | Voting, Field(discriminator="method")]
    heads: PositiveInt = 1
    loss: Literal["proposal", "cluster"] | None = "proposal"  # null: the heads do not classify
    regress: bool = False  # whether the heads predict box offsets
    foreground_iou: Annotated[float, Field(gt=0, le=1)] = 0.5
    ignore_iou: Fraction = 0.1  # a proposal that overlaps no pseudo-box this much has weight 0
    negative_weight: NonNegativeFloat = 1.0  # of an untagged image's proposals, all background
    background_bias: float = 5.0  # so that a fresh head's guesses carry no weight as labels
    first_head_weight: NonNegativeFloat = 1.0
    ramp: Ramp = Ramp()
    score_weight: NonNegativeFloat = 1.0  # of each head in the mean that gives detection scores

    @model_validator(mode="after")
    def _has_something_to_learn(self) -> Self:
        if self.loss is None and (self.heads > 1 or not self.regress):
            raise ValueError("a stage without a loss needs regress: true and heads: 1")
        return self


class TrainSettings(Settings):
    epochs: PositiveFloat = 18  # an epoch shows each image once and, with `flip`, its mirror once
    max_steps: PositiveInt | None = None  # stop here; the schedule stays that of `epochs`
    images_per_update: PositiveInt = 2
    scales: Scales = FIVE_SCALES
    flip: bool = True
    max_proposals: PositiveInt = 4096
    optimiser: Literal["sgd", "adamw"] = "sgd"
    lr: PositiveFloat = 5e-4  # on the mean loss of an update's images
    momentum: Annotated[float, Field(gt=0, lt=1)] = 0.9
    weight_decay: NonNegativeFloat = 5e-4  # biases have none
    lr_factors: dict[str, PositiveFloat] = Field(default={})  # by part of the network: body, fc6...
    bias_lr_factor: PositiveFloat = 2.0
    warmup_steps: NonNegativeInt = 500
    warmup_from: Fraction = 1 / 3
    lr_drop_epochs: tuple[PositiveFloat, ...] = (9, 12, 15)
    lr_drop_factor: Fraction = 0.1
    checkpoint_every: PositiveInt = 5000
    log_every: PositiveInt = 20


class TestSettings(Settings):
    scales: Scales = FIVE_SCALES
    flip: bool = True
    min_score: Fraction = 1e-5
    nms_iou: Fraction = 0.3
    max_detections: PositiveInt = 100
    corloc: bool = True  # also go through the training split, for CorLoc


class Config(Settings):
    output_dir: AbsolutePath = Field(default=Path("run"), validate_default=True)
    cache_dir: AbsolutePath | None = None  # null: wsod in the user's cache folder
    seed: NonNegativeInt = 0
    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    data: DataSettings = Field(default_factory=DataSettings)
    proposals: ProposalSettings = ProposalSettings()
    views: ViewSettings = ViewSettings()
    model: ModelSettings = ModelSettings()
    stages: dict[str, Stage] = Field(default={})  # after WSDDN, in order; null drops one
    train: TrainSettings = TrainSettings()
    test: TestSettings = TestSettings()

    @field_validator("stages", mode="before")
    @classmethod
    def _without_null_stages(cls, stages: Any) -> Any:
        if isinstance(stages, dict):
            return {name: stage for name, stage in stages.items() if stage is not None}
        return stages
