"""Commands timed as whole processes."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from benchmarks.timing import Row, side_by_side
from benchmarks.workloads import Workload
from wsod.data.scenes import HEIGHT, SHAPES, write_scenes
from wsod.data.voc import VocSplit
from wsod.evaluation import Detections, write_submission


def start(_work: Workload) -> Iterator[Row]:
    yield Row("start-up", "wsod --help", side_by_side(_python("wsod", "--help"))[0])


def evaluate(work: Workload) -> Iterator[Row]:
    """Random detections on generated scenes; the large input has the size of VOC 2007 test."""
    random = np.random.default_rng(0)
    for images, count in [(495, 25_459), (4952, 254_590)]:
        data, folder = work.scratch / f"scenes{images}", work.scratch / f"detections{images}"
        write_scenes(data, {"test": images})
        near, sides = random.uniform(0, HEIGHT / 2, (2, count, 2)).astype(np.float32)
        detections = Detections(
            random.integers(images, size=count),
            random.integers(len(SHAPES), size=count),
            random.random(count).round(6),
            np.hstack([near, near + sides]),
        )
        write_submission(folder, "test", detections, VocSplit(data, "test").ids, list(SHAPES))
        fast, slow = side_by_side(
            _python("wsod", "evaluate", "--data", data, "--split", "test", "--detections", folder),
            _python("benchmarks.plain_evaluate", data, "test", folder),
        )
        yield Row("wsod evaluate", f"{count} detections", fast, "a loop over them", slow)


def _python(module: str, *arguments: object) -> Callable[[], object]:
    command = [sys.executable, "-m", module, *map(str, arguments)]
    return partial(subprocess.run, command, check=True, capture_output=True)
