"""The memory of `wsod train` over a long run, on a generated index of COCO's size. For Linux."""

import argparse
import json
import re
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from wsod.data.scenes import write_scenes
from wsod.engine.checkpoint import FILE_NAME, Checkpoint

CLASSES, OBJECTS_PER_IMAGE, PICTURES = 80, 7, 100


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.memory", description=__doc__)
    parser.add_argument("--images", type=int, default=118_000)
    parser.add_argument("--steps", type=int, default=5000)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        write_index(Path(scratch), args.images)
        settings = [
            *("demo", "data.root=train.json", "cache_dir=cache", "device=cpu", "data.workers=1"),
            *("train.images_per_update=2", "train.scales=[48, 64]", "train.watch_images=0"),
            *(f"train.max_steps={args.steps + 50}", f"train.checkpoint_every={args.steps // 10}"),
        ]
        process = subprocess.Popen([sys.executable, "-m", "wsod", "train", *settings], cwd=scratch)
        checkpoint, shown = Path(scratch, "run", FILE_NAME), 0
        while process.poll() is None:
            time.sleep(0.2)
            step = Checkpoint.open(checkpoint).step if checkpoint.exists() else 0
            if shown < step <= args.steps:
                print(f"step {step}: {megabytes(process.pid):.0f} MB", flush=True)
                shown = step
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e3
        print(f"the peak of one process, reading the index included: {peak:.0f} MB")
        sys.exit(process.returncode)


def write_index(folder: Path, images: int) -> None:
    """The images are links to a few pictures, each with tags of its own."""
    write_scenes(folder / "scenes", {"all": PICTURES})
    pictures = (folder / "scenes").rename(folder / ".scenes").glob("JPEGImages/*")
    (folder / "train").mkdir()
    for first, picture in enumerate(pictures):
        for image in range(first, images, PICTURES):
            (folder / f"train/{image:012}.jpg").hardlink_to(picture)
    random = np.random.default_rng(0)
    count = images * OBJECTS_PER_IMAGE
    kinds = random.integers(CLASSES, size=(images, 3))  # COCO's images have three on average
    labels = kinds[np.arange(count) % images, random.integers(3, size=count)].tolist()
    content = {
        "images": [{"id": image, "file_name": f"{image:012}.jpg"} for image in range(images)],
        "categories": [{"id": label, "name": f"class {label}"} for label in range(CLASSES)],
        "annotations": [
            {"id": n, "image_id": n % images, "category_id": labels[n], "bbox": box, "area": 99.5}
            for n, box in enumerate(random.uniform(5, 50, (count, 4)).round(2).tolist())
        ],
    }
    (folder / "train.json").write_text(json.dumps(content))


def megabytes(pid: int) -> float:
    """Of the process and its loader workers, with the pages that they share counted once."""
    own = re.findall(r"^Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.MULTILINE)
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return int(own[0]) / 1e3 + sum(megabytes(int(child)) for child in children)


if __name__ == "__main__":
    main()
