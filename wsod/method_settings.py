"""The settings of what learns and how it is taught. The labellers' own are in `wsod.labelling`."""

import math
from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    Tag,
    model_validator,
)

from wsod.labelling import ClusterCentres, Given, Mist, PatchMaps, Peaks, TopBox, Voting
from wsod.plugins import IMPORTED, ImportedLabeller, by_method
from wsod.settings import Dropout, Fraction, Settings

STEPS_AHEAD_PER_VIEW = 0.15  # at most


class _OwnSteps(Settings):
    steps: PositiveInt

    def steps_ahead(self, total_views: int) -> int:
        """Fewer if the schedule itself shows few images."""
        return min(self.steps, math.ceil(STEPS_AHEAD_PER_VIEW * total_views))


class PatchSettings(_OwnSteps):
    """A classifier of the feature map's cells, trained from the tags."""

    top_share: Annotated[float, Field(gt=0, le=1)] = 0.02  # of the cells, which score for the image
    steps: PositiveInt = 1500  # then it is fixed: trained for longer, it narrows to faces
    ahead: bool = False  # on a frozen backbone, take those steps alone, before the schedule
    images_per_step: PositiveInt | None = None  # of those taken ahead; null: as in an update
    lr: PositiveFloat = 2e-3  # falls linearly to zero over those steps
    border_weight: NonNegativeFloat = 1.0  # of the belief that the image's rim is background
    score_power: NonNegativeFloat = 0.5  # detections are multiplied by the image's score to this

    def steps_of(self, total_steps: int) -> int:
        """Within the schedule: fewer in a short run, whose end is left to the other heads."""
        return min(self.steps, math.ceil(0.6 * total_steps))

    def share_at(self, progress: float) -> float:
        """The top share starts wide: the best cells of an untrained classifier are arbitrary."""
        return self.top_share ** min(0.3 + 9 * progress, 1)


class SplittingSettings(_OwnSteps):
    """The cell votes learn alone: the maps' regions, which they split, then each round's boxes."""

    steps: PositiveInt = 1500  # each time
    lr: PositiveFloat = 3e-3  # falls to zero over those steps
    dropout: Dropout = 0.4  # or else they learn their pool of cells by heart
    margin: Fraction = 0.12  # of the votes' mean IoU, by which two rectangles must beat one


class CellVoteSettings(Settings):
    """A head with which each cell votes for its object's box. Patch maps teach it."""

    width: PositiveInt = 256
    dropout: Dropout = 0.2
    caution: PositiveFloat = 1.0  # above 1, prefers a box too small for its region to one too large
    score_power: NonNegativeFloat = 0.5  # detections are multiplied by their support to this
    splitting: SplittingSettings | None = None


class RelabelSettings(Settings):
    """Training stops to label its images, and the first stage then learns from those boxes."""

    at: Annotated[tuple[Annotated[float, Field(gt=0, lt=1)], ...], Field(min_length=1)] = (0.4,)
    min_share: Fraction = 0.4  # of the score of the tag's best box
    nms_iou: Fraction | None = None  # null: the test's
    part_discount: Fraction | None = None  # likewise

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
