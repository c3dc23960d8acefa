"""Every setting of a run. The labellers' own are in `wsod.labelling`."""

import math
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, Self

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
    model_validator,
)

from wsod.labelling import ClusterCentres, Given, Mist, PatchMaps, Peaks, TopBox, Voting
from wsod.plugins import IMPORTED, Imported, ImportedLabeller, by_method
from wsod.proposals.store import ProposalSettings
from wsod.settings import AbsolutePath, Fraction, Settings

Scales = Annotated[tuple[Annotated[int, Field(ge=32, le=4096)], ...], Field(min_length=1)]
FIVE_SCALES = (480, 576, 688, 864, 1200)
Dropout = Annotated[float, Field(ge=0, lt=1)]


def _blocks(value: Any, validate: Callable[[Any], Any]) -> Any:
    try:
        return validate(value)
    except ValidationError:
        raise ValueError("give a number from 0, or all") from None


class DataSettings(Settings):
    root: AbsolutePath = Field(default=Path("data/VOCdevkit"), validate_default=True)
    images: AbsolutePath | None = None  # where a CSV's or a COCO file's names start from
    test_root: AbsolutePath | None = None  # other data to test on, such as COCO's val JSON
    test_images: AbsolutePath | None = None  # as `images`, for that
    holdout: Annotated[float, Field(ge=0, lt=1)] = 0.1  # kept for testing, of data without lists
    year: int | None = None  # picks VOC2007 or VOC2012 in a VOCdevkit
    extra_years: tuple[int, ...] = ()  # their training splits are trained on as well
    train_split: str = "trainval"
    test_split: str = "test"
    classes: tuple[str, ...] | None = None  # null: all that the training split has
    workers: NonNegativeInt | None = None  # loader processes; null: none on a CPU, up to 8 on CUDA

    @property
    def held_out_share(self) -> float:
        return 0 if self.test_root else self.holdout


class ViewSettings(Settings):
    scale_side: Literal["long", "short"] = "long"  # the side that a scale measures
    max_side: PositiveInt = 2000  # no view is longer than this
    size_step: PositiveInt = 16  # sides are stretched to a multiple, so that few shapes occur
    merge_cell: NonNegativeInt = 8  # proposals on the same cells of this size are one; 0: off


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


class PatchSettings(Settings):
    """A classifier of the feature map's cells, trained from the tags."""

    top_share: Annotated[float, Field(gt=0, le=1)] = 0.02  # of the cells, which score for the image
    steps: PositiveInt = 1500  # then it is fixed: trained for longer, it narrows to faces
    ahead: bool = False  # on a frozen backbone, take those steps alone, before the schedule
    lr: PositiveFloat = 2e-3  # falls linearly to zero over those steps
    border_weight: NonNegativeFloat = 1.0  # of the belief that the image's rim is background
    score_power: NonNegativeFloat = 0.5  # detections are multiplied by the image's score to this

    def steps_of(self, total_steps: int) -> int:
        """Fewer in a short run, whose end is left to the other heads."""
        return min(self.steps, math.ceil(0.6 * total_steps))

    def share_at(self, progress: float) -> float:
        """The top share starts wide: the best cells of an untrained classifier are arbitrary."""
        return self.top_share ** min(0.3 + 9 * progress, 1)


class CellVoteSettings(Settings):
    """A head with which each cell votes for its object's box. Patch maps teach it."""

    width: PositiveInt = 256
    dropout: Dropout = 0.2
    caution: PositiveFloat = 1.0  # above 1, prefers a box too small for its region to one too large
    score_power: NonNegativeFloat = 0.5  # detections are multiplied by their support to this


