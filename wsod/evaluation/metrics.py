"""The scores of one evaluation, as JSON and as a table."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import numpy as np

from wsod.files import replacing


@dataclass(frozen=True)
class Metrics:
    """Per cent, by class name. None where not measured; classes without objects are left out."""

    classes: tuple[str, ...]
    ap: dict[str, float] | None
    corloc_by_class: dict[str, float] | None

    @staticmethod
    def of(classes: Sequence[str], ap: np.ndarray | None, corloc: np.ndarray | None) -> "Metrics":
        """From the fractions that `average_precision` and `corloc` return."""
        return Metrics(tuple(classes), _per_cent(classes, ap), _per_cent(classes, corloc))

    @property
    def map(self) -> float | None:
        return fmean(self.ap.values()) if self.ap else None

    @property
    def corloc(self) -> float | None:
        return fmean(self.corloc_by_class.values()) if self.corloc_by_class else None

    def to_json(self, **about: object) -> str:
        fields: dict[str, object] = {
            "map": self.map,
            "corloc": self.corloc,
            "ap": self.ap,
            "corloc_by_class": self.corloc_by_class,
        }
        return json.dumps(fields | about, indent=2, allow_nan=False)

    def write(self, path: Path, **about: object) -> None:
        with replacing(path) as scratch:
            scratch.write_text(self.to_json(**about) + "\n", encoding="utf-8")

    def table(self) -> str:
        ap, corloc = self.ap or {}, self.corloc_by_class or {}
        rows = [
            ("class", "AP", "CorLoc"),
            *((name, _cell(ap.get(name)), _cell(corloc.get(name))) for name in self.classes),
            ("mean", _cell(self.map), _cell(self.corloc)),
        ]
        width = max(len(row[0]) for row in rows)
        return "\n".join(f"{name:<{width}}  {left:>6}  {right:>6}" for name, left, right in rows)


def _per_cent(classes: Sequence[str], fractions: np.ndarray | None) -> dict[str, float] | None:
    if fractions is None:
        return None
    pairs = zip(classes, fractions, strict=True)
    return {name: 100 * float(value) for name, value in pairs if not math.isnan(value)}


def _cell(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"
