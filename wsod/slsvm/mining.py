"""Hard-negative mining in bounded memory."""

from collections import defaultdict

import torch
from torch import Tensor

from wsod.slsvm.features import scores_of

PER_IMAGE = 8  # in one pass: an image's hardest regions are much alike


class HardNegatives:
    """One class's. A pass adds up to `limit` new ones to the `limit` hardest from before."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.kept: list[Tensor] = []  # none, or features [n, D] and their places [n, 2]
        self.rows_kept: dict[int, list[int]] = {}  # by image
        self._start_pass()

    def offer(self, image: int, features: Tensor, scores: Tensor, least: float) -> None:
        """Take the image's best regions above `least` that are not here yet. Changes `scores`."""
        if rows_kept := self.rows_kept.get(image):
            scores[rows_kept] = -torch.inf
        best, rows = scores.topk(min(PER_IMAGE, len(scores)))
        if count := int((best > max(least, self.floor)).sum()):
            rows = rows[:count]
            places = torch.stack([torch.full_like(rows, image), rows], dim=1)
            self.offered.append((best[:count], features[rows].half(), places))
        if len(self.offered) * PER_IMAGE > 1.5 * self.limit:
            self._thin_out()

    def renewed(self, weights: Tensor) -> Tensor:
        """End the pass that `weights` scored. Returns the features to train on, [n, D]."""
        self._thin_out()
        parts = [own[1:] for own in self.offered]
        if self.kept:
            features, places = self.kept
            scores = scores_of(features.float(), weights[:, None])[:, 0]
            hardest = scores.topk(min(self.limit, len(scores))).indices
            parts.append((features[hardest], places[hardest]))
        self._start_pass()
        if not parts:
            return weights.new_zeros((0, len(weights) - 1))
        self.kept = [torch.cat(column) for column in zip(*parts, strict=True)]
        self.rows_kept = defaultdict(list)
        for image, row in self.kept[1].tolist():
            self.rows_kept[image].append(row)
        return self.kept[0].float()

    def _start_pass(self) -> None:
        self.offered: list[tuple[Tensor, Tensor, Tensor]] = []  # scores, features and places
        self.floor = -torch.inf  # what scores less would be thinned out again

    def _thin_out(self) -> None:
        if not self.offered:
            return
        scores, features, places = map(torch.cat, zip(*self.offered, strict=True))
        best, rows = scores.topk(min(self.limit, len(scores)))
        self.offered = [(best, features[rows], places[rows])]
        if len(best) == self.limit:
            self.floor = float(best[-1])
