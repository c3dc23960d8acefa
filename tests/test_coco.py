"""COCO's figures and files, and data sets in several parts."""

import json
import shutil
import tarfile

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from wsod.cli import main
from wsod.config_files import load_config
from wsod.data.partition import training_split
from wsod.data.scenes import write_scenes
from wsod.data.voc import VocSplit
from wsod.engine.checkpoint import Checkpoint


@pytest.fixture
def coco(tmp_path):
    """Scenes as COCO lays its data out, with ids that have gaps, masks' areas and crowds."""
    write_scenes(tmp_path / "scenes", {"train": 12, "val": 10})
    (tmp_path / "annotations").mkdir()
    for name in ("train", "val"):
        split = VocSplit(tmp_path / "scenes", name)
        truth = split.true_boxes(split.classes)
        (tmp_path / f"{name}2017").mkdir()
        for path in split.paths:
            shutil.move(path, tmp_path / f"{name}2017")
        sides = truth.box[:, 2:] - truth.box[:, :2]
        content = {
            "info": {},
            "images": [{"id": 3 * i + 5, "file_name": p.name} for i, p in enumerate(split.paths)],
            "categories": [{"id": 90 - 7 * c, "name": n} for c, n in enumerate(split.classes)],
            "annotations": [
                {
                    "id": n + 1,
                    "image_id": 3 * int(truth.image[n]) + 5,
                    "category_id": 90 - 7 * int(truth.label[n]),
                    "bbox": [*truth.box[n, :2].tolist(), *sides[n].tolist()],
                    "area": float(sides[n].prod()) * (0.5, 1, 6)[n % 3],
                    "iscrowd": int(n % 7 == 3),
                }
                for n in range(len(sides))
            ],
        }
        (tmp_path / f"annotations/instances_{name}2017.json").write_text(json.dumps(content))
    return [tmp_path / f"annotations/instances_{name}2017.json" for name in ("train", "val")]


def official(truth, results):
    objects = COCO(truth)
    evaluation = COCOeval(objects, objects.loadRes(str(results)), "bbox")
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    return [100 * value for value in evaluation.stats if value >= 0]


def evaluate(truth, results, capsys):
    capsys.readouterr()
    code = main(["evaluate", "--data", str(truth), "--detections", str(results), "--json"])
    out, err = capsys.readouterr()
    return err if code else json.loads(out)["coco"]


def test_the_figures_are_those_of_pycocotools_on_the_files(coco, tmp_path, capsys):
    random, results = np.random.default_rng(0), tmp_path / "results.json"
    entries = [
        own | {"bbox": (own["bbox"] + random.normal(0, 3, 4)).tolist(), "score": random.random()}
        for own in json.loads(coco[1].read_text())["annotations"] * 3
    ]
    results.write_text(json.dumps(entries))
    ours = evaluate(coco[1], results, capsys)
    assert list(ours.values()) == pytest.approx(official(coco[1], results))
    assert len(ours) == 12 and 5 < ours["AP"] < ours["AP50"] < 100

    results.write_text(json.dumps([entries[0] | {"category_id": 1}]))
    assert "category ids" in evaluate(coco[1], results, capsys)
    results.write_text(json.dumps([entries[0] | {"image_id": 1}]))
    assert "not in the split" in evaluate(coco[1], results, capsys)
    results.write_text("[]")
    assert evaluate(coco[1], results, capsys)["AP"] == 0


def test_one_json_trains_and_another_tests(coco, tmp_path, capsys):
    run, places = tmp_path / "run", [f"data.root={coco[0]}", f"data.test_root={coco[1]}"]
    assert main(["train", "demo", *places, f"output_dir={run}", "train.epochs=6"]) == 0
    assert len(Checkpoint.open(run).seen) == 12  # none is held out
    assert main(["test", str(run)]) == 0
    assert "COCO AP50" in capsys.readouterr().out and "AP50" in (run / "report.html").read_text()
    metrics, results = json.loads((run / "metrics.json").read_text()), "coco_results.json"
    expected = official(coco[1], run / "detections" / results)
    assert list(metrics["coco"].values()) == pytest.approx(expected) and max(expected) > 0
    assert metrics["corloc"] is not None
    assert evaluate(coco[1], run, capsys) == pytest.approx(metrics["coco"])

    assert main(["test", str(run), f"data.test_root={coco[0]}"]) == 1
    assert "training has seen every image" in capsys.readouterr().err

    secret = json.loads(coco[1].read_text())
    del secret["annotations"]
    coco[1].write_text(json.dumps(secret))
    assert main(["test", str(run), f"output_dir={tmp_path / 'dev'}"]) == 0
    again = tmp_path / "dev/detections" / results
    assert again.read_text() == (run / "detections" / results).read_text()


def test_two_years_train_as_one_set(tmp_path, capsys):
    write_scenes(tmp_path / "VOC2007", {"trainval": 6, "test": 3})
    write_scenes(tmp_path / "VOC2012", {"trainval": 9})  # with some of the same ids
    data = load_config("voc0712/slv_vgg16", [f"data.root={tmp_path}"]).data
    years = [VocSplit(tmp_path, "trainval", year) for year in (2007, 2012)]
    both = training_split(data).tagged()
    assert [(image.path, image.tags) for image in both.images] == [
        pair for own in years for pair in zip(own.paths, own.tags(both.classes), strict=True)
    ]

    train = ["train", "demo", f"data.root={tmp_path}", "data.year=2007", "train.max_steps=2"]
    assert main([*train, "data.extra_years=[2012]", f"output_dir={tmp_path / 'run'}"]) == 0
    assert main(["test", str(tmp_path / "run")]) == 0
    assert main([*train, "data.extra_years=[2007]", f"output_dir={tmp_path / 'twice'}"]) == 1
    assert "twice" in capsys.readouterr().err


def test_voc_2012_test_gives_the_servers_archive(tmp_path):
    scenes, run = tmp_path / "VOC2012", tmp_path / "run"
    write_scenes(scenes, {"trainval": 10, "test": 6})
    for file in (scenes / "Annotations").glob("test_*"):
        file.unlink()
    assert (
        main(["train", "demo", f"data.root={scenes}", f"output_dir={run}", "train.epochs=1"]) == 0
    )
    assert main(["test", str(run)]) == 0
    metrics = json.loads((run / "metrics.json").read_text())
    assert metrics["map"] is None and metrics["corloc"] is not None

    names = [f"comp4_det_test_{name}.txt" for name in metrics["classes"]]
    with tarfile.open(run / "submission.tar.gz") as archive:
        assert archive.getnames() == [f"results/VOC2012/Main/{name}" for name in names]
        lines = archive.extractfile(archive.getnames()[0]).read()
    assert lines.startswith(b"test_") and lines == (run / "detections" / names[0]).read_bytes()
