"""Scoring detections against true boxes, and VOC's submission files."""

from wsod.evaluation.detections import Detections
from wsod.evaluation.metrics import Metrics
from wsod.evaluation.submission import read_submission, write_submission
from wsod.evaluation.voc import average_precision, corloc

__all__ = [
    "Detections",
    "Metrics",
    "average_precision",
    "corloc",
    "read_submission",
    "write_submission",
]
