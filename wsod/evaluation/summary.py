"""Runs that differ in their seeds, reduced to a mean and a spread."""

import json
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from wsod.errors import UserError
from wsod.settings import PACING, PLACES, different_keys

FIGURES = {"map": "mAP", "corloc": "CorLoc", "tag_map": "tag mAP"}
_DESCRIPTION = ("classes", "step", "test_images", "settings")
_FREE = (*PLACES, *PACING, "seed", "train.start_from", "train.boxes_from", "train.images_per_pass")
FREE_BETWEEN_SEEDS = [f"settings.{key}" for key in _FREE]


def summarise(runs: Sequence[Path]) -> dict[str, dict[str, Any]]:
    """For each figure that all runs have: its values, mean, sample deviation and range."""
    from wsod.config_files import make_config  # it imports torch, which `wsod evaluate` avoids

    results = [read_metrics(run) for run in runs]
    for own in results:  # a run from an earlier release lacks the newer settings
        own["settings"] = make_config(own["settings"]).model_dump(mode="json")
    described = [{key: own.get(key) for key in _DESCRIPTION} for own in results]
    for run, own in zip(runs, described, strict=True):
        if changes := different_keys(described[0], own, FREE_BETWEEN_SEEDS):
            raise UserError("\n".join([f"{runs[0]} and {run} differ in more than seed:", *changes]))
    seeds = [own["settings"]["seed"] for own in results]
    if len(runs) < 2 or len(set(seeds)) < len(seeds):
        raise UserError(f"give two or more runs, each with its own seed. These have: {seeds}")

    summary = {}
    for figure in FIGURES:
        values = [own.get(figure) for own in results]
        if known := [value for value in values if value is not None and None not in values]:
            spread = {"deviation": stdev(known), "range": max(known) - min(known)}
            summary[figure] = {"values": known, "mean": fmean(known), **spread}
    return summary


def read_metrics(run: Path) -> dict[str, Any]:
    path = run / "metrics.json" if run.is_dir() else run
    if not path.is_file():
        raise UserError(f"no {path}. Run `wsod test` first")
    try:
        metrics = json.loads(path.read_bytes())
        metrics["classes"], metrics["settings"]["seed"]
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{path} is not the metrics.json that `wsod test` writes") from None
    return metrics
