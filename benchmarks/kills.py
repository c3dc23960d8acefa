"""Kill `wsod train` at random moments, restart it each time, and compare with an unbroken run."""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file

from wsod.data.scenes import write_scenes
from wsod.engine.checkpoint import FILE_NAME, SCRATCH_NAME, Checkpoint

IMAGES, STEPS = 160, 80  # enough images for two processes to share a pass
SETTINGS = (
    *(
        "voc07/slv_dinov2s",
        "data.root=../scenes",
        "output_dir=run",
        "cache_dir=cache",
        "device=cpu",
    ),
    *("model.backbone=test_vit", "model.weights=null", "train.scales=[224]", "test.scales=[224]"),
    *("train.epochs=2", "train.checkpoint_every=1", "train.watch_images=0"),
    *("train.drawn_proposals=32", "model.roi_head.width=1024"),  # much of the time goes on saving
)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.kills", description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    random = np.random.default_rng(args.seed)

    with tempfile.TemporaryDirectory() as scratch:
        whole, broken = Path(scratch, "whole"), Path(scratch, "broken")
        write_scenes(Path(scratch, "scenes"), {"trainval": IMAGES})
        shares = np.sort(random.uniform(0.02, 0.95, args.kills))
        # Half of the kills fall in training, and the others in the two passes before it.
        for mark in np.interp(shares, [0, 0.5, 1], [0, 2 * IMAGES, 2 * IMAGES + STEPS]):
            process, before = start(broken), progress(broken)
            while progress(broken) <= max(mark, before) and process.poll() is None:
                time.sleep(0.01)
            time.sleep(random.uniform(0, 0.15))
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
            print("killed", moment(broken), flush=True)

        if start(broken).wait() or start(whole).wait():
            sys.exit("a run failed")
        weights = [load_file(folder / "run" / FILE_NAME) for folder in (whole, broken)]
        torch.testing.assert_close(*weights, rtol=0, atol=0)
        for file in whole.rglob("*.npy"):
            if file.read_bytes() != (broken / file.relative_to(whole)).read_bytes():
                sys.exit(f"{file.relative_to(whole)} differs")
        print("The weights and the cache have the bits of an unbroken run.")


def start(folder: Path) -> subprocess.Popen[bytes]:
    folder.mkdir(exist_ok=True)
    command = [sys.executable, "-m", "wsod", "train", *SETTINGS]
    return subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL, process_group=0)


def progress(folder: Path) -> int:
    """Files in the cache, and then steps saved. A damaged checkpoint raises."""
    if (folder / "run" / FILE_NAME).exists():
        return 2 * IMAGES + Checkpoint.open(folder / "run").step
    return len(list(folder.glob("cache/**/*.npy")))


def moment(folder: Path) -> str:
    done = progress(folder)
    if done < 2 * IMAGES:
        return f"in the {'proposal' if done < IMAGES else 'feature'} pass, at image {done % IMAGES}"
    saving = ", while saving the next" if (folder / "run" / SCRATCH_NAME).exists() else ""
    return f"after step {done - 2 * IMAGES}{saving}"


if __name__ == "__main__":
    main()
