"""The scores of one evaluation, as JSON and as a table."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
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
    tag_ap: dict[str, float] | None = None  # in place of the others, where there are no boxes
    coco: dict[str, float] | None = None  # for COCO data, its own figures by name

    @staticmethod
    def of(classes: Sequence[str], ap: np.ndarray | None, corloc: np.ndarray | None) -> "Metrics":
        """From the fractions that `average_precision` and `corloc` return."""
        return Metrics(tuple(classes), _per_cent(classes, ap), _per_cent(classes, corloc))

    def with_corloc(self, corloc: np.ndarray) -> "Metrics":
        return replace(self, corloc_by_class=_per_cent(self.classes, corloc))

    @property
    def map(self) -> float | None:
        return fmean(self.ap.values()) if self.ap else None

    @property
    def corloc(self) -> float | None:
        return fmean(self.corloc_by_class.values()) if self.corloc_by_class else None

    @property
    def tag_map(self) -> float | None:
        return fmean(self.tag_ap.values()) if self.tag_ap else None

    def to_json(self, **about: object) -> str:
        fields: dict[str, object] = {
            "map": self.map,
            "corloc": self.corloc,
            "ap": self.ap,
            "corloc_by_class": self.corloc_by_class,
        }
        if self.tag_ap:
            fields |= {"tag_map": self.tag_map, "tag_ap": self.tag_ap}
        if self.coco:
            fields["coco"] = self.coco
        return json.dumps(fields | about, indent=2, allow_nan=False)

    def write(self, path: Path, **about: object) -> None:
        with replacing(path) as scratch:
            scratch.write_text(self.to_json(**about) + "\n", encoding="utf-8")

    def columns(self) -> dict[str, tuple[float | None, dict[str, float]]]:
        """By title, the mean and each class's figure."""
        if self.tag_ap:
            return {"Tag AP": (self.tag_map, self.tag_ap)}
        return {
            "AP": (self.map, self.ap or {}),
            "CorLoc": (self.corloc, self.corloc_by_class or {}),
        }

    def table(self) -> str:
        columns = self.columns()
        rows = [
            ["class", *columns],
            *(
                [name, *(_cell(own.get(name)) for _, own in columns.values())]
                for name in self.classes
            ),
            ["mean", *(_cell(mean) for mean, _ in columns.values())],
            *([f"COCO {name}", _cell(value)] for name, value in (self.coco or {}).items()),
        ]
        width = max(len(row[0]) for row in rows)
        return "\n".join(row[0].ljust(width) + "".join(f"{c:>8}" for c in row[1:]) for row in rows)


def _per_cent(classes: Sequence[str], fractions: np.ndarray | None) -> dict[str, float] | None:
    if fractions is None:
        return None
    pairs = zip(classes, fractions, strict=True)
    return {name: 100 * float(value) for name, value in pairs if not math.isnan(value)}


def _cell(value: float | None) -> str:
    return "-" if value is None else f"{value:.2f}"
