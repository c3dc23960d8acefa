"""The commands, as a user runs them."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import wsod
from wsod.cli import main
from wsod.config_files import load_config
from wsod.data.scenes import write_scenes
from wsod.engine.checkpoint import Checkpoint
from wsod.engine.testing import measure

ROOT = Path(__file__).parent.parent


@pytest.fixture
def scenes(tmp_path):
    write_scenes(tmp_path / "scenes", {"trainval": 10, "test": 6})
    return tmp_path / "scenes"


def train(scenes, run, *overrides):
    own = [f"data.root={scenes}", f"output_dir={run}", "train.max_steps=4", "device=cpu"]
    return main(["train", "demo", *own, *overrides])


def weights(run):
    return load_file(run / "model.safetensors")


def test_the_demo_localises(tmp_path, device, capsys):
    assert main(["demo", "--out", str(tmp_path), f"device={device}"]) == 0
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["map"] > 85 and metrics["corloc"] > 85
    assert (tmp_path / "detections.jpg").stat().st_size > 0
    assert "CorLoc" in capsys.readouterr().out

    second = ["stages={}", "stages.detect={labeller: {method: given}, regress: true}"]
    second += ["wsddn_weight=0", f"train.boxes_from={tmp_path}", f"cache_dir={tmp_path / 'cache'}"]
    assert train(tmp_path / "scenes", tmp_path / "frcnn", *second, "train.max_steps=150") == 0
    assert main(["test", str(tmp_path / "frcnn"), "test.corloc=false"]) == 0
    assert json.loads((tmp_path / "frcnn/metrics.json").read_text())["map"] > 60

    # Training is what does it, not the proposals alone.
    assert train(tmp_path / "scenes", tmp_path / "untrained", "train.max_steps=1") == 0
    assert main(["test", str(tmp_path / "untrained"), "test.corloc=false"]) == 0
    assert json.loads((tmp_path / "untrained/metrics.json").read_text())["map"] < 30


def test_the_tools_run_from_anywhere_and_evaluate_agrees(tmp_path, scenes, capsys):
    def tool(name, *arguments):
        command = [sys.executable, ROOT / "tools" / name, *arguments]
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True)

    overrides = ["data.root=scenes", "output_dir=run", "train.epochs=30"]
    tool("train.py", ROOT / "configs/demo.yaml", *overrides)
    assert "mean" in tool("test.py", "run").stdout

    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    found = ["--detections", str(tmp_path / "run/detections")]
    assert main(["evaluate", "--data", str(scenes), "--split", "test", *found, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["ap"] == pytest.approx(metrics["ap"])
    assert metrics["map"] > 0 and metrics["step"] == 150

    run = ["--detections", str(tmp_path / "run")]
    assert main(["evaluate", "--data", str(scenes), "--split", "trainval", *run, "--json"]) == 0
    again = json.loads(capsys.readouterr().out)
    assert again["corloc"] == pytest.approx(metrics["corloc"]) and again["map"] is None


def test_the_run_holds_its_config_and_every_curve(tmp_path, scenes):
    run = tmp_path / "run"
    assert train(scenes, run, "train.log_every=2") == 0
    assert (
        load_config(run / "config.resolved.yaml").model_dump(mode="json")
        == Checkpoint.open(run).config
    )

    assert len({path.stat().st_mode for path in run.iterdir() if path.is_file()}) == 1

    events = EventAccumulator(str(run / "tensorboard")).Reload()
    losses = ["total", "image", "slv_class", "slv_offset", *(f"refine_class_{k}" for k in "123")]
    counts = ["slv", *(f"refine_{k}" for k in "123")]
    assert set(events.Tags()["scalars"]) == {
        *(f"loss/{name}" for name in losses),
        *(f"pseudo_boxes/{name}" for name in counts),
        *(f"pseudo_box_corloc/{name}" for name in counts),
        *("ramp/refine", "ramp/slv", "learning_rate"),
    }
    assert set(events.Tags()["images"]) == {"pseudo_boxes/refine", "pseudo_boxes/slv"}
    ramp = [(event.step, event.value) for event in events.Scalars("ramp/slv")]
    assert ramp == [(2, pytest.approx(1 / 7.5)), (4, pytest.approx(3 / 7.5))]


@pytest.mark.parametrize("optimiser", ["sgd", "adamw"])
def test_resuming_gives_the_bits_of_an_unbroken_run(tmp_path, scenes, device, optimiser):
    settings = [f"train.optimiser={optimiser}", "model.roi_head.dropout=0.3", f"device={device}"]
    with torch.backends.cudnn.flags(enabled=True, deterministic=True):
        assert train(scenes, tmp_path / "whole", *settings, "train.max_steps=7") == 0
        for stop in (3, 7, 7):
            assert train(scenes, tmp_path / "broken", *settings, f"train.max_steps={stop}") == 0
    whole, broken = weights(tmp_path / "whole"), weights(tmp_path / "broken")
    assert whole.keys() == broken.keys()
    assert all(torch.equal(whole[name], broken[name]) for name in whole)


def test_true_boxes_do_not_reach_training(tmp_path, scenes):
    train(scenes, tmp_path / "one")
    for file in (scenes / "Annotations").iterdir():
        file.write_text(file.read_text().replace("<xmax>", "<xmax>1"))
    train(scenes, tmp_path / "two")
    one, two = weights(tmp_path / "one"), weights(tmp_path / "two")
    assert all(torch.equal(one[name], two[name]) for name in one)


def test_another_run_is_refused_and_left_whole(tmp_path, scenes, capsys):
    run = tmp_path / "run"
    train(scenes, run)
    before = {
        name: (run / name).read_bytes() for name in ("model.safetensors", "config.resolved.yaml")
    }
    assert train(scenes, run, "train.lr=0.5", "train.max_steps=9") == 1
    assert "train.lr: was 0.001, now 0.5" in capsys.readouterr().err
    assert train(scenes, run, "data.train_split=test") == 1
    assert "the training images or their tags" in capsys.readouterr().err
    assert before == {name: (run / name).read_bytes() for name in before}


def test_a_loss_that_is_not_finite_stops_the_run_unsaved(tmp_path, scenes, capsys):
    assert train(scenes, tmp_path / "run", "train.lr=1e30") == 1
    assert "is nan at step 2, on images trainval_" in capsys.readouterr().err
    assert not (tmp_path / "run/model.safetensors").exists()


def test_testing_refuses_what_would_give_a_wrong_figure(tmp_path, scenes, capsys):
    run = tmp_path / "run"
    train(scenes, run)
    assert main(["test", str(run)]) == 0
    before = (run / "metrics.json").read_text()

    for override in ("stages.slv=null", "data.classes=[ball, nut]", "model.offset_scales=[1, 1]"):
        assert main(["test", str(run), override]) == 1
        assert "training has fixed" in capsys.readouterr().err
    for file in (scenes / "Annotations").glob("test_*"):
        file.write_text(file.read_text().replace("<name>", "<name>other "))
    assert main(["test", str(run)]) == 1
    assert "no boxes of the classes" in capsys.readouterr().err
    assert (run / "metrics.json").read_text() == before


def test_a_diverged_network_is_not_scored(tmp_path, scenes, capsys):
    train(scenes, tmp_path / "run", "train.lr=1e30", "train.max_steps=1")
    assert main(["test", str(tmp_path / "run")]) == 1
    assert "test_0000.jpg: the network's outputs are not finite" in capsys.readouterr().err


def test_corloc_comes_before_the_threshold_and_the_cap(tmp_path, scenes):
    train(scenes, tmp_path / "run", "train.epochs=20", "train.max_steps=null")
    usual, strict = (
        measure(wsod.Detector.load(tmp_path / "run", overrides))
        for overrides in ([], ["test.min_score=1", "test.max_detections=1"])
    )
    assert strict.map == 0 < usual.map and strict.corloc == usual.corloc > 0


def test_the_checkpoint_alone_predicts(tmp_path, scenes):
    train(scenes, tmp_path / "run")
    image = shutil.copy(scenes / "JPEGImages/test_0000.jpg", tmp_path)
    expected = wsod.Detector.load(tmp_path / "run").predict(image)
    checkpoint = shutil.move(tmp_path / "run/model.safetensors", tmp_path / "detector.safetensors")
    shutil.rmtree(scenes)
    detector = wsod.Detector.load(checkpoint)
    assert detector.classes == ("ball", "cone", "kite", "nut")
    assert len(expected.boxes) and (detector.predict(image).boxes == expected.boxes).all()


def test_propose_fills_the_store(tmp_path, scenes):
    assert main(["propose", str(scenes), f"cache_dir={tmp_path / 'cache'}"]) == 0
    assert len(list((tmp_path / "cache").rglob("*.npy"))) == 16


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train voc07/slv_vgg16 data.root=nowhere", "data/README.md"),
        ("train demo data.root=scenes data.classes=[bal]", "is tagged with: bal"),
        ("train demo data.root=scenes device=cuda:99", "device=auto"),
        ("train demo data.root=scenes train.max_step=2", "Did you mean train.max_steps"),
        ("test nowhere", "no checkpoint at nowhere"),
        ("test scenes/JPEGImages/test_0000.jpg", "not a wsod checkpoint"),
    ],
)
def test_mistakes_get_a_message_and_leave_nothing(scenes, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(scenes.parent)
    assert main(arguments.split()) == 1
    assert message in capsys.readouterr().err
    assert list(scenes.parent.iterdir()) == [scenes]


def test_help_and_evaluate_do_not_import_torch():
    code = (
        "import sys, wsod.cli as c, wsod.evaluation; [__import__(f'wsod.cli.{v}') for v in c.VERBS]"
    )
    check = "; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code + check], cwd=ROOT).returncode == 0
