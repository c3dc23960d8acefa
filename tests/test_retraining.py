"""Fast R-CNN on another run's boxes."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from wsod.cli import main
from wsod.config_files import load_config
from wsod.data.batches import Showing, TrainingBatches
from wsod.data.dataset import GivenBoxes
from wsod.data.scenes import write_scenes
from wsod.data.voc import VocSplit
from wsod.engine.checkpoint import Checkpoint
from wsod.engine.features import image_source
from wsod.errors import UserError
from wsod.labelling import Given

SECOND = ("wsddn_weight=0", "stages={}", "stages.detect={labeller: {method: given}, regress: true}")


@pytest.fixture
def scenes(tmp_path):
    write_scenes(tmp_path / "scenes", {"trainval": 10, "test": 6})
    return tmp_path / "scenes"


def train(scenes, run, *overrides):
    places = [f"data.root={scenes}", f"output_dir={scenes.parent / run}"]
    return main(["train", "demo", *places, "train.max_steps=4", "device=cpu", *overrides])


def test_given_boxes_follow_their_view_and_their_tag(scenes):
    config = load_config("demo", [*SECOND, "train.boxes_from=x", "views.merge_cell=0"])
    split = VocSplit(scenes, "trainval")
    data, truth = split.tagged(), split.true_boxes(split.classes)
    source = image_source(split.paths, config, None, config.train.scales)
    batches = TrainingBatches(data, source, config, GivenBoxes(truth.image, truth.label, truth.box))
    batch = batches.batch_of([Showing(image, 64, flip=True) for image in range(10)])
    pseudo = Given()(batch, None)

    assert pseudo.valid.sum() == len(truth.box) and not pseudo.valid.all()
    for image, label, (x1, y1, x2, y2) in zip(truth.image, truth.label, truth.box, strict=True):
        height, width = source.image(image).shape
        shares = np.array([1 - x2 / width, y1 / height, 1 - x1 / width, y2 / height])
        box = torch.tensor(shares * (batch.sizes[image][::-1] * 2))
        own = pseudo.boxes[image, data.images[image].tags.index(label)]
        for among in (own, batch.boxes[image]):
            assert (among - box).abs().amax(dim=1).min() < 1e-4


def test_the_second_run_takes_the_exported_boxes_and_resumes_alone(scenes, tmp_path):
    assert train(scenes, "first", "train.epochs=10", "train.max_steps=null") == 0
    second = [*SECOND, f"train.boxes_from={tmp_path / 'first'}", "train.epochs=10"]
    assert train(scenes, "whole", *second, "train.max_steps=7") == 0
    assert train(scenes, "broken", *second) == 0

    out = tmp_path / "export"
    export = ["export", str(tmp_path / "first"), "precision=float32", "device=cpu"]
    assert main([*export, "--format", "coco", "--out", str(out)]) == 0
    exported = json.loads((out / "annotations.json").read_text())["annotations"]
    corners = np.load(tmp_path / "whole/given_boxes.npz")["box"][:, :2]
    assert corners == pytest.approx(np.array([own["bbox"][:2] for own in exported]), abs=0.01)

    shutil.rmtree(tmp_path / "first")  # resuming needs it no more
    assert train(scenes, "broken", *second, "train.max_steps=7") == 0
    whole, broken = (load_file(tmp_path / run / "model.safetensors") for run in ("whole", "broken"))
    assert all(torch.equal(whole[name], broken[name]) for name in whole)
    assert main(["test", str(tmp_path / "broken")]) == 0


def test_what_the_first_run_saw_counts_as_seen(scenes, tmp_path, capsys):
    train(scenes, "first")
    second = [*SECOND, f"train.boxes_from={tmp_path / 'first'}", "data.train_split=other"]
    ids = [f"trainval_000{n}" for n in range(1, 10)] + [f"test_000{n}" for n in range(6)]
    (scenes / "ImageSets/Main/other.txt").write_text("\n".join(ids))
    assert train(scenes, "second", *second) == 0
    assert len(Checkpoint.open(tmp_path / "second").seen) == 16
    assert train(scenes, "third", *second, "data.classes=[ball, nut]") == 1
    assert "has the classes ball, cone" in capsys.readouterr().err


def test_the_labeller_and_its_source_come_together():
    for overrides in (SECOND, ["train.boxes_from=run"]):
        with pytest.raises(UserError, match="boxes_from"):
            load_config("demo", overrides)