class RelabelSettings(Settings):
    """Training stops to label its images, and the first stage then learns from those boxes."""

    at: Annotated[tuple[Annotated[float, Field(gt=0, lt=1)], ...], Field(min_length=1)] = (0.4,)
    min_share: Fraction = 0.4  # of the score of the tag's best box

    def steps(self, total_steps: int) -> list[int]:
        """`at` is in shares of the schedule."""
        return sorted({round(share * total_steps) for share in self.at} - {0, total_steps})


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

    labeller: Annotated[
        Annotated[TopBox, Tag("top_box")]
        | Annotated[ClusterCentres, Tag("cluster_centres")]
        | Annotated[Voting, Tag("voting")]
        | Annotated[Mist, Tag("mist")]
        | Annotated[Given, Tag("given")]
        | Annotated[PatchMaps, Tag("patch_maps")]
        | Annotated[Peaks, Tag("peaks")]
        | Annotated[ImportedLabeller, Tag(IMPORTED)],
        by_method("top_box, cluster_centres, voting, mist, given, patch_maps, peaks"),
    ]
    heads: PositiveInt = 1
    loss: Literal["proposal", "cluster"] | None = "proposal"  # null: the heads do not classify
    regress: bool = False  # whether the heads predict box offsets
    teacher: Literal["mean", "last"] = "mean"  # of the heads of the stage before
    taught_by: Literal["scores", "detections"] = "scores"  # the latter: on moved boxes, as at test
    foreground_iou: Annotated[float, Field(gt=0, le=1)] = 0.5
    ignore_iou: Fraction = 0.1  # a proposal that overlaps no pseudo-box this much has weight 0
    negative_weight: NonNegativeFloat = 1.0  # of an untagged image's proposals, all background
    background_bias: float = 5.0  # so that a fresh head's guesses carry no weight as labels
    usual_foreground: PositiveFloat | None = None  # evens out pseudo-boxes with more or fewer
    first_head_weight: NonNegativeFloat = 1.0
    ramp: Ramp = Ramp()
    score_weight: NonNegativeFloat = 1.0  # of each head in the mean that gives detection scores

    @model_validator(mode="after")
    def _has_something_to_learn(self) -> Self:
        if self.loss is None and (self.heads > 1 or not self.regress):
            raise ValueError("a stage without a loss needs regress: true and heads: 1")
        return self


class PartSettings(Settings):
    threshold: Fraction = 0.85  # theta, from the image's median score at 0 to its best at 1
    max_iou: Fraction = 0.3  # delta: a part overlaps the voted box by no more
    loss_weight: PositiveFloat = 0.02  # the SVM's C
    positive_weight: PositiveFloat = 40.0
    mining_passes: PositiveInt = 2
    memory_gb: PositiveFloat = 2.0  # for the hard negatives of all classes


class SlsvmSettings(Settings):
    """The soft-max latent SVM, in place of WSDDN and the stages."""

    loss_weight: PositiveFloat = 3.0  # lambda
    rounds: PositiveInt = 20  # of the concave-convex procedure
    solver_steps: PositiveInt = 10  # of L-BFGS in each
    correlation: bool = False  # train on correlated negatives only
    parts: PartSettings | None = None


class TrainSettings(Settings):
    epochs: PositiveFloat = 18  # an epoch shows each image once and, with `flip`, its mirror once
    epochs_at: PositiveInt | None = None  # images; other sizes get steps by the square root
    max_steps: PositiveInt | None = None  # stop here; the schedule stays that of `epochs`
    start_from: AbsolutePath | None = None  # a run whose weights to take; added stages start fresh
    only_stage: str | None = None  # all but this stage's heads stays as it starts
    boxes_from: AbsolutePath | None = None  # a run whose boxes the `given` labeller hands on
    images_per_update: PositiveInt = 2  # by all processes together
    images_per_pass: PositiveInt = 4  # a process with more than this accumulates their gradients
    scales: Scales = FIVE_SCALES
    flip: bool = True
    max_proposals: PositiveInt = 4096
    drawn_proposals: PositiveInt | None = None  # so many of those, at random; null: all
    jittered_proposals: NonNegativeInt = 0  # added near an image's given or relabelled boxes
    optimiser: Literal["sgd", "adamw"] = "sgd"
    lr: PositiveFloat = 5e-4  # on the mean loss of an update's images
    momentum: Annotated[float, Field(gt=0, lt=1)] = 0.9
    weight_decay: NonNegativeFloat = 5e-4  # biases have none
    lr_factors: dict[str, PositiveFloat] = Field(default={})  # by part of the network: body, fc6...
    bias_lr_factor: PositiveFloat = 2.0
    warmup_steps: NonNegativeInt = 500
    warmup_from: Fraction = 1 / 3
    lr_decay: Literal["drops", "cosine"] = "drops"
    lr_drop_epochs: tuple[PositiveFloat, ...] = (9, 12, 15)
    lr_drop_factor: Fraction = 0.1
    checkpoint_every: PositiveInt = 5000
    log_every: PositiveInt = 20
    watch_every: PositiveInt = 1000  # steps between TensorBoard's pictures and CorLoc
    watch_images: NonNegativeInt = 100


