"""Time each stage beside its baseline, print the rows and write them as JSON."""

import argparse
import json
import os
import platform
import tempfile
from dataclasses import asdict
from pathlib import Path

os.environ["TQDM_DISABLE"] = "1"  # read when tqdm is imported

import torch

from benchmarks import commands, proposals, step, throughput
from benchmarks.workloads import Workload
from wsod.data.voc import VocSplit
from wsod.machine import usable_cores

ON_HOST = [proposals.search, commands.evaluate, commands.start]
ON_DEVICE = [step.pcl, step.voting, step.pooling, step.update]
ON_GPU = [throughput.training, throughput.testing]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu")
    add("--only", nargs="+", choices=[stage.__name__ for stage in ON_HOST + ON_DEVICE + ON_GPU])
    add("--data", type=Path, help="a VOC folder; without one, photos are generated")
    add("--split", default="val")
    add("--images", type=int, help="how many photos to use (default: 20, or 200 on a GPU)")
    add("--out", type=Path, default=Path("runs/benchmarks.json"))
    args = parser.parse_args()

    on_gpu = args.device == "cuda"
    stages = ON_DEVICE + ON_GPU if on_gpu else ON_HOST + ON_DEVICE
    if args.only:
        possible = ON_HOST + ON_DEVICE + (ON_GPU if on_gpu else [])
        stages = [stage for stage in possible if stage.__name__ in args.only]
        if len(stages) < len(set(args.only)):
            parser.error("training and testing need --device cuda")
    machine = {
        "device": torch.cuda.get_device_name() if on_gpu else platform.machine(),
        "cores": usable_cores(),
        "torch": torch.__version__,
    }
    print(machine)

    rows = []
    args.out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        split = VocSplit(args.data, args.split) if args.data else None
        images = args.images or (200 if on_gpu else 20)
        work = Workload(torch.device(args.device), Path(scratch), split, images)
        for stage in stages:
            torch.manual_seed(0)
            for row in stage(work):
                print(row, flush=True)
                rows.append(asdict(row))
                args.out.write_text(json.dumps({"machine": machine, "rows": rows}, indent=2))


if __name__ == "__main__":
    main()
