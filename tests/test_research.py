"""The researcher's path: parts of one's own, a fixed base, watching, reports and seeds."""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from inputs import random_batch
from safetensors.torch import load_file

from wsod.cli import main
from wsod.data.dataset import TrueBoxes
from wsod.data.scenes import write_scenes
from wsod.engine.checkpoint import Checkpoint
from wsod.evaluation.mistakes import mistake

ROOT = Path(__file__).parent.parent

PARTS = """
from __future__ import annotations

import torch
from torch import nn

from wsod.structures import PseudoBoxes

class Body(nn.Module):
    def __init__(self, channels: int, gain=1):
        super().__init__()
        self.channels, self.stride, self.gain = channels, 8, gain
        self.conv = nn.Conv2d(3, channels, 8, 8)
        self.register_buffer("shift", torch.tensor(0.5), persistent=False)

    def forward(self, rgb):
        return self.conv(rgb - self.shift) * self.gain

class Head(nn.Module):
    def __init__(self, channels, stride, width: int = 5):
        super().__init__()
        self.width, self.linear = width, nn.Linear(4, width)

    def forward(self, maps, batch):
        return self.linear(batch.boxes[batch.valid] / 100) + maps[0].mean()

class FirstBoxes:
    def __init__(self, count: int):
        self.count = count

    def __call__(self, batch: NotImported, scores):
        boxes = batch.boxes[:, None, : self.count].expand(-1, scores.shape[1], -1, -1)
        weights = torch.rand(boxes.shape[:3])
        return PseudoBoxes(boxes, weights, weights >= 0)

def bare(batch, scores):
    return batch.boxes
"""


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    write_scenes(tmp_path / "scenes", {"trainval": 10, "test": 4})
    (tmp_path / "my_parts.py").write_text(PARTS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    sys.modules.pop("my_parts", None)


def train(run, *overrides, config="demo"):
    own = ["data.root=scenes", f"output_dir={run}", "train.max_steps=4", "device=cpu"]
    return main(["train", config, *own, *overrides])


def test_the_example_trains_as_it_is_shipped(tmp_path):
    small = ["model.backbone=test_vit", "model.weights=null", "train.max_steps=3", "data.year=null"]
    places = [f"data.root={tmp_path}/scenes", f"output_dir={tmp_path}/run"]
    command = [sys.executable, "tools/train.py", "examples/widest_box.yaml", *small, *places]
    subprocess.run(command, cwd=ROOT, check=True)
    assert Checkpoint.open("run").step == 3 and main(["test", "run"]) == 0


def test_the_example_takes_the_widest_good_box_around_the_top_one():
    widest_box = runpy.run_path(ROOT / "examples/widest_box.py")["widest_box"]
    batch = random_batch(0, counts=(4,), tags=[(1,)], sizes=[(99, 99)])
    batch.boxes[0] = torch.tensor([[4, 4, 8, 8], [2, 2, 20, 20], [0, 0, 50, 50], [9, 9, 90, 90]])
    pseudo = widest_box(batch, torch.tensor([[[0.8, 0.5, 0.1, 0.7]]]))
    assert pseudo.boxes[pseudo.valid].tolist() == [[2, 2, 20, 20]]


@pytest.mark.parametrize("frozen_blocks", ["0", "all"])
def test_own_parts_train_and_load_only_when_trusted(capsys, frozen_blocks):
    parts = [
        "model.backbone={method: my_parts.Body, channels: 6, gain: 5e-1}",
        "model.roi_head={method: 'my_parts:Head'}",
        "stages.slv.labeller={method: my_parts.FirstBoxes, count: 2}",
    ]
    assert train("run", *parts, f"model.frozen_blocks={frozen_blocks}") == 0
    assert load_file("run/model.safetensors")["network.body.model.conv.bias"].shape == (6,)

    del sys.modules["my_parts"]
    assert main(["test", "run"]) == 1
    assert "--trust my_parts.Body --trust my_parts:Head" in capsys.readouterr().err
    second = ["train.boxes_from=run", "stages.slv.labeller={method: given}"]
    assert train("second", *second) == 1 and "model names it too" in capsys.readouterr().err
    assert "my_parts" not in sys.modules
    assert main(["test", "run", "--trust", "my_parts.Body", "--trust", "my_parts:Head"]) == 0


def test_a_checkpoint_does_not_import_its_labeller():
    assert train("run", "stages.slv.labeller={method: my_parts.FirstBoxes, count: 2}") == 0
    del sys.modules["my_parts"]
    assert main(["test", "run"]) == 0 and "my_parts" not in sys.modules


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("stages.slv.labeller={method: my_parts.Gone}", "cannot import my_parts.Gone"),
        ("stages.slv.labeller={method: my_parts.FirstBoxes, cuont: 1}", "Its arguments: count"),
        ("stages.slv.labeller={method: my_parts.FirstBoxes, count: few}", "valid integer"),
        ("stages.slv.labeller={method: my_parts.bare}", "should return PseudoBoxes"),
        ("stages.slv.labeller={method: os.makedirs, name: made}", "is no labeller"),
        ("stages.slv.labeller={method: io.FileIO, file: made, mode: w}", "is no labeller"),
        ("model.backbone={method: io.FileIO, file: made, mode: w}", "subclass of torch.nn.Module"),
        ("model.backbone={method: torch.nn.Identity}", "channels and stride"),
    ],
)
def test_mistakes_in_own_parts_are_named(capsys, override, message):
    assert train("run", override) == 1
    assert message in capsys.readouterr().err and not Path("made").exists()