class TestSettings(Settings):
    scales: Scales = FIVE_SCALES
    flip: bool = True
    min_score: Fraction = 1e-5
    nms_iou: Fraction = 0.3
    merge_iou: Annotated[float, Field(gt=0, lt=1)] | None = None  # average boxes this alike
    part_discount: Fraction = 0.0  # of the score of a detection inside a better one of its class
    max_detections: PositiveInt = 100
    sure_score: Fraction = 0.3  # `predict` and `export` keep detections from this score up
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
    wsddn_weight: NonNegativeFloat = 1.0  # of its image loss
    wsddn_reduction: Literal["mean", "sum"] = "mean"  # of that loss over the classes
    patches: PatchSettings | None = None
    cell_votes: CellVoteSettings | None = None
    stages: dict[str, Stage] = Field(default={})  # after WSDDN, in order; null drops one
    relabel: RelabelSettings | None = None
    slsvm: SlsvmSettings | None = None
    train: TrainSettings = TrainSettings()
    test: TestSettings = TestSettings()

    @property
    def map_stage(self) -> str | None:
        """The name of the first stage that patch maps label."""
        names = [name for name, own in self.stages.items() if isinstance(own.labeller, PatchMaps)]
        return names[0] if names else None

    @property
    def patches_ahead(self) -> bool:
        return bool(self.patches and self.patches.ahead and self.model.frozen)

    @field_validator("stages", mode="before")
    @classmethod
    def _without_null_stages(cls, stages: Any) -> Any:
        if isinstance(stages, dict):
            return {name: stage for name, stage in stages.items() if stage is not None}
        return stages

    @model_validator(mode="after")
    def _maps_have_their_classifier(self) -> Self:
        if self.cell_votes and not self.map_stage:
            raise ValueError("cell_votes learn from a patch_maps labeller: set cell_votes=null")
        if self.map_stage and not self.patches:
            raise ValueError("the patch_maps labeller needs the patch classifier: set patches={}")
        return self

    @model_validator(mode="after")
    def _slsvm_has_fixed_features(self) -> Self:
        if not self.slsvm:
            return self
        model = self.model
        if self.stages or self.patches or self.train.start_from or len(self.train.scales) > 1:
            raise ValueError(
                "slsvm takes one of train.scales, and no stages, patches or start_from"
            )
        if not model.frozen:
            raise ValueError("slsvm trains no backbone: set model.frozen_blocks=all")
        head = model.roi_head
        own_fc = model.backbone == "vgg16" and head == FcHeadSettings()
        if head.method in ("fc", "grid") and not own_fc and model.weights is not None:
            raise ValueError("slsvm trains no RoI head: use contrast or, with vgg16, its own fc")
        return self

    @model_validator(mode="after")
    def _given_boxes_have_a_source(self) -> Self:
        wanted = any(isinstance(stage.labeller, Given) for stage in self.stages.values())
        if wanted and not self.train.boxes_from:
            raise ValueError("the given labeller needs a finished run: set train.boxes_from=RUN")
        if self.train.boxes_from and not wanted:
            raise ValueError("train.boxes_from needs a stage whose labeller is {method: given}")
        return self

    @model_validator(mode="after")
    def _relabelling_has_a_pupil(self) -> Self:
        if self.relabel and not self.stages:
            raise ValueError("relabel teaches the first stage, and there is none: set relabel=null")
        return self

    @model_validator(mode="after")
    def _only_stage_has_a_base(self) -> Self:
        only = self.train.only_stage
        if only is not None and only not in self.stages:
            raise ValueError(f"train.only_stage: {only} is none of {', '.join(self.stages)}")
        if only is not None and not self.train.start_from:
            raise ValueError("train.only_stage needs a trained base: set train.start_from=RUN")
        return self
