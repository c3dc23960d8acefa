"""Accumulation, and several processes under torchrun."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from wsod.cli import main
from wsod.config_files import load_config
from wsod.data.scenes import write_scenes
from wsod.engine.device import pick_device
from wsod.errors import UserError
from wsod.machine import usable_cores

# Runs each command in turn, so that the processes start only once. It notes each image searched,
# and gives the second process alone a Ctrl-C.
DRIVER = """
import json, os, signal, sys
from wsod.cli import main
from wsod.engine.trainer import Trainer
from wsod.proposals.store import ProposalSettings

propose = ProposalSettings.propose
def noted(settings, image):
    with open("searched" + os.environ["RANK"], "a") as file:
        print(image, file=file)
    return propose(settings, image)
ProposalSettings.propose = noted

signal.signal(signal.SIGINT, signal.default_int_handler)
update = Trainer.update
def interrupted(trainer, batch, step):
    if (trainer.config.output_dir.name, step, os.environ["RANK"]) == ("two", 2, "1"):
        signal.raise_signal(signal.SIGINT)
    return update(trainer, batch, step)
Trainer.update = interrupted

codes = [main(command) for command in json.loads(sys.argv[1])]
json.dump(codes, open("codes" + os.environ["RANK"], "w"))
"""
# Five images to an update, so the shares are uneven. SLV's ramp stays at zero for the first steps,
# and then has no voters.
UNEVEN = (
    *("demo", "data.root=scenes", "device=cpu", "train.images_per_update=5", "train.optimiser=sgd"),
    *("train.lr=0.02", "train.warmup_steps=0", "train.log_every=1", "train.max_steps=6"),
    *("stages.slv.ramp.start=0.2", "stages.slv.labeller.min_score=1"),
)
FROZEN = (
    *("voc07/slv_dinov2s", "data.root=scenes", "device=cpu", "precision=float32"),
    *("model.backbone=test_vit", "model.weights=null", "proposals={max_side: 64, max_boxes: 100}"),
    *("train.scales=[96]", "test.scales=[96]", "train.images_per_pass=1", "train.optimiser=sgd"),
    *("train.images_per_update=4", "patches.images_per_step=4"),
)
TIMM = (*FROZEN, "model.frozen_blocks=0", "train.max_steps=2")


def assert_same_weights(one, two):
    one, two = (load_file(Path(run) / "model.safetensors") for run in (one, two))
    for name in (name for name in one if name.startswith("network.")):
        torch.testing.assert_close(one[name], two[name], rtol=0, atol=1e-5)


def losses(run):
    events = EventAccumulator(f"{run}/tensorboard").Reload()
    return [event.value for event in events.Scalars("loss/total")]


@pytest.fixture(autouse=True)
def scenes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_scenes(tmp_path / "scenes", {"trainval": 11, "test": 7})
    (tmp_path / "scenes/Annotations/trainval_0003.xml").write_text("<annotation/>")  # no tag


def test_accumulating_gives_the_update_of_one_pass():
    for size in (5, 2):
        assert main(["train", *UNEVEN, f"train.images_per_pass={size}", f"output_dir={size}"]) == 0
    assert_same_weights("5", "2")
    assert losses("5") == pytest.approx(losses("2"), rel=1e-5)


def test_two_processes_do_what_one_does():
    commands = [
        ["train", *UNEVEN, "train.images_per_pass=2", "output_dir=two"],
        ["train", *UNEVEN, "train.images_per_pass=2", "output_dir=two"],
        ["test", "two", "device=cpu"],
        ["train", *FROZEN, "output_dir=frozen_two"],
        ["train", *TIMM, "output_dir=timm_two"],
        ["train", *UNEVEN, "train.images_per_update=1", "output_dir=crowded"],
        ["train", *UNEVEN, "train.lr=1e30", "output_dir=diverged"],
    ]
    Path("driver.py").write_text(DRIVER)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    local = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    done = subprocess.run(
        [*torchrun, *local, "driver.py", json.dumps(commands)],
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert done.returncode == 0, done.stderr
    assert Path("codes0").read_text() == Path("codes1").read_text() == "[130, 0, 0, 0, 0, 1, 1]"
    assert "2 processes cannot share" in done.stderr and "is nan at step 2" in done.stderr
    assert "resuming from step 3" in done.stderr
    assert done.stdout.count("mean") == 1
    first, second = (Path(f"searched{rank}").read_text().splitlines() for rank in "01")
    assert (len(first), len(second), len({*first, *second})) == (8, 10, 18)

    for settings, run in [(UNEVEN, ""), (FROZEN, "frozen_"), (TIMM, "timm_")]:
        assert main(["train", *settings, f"output_dir={run}one"]) == 0
        assert_same_weights(f"{run}one", f"{run}two")  # also with dropout, in passes of one image
        assert losses(f"{run}one") == pytest.approx(losses(f"{run}two"), rel=1e-4)
    assert main(["test", "two", "device=cpu", "output_dir=alone"]) == 0
    alone, two = (json.loads(Path(run, "metrics.json").read_text()) for run in ("alone", "two"))
    for figure in ("ap", "corloc_by_class"):
        assert alone[figure] == pytest.approx(two[figure], abs=1e-3)
    for file in [*Path("alone/detections").iterdir(), *Path("alone/top_boxes").iterdir()]:
        ids = [
            [line.split()[0] for line in Path(run, *file.parts[1:]).read_text().splitlines()]
            for run in ("alone", "two")
        ]
        assert ids[0] == ids[1]


def test_each_process_takes_its_own_gpu_and_its_share_of_the_cores(monkeypatch):
    cores = usable_cores()
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("LOCAL_RANK", "1")
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert usable_cores() == max(cores // 2, 1)
    assert pick_device(load_config("demo", ["device=cuda"])) == torch.device("cuda:1")
    with pytest.raises(UserError, match="a GPU each"):
        pick_device(load_config("demo", ["device=cuda:0"]))
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "3")
    with pytest.raises(UserError, match="a GPU each"):
        pick_device(load_config("demo", ["device=cuda"]))
