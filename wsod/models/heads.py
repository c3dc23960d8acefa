"""Every head of every stage, as one matrix product."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from wsod.method_settings import Stage
from wsod.structures import Batch, Outputs, StageOutputs

SVM_SCORE_UNIT = 4  # keeps high scores from rounding to one, which would lose their order


class Heads(nn.Module):
    """The outputs are WSDDN's two streams, then for each stage its scores and its offsets."""

    def __init__(self, features: int, classes: int, stages: Mapping[str, Stage]) -> None:
        super().__init__()
        self.stages = stages
        self.widths = [classes, classes]
        deviations = [0.01, 0.01]
        for stage in stages.values():
            self.widths.append(stage.heads * (classes + 1) if stage.loss else 0)
            self.widths.append(stage.heads * 4 if stage.regress else 0)
            deviations += [0.01, 0.001]

        self.linear = nn.Linear(features, sum(self.widths))
        nn.init.zeros_(self.linear.bias)
        for rows, deviation in zip(self.linear.weight.split(self.widths), deviations, strict=True):
            rows.detach().normal_(std=deviation)
        score_biases = self.linear.bias.detach().split(self.widths)[2::2]
        for stage, biases in zip(stages.values(), score_biases, strict=True):
            biases[classes :: classes + 1] = stage.background_bias

    def rows(self, stage: str) -> slice:
        """The rows of `linear` that are this stage's."""
        first = 2 + 2 * list(self.stages).index(stage)
        return slice(sum(self.widths[:first]), sum(self.widths[: first + 2]))

    def forward(self, features: Tensor, batch: Batch) -> Outputs:
        """`features` has a row for each real proposal, image after image."""
        rows = self.linear(features.float()).split(batch.counts)
        which, where, *rest = pad_sequence(list(rows), batch_first=True).split(self.widths, dim=2)
        where = where.masked_fill(~batch.valid[..., None], -torch.inf)
        # A softmax over one class would be constant, so that class competes with a zero.
        which = which.sigmoid() if which.shape[2] == 1 else which.softmax(dim=2)
        wsddn = which * where.mT.softmax(dim=2).mT

        stages = {}
        for (name, stage), logits, offsets in zip(
            self.stages.items(), rest[::2], rest[1::2], strict=True
        ):
            stages[name] = StageOutputs(
                _by_head(logits, stage.heads).log_softmax(dim=3) if stage.loss else None,
                _by_head(offsets, stage.heads) if stage.regress else None,
            )
        return Outputs(wsddn, stages)


class SvmHeads(nn.Module):
    """A linear score per class, squashed so that an SVM's boundary lies at one half."""

    def __init__(self, features: int, classes: int) -> None:
        super().__init__()
        self.linear = nn.Linear(features, classes)

    def forward(self, features: Tensor, batch: Batch) -> Outputs:
        scores = (self.linear(features.float()) / SVM_SCORE_UNIT).sigmoid()
        return Outputs(pad_sequence(list(scores.split(batch.counts)), batch_first=True), {})


def _by_head(columns: Tensor, heads: int) -> Tensor:
    """[B, R, N * width] -> [N, B, R, width]"""
    return columns.unflatten(2, (heads, -1)).movedim(2, 0)
