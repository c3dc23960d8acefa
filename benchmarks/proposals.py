"""Selective Search on one thread, beside OpenCV's fast mode where the contrib wheel is there."""

import time
from collections.abc import Callable, Iterator

import cv2
import numpy as np
import torch

from benchmarks.timing import Row
from benchmarks.workloads import Workload
from wsod.data.images import read_image
from wsod.ops import box_iou
from wsod.proposals import selective_search


def search(work: Workload) -> Iterator[Row]:
    methods: dict[str, Callable[[np.ndarray], np.ndarray]] = {"ours": selective_search}
    if hasattr(cv2, "ximgproc"):
        methods["OpenCV"] = _opencv_search
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    selective_search(read_image(work.photos.images[0].path))  # compiles

    found: dict[str, list[np.ndarray]] = {name: [] for name in methods}
    seconds = dict.fromkeys(methods, 0.0)
    for photo in work.photos.images:
        pixels = read_image(photo.path)
        for name, method in methods.items():
            start = time.perf_counter()
            found[name].append(method(pixels))
            seconds[name] += (time.perf_counter() - start) / len(work.photos.images)
    cv2.setNumThreads(threads)

    notes = {}
    for name, boxes in found.items():
        notes[f"{name}, boxes per image"] = float(np.mean([len(own) for own in boxes]))
        notes |= {f"{name}, recall at {iou}": value for iou, value in _recall(work, boxes).items()}
    size = f"mean of {len(work.photos.images)} photos"
    yield Row("Selective Search", size, seconds["ours"], "OpenCV", seconds.get("OpenCV"), notes)


def _opencv_search(pixels: np.ndarray) -> np.ndarray:
    searcher = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()  # type: ignore[attr-defined]
    searcher.setBaseImage(cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))
    searcher.switchToSelectiveSearchFast()
    boxes = searcher.process().astype(np.float32)
    boxes[:, 2:] += boxes[:, :2]
    return boxes


def _recall(work: Workload, proposals: list[np.ndarray]) -> dict[float, float]:
    """Of the objects that are not difficult."""
    if work.split is None:
        return {}
    truth = work.split.true_boxes(work.photos.classes)
    best = []
    for image, boxes in enumerate(proposals):
        objects = torch.from_numpy(truth.box[(truth.image == image) & ~truth.difficult])
        best.append(box_iou(objects, torch.from_numpy(boxes)).amax(dim=1))
    return {iou: (torch.cat(best) >= iou).float().mean().item() for iou in (0.5, 0.7)}
