"""A run's settings, and the rules between their groups."""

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

from wsod.labelling import Given, PatchMaps
from wsod.method_settings import (
    CellVoteSettings,
    PatchSettings,
    RelabelSettings,
    SlsvmSettings,
    SplittingSettings,
    Stage,
)
from wsod.model_settings import FcHeadSettings, ModelSettings
from wsod.proposals.store import ProposalSettings
from wsod.settings import AbsolutePath, Fraction, Settings

Scales = Annotated[tuple[Annotated[int, Field(ge=32, le=4096)], ...], Field(min_length=1)]
FIVE_SCALES = (480, 576, 688, 864, 1200)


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
    jittered_proposals: NonNegativeInt = 0  # added near an image's given, split or own boxes
    optimiser: Literal["sgd", "adamw", "muon"] = "sgd"  # muon: for the grid head, and else adamw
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
    def map_labeller(self) -> PatchMaps:
        labellers = (stage.labeller for stage in self.stages.values())
        return next(own for own in labellers if isinstance(own, PatchMaps))

    @property
    def patches_ahead(self) -> bool:
        return bool(self.patches and self.patches.ahead and self.model.frozen)

    @property
    def splitting(self) -> SplittingSettings | None:
        """Only if finished maps teach the first stage, and no other run gives the boxes."""
        first = self.map_stage in list(self.stages)[:1]
        applies = first and self.patches_ahead and not self.train.boxes_from
        return self.cell_votes.splitting if self.cell_votes and applies else None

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
