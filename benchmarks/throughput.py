"""The loops of `wsod train` and `wsod test` on photos, loader included. For a GPU.

A warm-up lap comes first, since cuDNN and Triton prepare each new shape once.
"""

from collections.abc import Iterator
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

from benchmarks.plain import PlainNetwork
from benchmarks.timing import Row, now
from benchmarks.workloads import Workload
from wsod.data.batches import TrainingBatches
from wsod.engine.detector import Detector, Prediction
from wsod.engine.loop import run_steps
from wsod.engine.objective import label_stages
from wsod.engine.testing import detect
from wsod.engine.trainer import Trainer
from wsod.models import Network


def training(work: Workload) -> Iterator[Row]:
    fast, notes = _train(work, Network, "auto", lap_steps=400)
    slow, _ = _train(work, PlainNetwork, "float32", lap_steps=80)
    yield Row("training, per image", "five scales", fast, "plain float32", slow, notes)


def testing(work: Workload) -> Iterator[Row]:
    fast = _test(work, Network, "auto", lap_images=120)
    slow = _test(work, PlainNetwork, "float32", lap_images=15)
    notes = {"images per second": 1 / fast}
    yield Row("testing, per image", "ten views", fast, "plain float32", slow, notes)


def _train(
    work: Workload, kind: type[Network], precision: str, lap_steps: int
) -> tuple[float, dict[str, float]]:
    config = work.config(f"precision={precision}", f"train.checkpoint_every={lap_steps}")
    batches = TrainingBatches(work.photos, work.source, config)
    network = kind(config, len(work.photos.classes))
    trainer = Trainer(config, network, work.device, batches.steps_per_epoch)
    laps, spans = [], []

    def timed_labelling(*arguments: Any) -> Any:
        """The span on the GPU's clock, so any wait for the host within it counts too."""
        spans.append([torch.cuda.Event(enable_timing=True) for _ in range(2)])
        spans[-1][0].record()
        labels = label_stages(*arguments)
        spans[-1][1].record()
        return labels

    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    with patch("wsod.engine.trainer.label_stages", timed_labelling):
        run_steps(trainer, batches, range(2 * lap_steps), save=lambda _: laps.append(now()))
    lap = laps[1] - laps[0]
    labelling = sum(start.elapsed_time(stop) for start, stop in spans[lap_steps:]) / 1e3
    images = lap_steps * config.train.images_per_update
    return lap / images, {
        "images per second": images / lap,
        "proposals per image": float(
            np.mean([len(np.load(f)) for f in work.source.proposal_files])
        ),
        "labelling and voting, % of the time": 100 * labelling / lap,
        "peak GB allocated": torch.cuda.max_memory_allocated() / 1e9,
        "peak GB reserved": torch.cuda.max_memory_reserved() / 1e9,
    }


def _test(work: Workload, kind: type[Network], precision: str, lap_images: int) -> float:
    config, classes = work.config(f"precision={precision}"), work.photos.classes
    detector = Detector(kind(config, len(classes)), config, classes)
    paths = [photo.path for photo in work.photos.images[:lap_images]]
    finished = []

    def select(boxes: Tensor, scores: Tensor) -> Prediction:
        prediction = detector.select(boxes, scores)
        finished.append(now())
        return prediction

    detect(detector, paths * 2, select, "testing")
    return (finished[-1] - finished[len(paths) - 1]) / len(paths)