def test_watching_leaves_training_as_it_is():
    own = [
        "stages.slv.labeller={method: my_parts.FirstBoxes, count: 2}",
        "model.roi_head.dropout=0.3",
    ]
    assert train("watched", *own, "train.watch_every=1") == 0
    assert train("unwatched", *own, "train.watch_images=0") == 0
    one, two = (load_file(f"{run}/model.safetensors") for run in ("watched", "unwatched"))
    assert all(torch.equal(one[name], two[name]) for name in one)


def test_one_stage_trains_on_a_fixed_base(capsys):
    assert train("base", "stages.slv=null") == 0
    on_base = ["train.start_from=base", "train.only_stage=slv", "train.weight_decay=0.5"]
    assert train("run", *on_base, "train.max_steps=2") == 0
    early = load_file("run/model.safetensors")["network.heads.linear.weight"].clone()
    assert train("run", *on_base) == 0
    base, run = (load_file(f"{name}/model.safetensors") for name in ("base", "run"))
    for name in (name for name in base if name.startswith("network.")):
        assert torch.equal(base[name], run[name][: len(base[name])])
    assert (early != run["network.heads.linear.weight"]).any(dim=1).sum() == 5 + 4

    for change, named in [("stages.refine.heads=2", "stages"), ("data.classes=[ball]", "classes")]:
        assert train("other", *on_base, change) == 1
        assert named in capsys.readouterr().err


def test_seeds_reduce_to_a_mean_and_other_runs_are_refused(capsys):
    for run, override in [("a", "seed=0"), ("b", "seed=1"), ("c", "train.lr=0.5e-3")]:
        assert train(run, override) == 0 and main(["test", run]) == 0
    capsys.readouterr()
    assert main(["summarise", "a", "b", "--json"]) == 0
    one, two = (json.loads(Path(run, "metrics.json").read_text())["corloc"] for run in "ab")
    assert one != two and json.loads(capsys.readouterr().out)["corloc"] == {
        "values": [one, two],
        "mean": pytest.approx((one + two) / 2),
        "deviation": pytest.approx(abs(one - two) / 2**0.5),
        "range": pytest.approx(abs(one - two)),
    }
    write_scenes(Path("others"), {"trainval": 10, "test": 5})
    assert main(["test", "b", "data.root=others", "output_dir=e"]) == 0
    refusals = {"bc": "train.lr: was", "aa": "own seed", "ad": "wsod test", "ae": "test_images"}
    for runs, message in refusals.items():
        assert main(["summarise", *runs]) == 1
        assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("box", "kind"),
    [
        ((0, 0, 10, 11), "duplicate"),
        ((0, 0, 25, 10), "merged instances"),
        ((2, 2, 6, 6), "part"),
        ((0, 0, 12, 30), "too large"),
        ((50, 50, 60, 61), "other class"),
        ((0, 5, 10, 15), "shifted"),
        ((80, 80, 90, 90), "background"),
    ],
)
def test_kinds_of_mistake(box, kind):
    boxes = np.float32([[0, 0, 10, 10], [15, 0, 25, 10], [50, 50, 60, 60], [80, 80, 90, 90]])
    truth = TrueBoxes(np.array([0, 0, 0, 1]), np.array([0, 0, 1, 0]), boxes, np.zeros(4, bool))
    assert mistake(0, 0, np.float32(box), truth) == kind


def test_the_manuals_examples_on_plain_tensors_run():
    manual = (ROOT / "docs/extending.md").read_text(encoding="utf-8")
    names = {}
    exec("".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)), names)
    assert names["oicr"] > 0 and names["pcl"] > 0 and names["wsddn"] > 0
