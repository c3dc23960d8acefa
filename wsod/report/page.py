"""The report of a test: one HTML file, with its pictures inside it and no script."""

import base64
import io
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from wsod.data.split import Split
from wsod.evaluation import Detections, Metrics
from wsod.evaluation.mistakes import MISTAKES, mistake
from wsod.evaluation.scorer import Scorer
from wsod.evaluation.voc import ranked_hits
from wsod.files import replacing
from wsod.report.drawing import thumbnail

MAX_PICTURES = 800  # classes share these, at up to `PICTURES_PER_ROW` right and as many wrong
PICTURES_PER_ROW = 4
CURVE_POINTS = 200


@dataclass(frozen=True)
class Example:
    image_id: str
    score: float
    mistake: str
    jpeg: str  # base64


@dataclass(frozen=True)
class ClassReport:
    name: str
    objects: int
    curve: list[tuple[float, float]]  # recall and precision
    outcomes: Counter[str]  # of as many of the best detections as there are objects
    best: list[Example]
    worst: list[Example]


def write_report(
    path: Path, metrics: Metrics, split: Split, scorer: Scorer | None, found: Detections, step: int
) -> None:
    """`scorer` is None for a split without annotations."""
    classes = _class_reports(split, scorer, found) if scorer else []
    templates = Environment(
        loader=PackageLoader("wsod.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    page = templates.get_template("page.html").render(
        metrics=metrics,
        split=split,
        step=step,
        scorer=scorer,
        classes=classes,
        total=sum((own.outcomes for own in classes), Counter[str]()),
        mistakes=MISTAKES,
    )
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="replace")


def _class_reports(split: Split, scorer: Scorer, found: Detections) -> list[ClassReport]:
    truth, (scored, places) = scorer.truth, scorer.scored(found)
    shown = min(max(MAX_PICTURES // (2 * len(scorer.classes)), 1), PICTURES_PER_ROW)

    def kind(index: int) -> str:
        if scorer.by_tags:
            return "not tagged so"
        return mistake(scored.image[index], scored.label[index], scored.box[index], truth)

    def example(index: int, is_hit: bool) -> Example:
        image, label = scored.image[index], scored.label[index]
        objects = truth.box[(truth.image == image) & (truth.label == label) & (not scorer.by_tags)]
        id_, stream = split.ids[image], io.BytesIO()
        picture = thumbnail(split.files[id_], found.box[places[index]], is_hit, objects)
        picture.save(stream, "JPEG", quality=80)
        jpeg = base64.b64encode(stream.getvalue()).decode()
        return Example(id_, float(scored.score[index]), "" if is_hit else kind(index), jpeg)

    reports = []
    for label, name in enumerate(scorer.classes):
        if objects := np.count_nonzero((truth.label == label) & ~truth.difficult):
            ranked, hits = ranked_hits(scored, truth, label)
            top = zip(ranked[:objects], hits[:objects], strict=True)
            reports.append(
                ClassReport(
                    name,
                    int(objects),
                    _curve(hits, int(objects)),
                    Counter("right" if hit else kind(index) for index, hit in top),
                    best=[example(index, True) for index in ranked[hits][:shown]],
                    worst=[example(index, False) for index in ranked[~hits][:shown]],
                )
            )
    return reports


def _curve(hits: np.ndarray, objects: int) -> list[tuple[float, float]]:
    """Precision at the hits, thinned out, from recall 0 to where the detections end."""
    count = np.arange(1, hits.sum() + 1)
    points = np.stack([count / objects, count / (np.flatnonzero(hits) + 1)], axis=1)
    if not len(points):
        return []
    chosen = np.unique(np.linspace(0, len(points) - 1, CURVE_POINTS).round().astype(int))
    return [(0, points[0, 1]), *map(tuple, points[chosen].tolist()), (points[-1, 0], 0)]
