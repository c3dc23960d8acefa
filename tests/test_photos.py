"""The practitioner's path: check, train, test, predict and export, on a folder of tagged photos."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from PIL import ExifTags, Image
from pycocotools.coco import COCO

import wsod
from wsod.cli import main
from wsod.data.images import read_image, read_picture
from wsod.data.reading import read_data
from wsod.data.scenes import HEIGHT, WIDTH, draw_scene, write_scenes
from wsod.data.voc import VocSplit
from wsod.ops import box_iou

NAMES = {"ball": "ball", "cone": "<b>cône</b>", "kite": "007", "nut": "nut & bolt"}


def write_photos(folder, count, seed=0):
    """A CSV and its photos, every third stored sideways. Returns each one's true objects."""
    (folder / "day 1").mkdir(parents=True)
    random, truth = np.random.default_rng(seed), {}
    for number in range(count):
        pixels, objects = draw_scene(random)
        name = f"day 1/{number // 2}.{'png' if number % 2 else 'JPG'}"
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = 6 if number % 3 == 0 else 1
        Image.fromarray(np.rot90(pixels, number % 3 == 0)).save(
            folder / name, exif=exif, quality=92
        )
        truth[name] = [(NAMES[kind], box) for kind, box in objects]
    rows = [f"{name},{';'.join(kind for kind, _ in own)}\n" for name, own in truth.items()]
    (folder / "tags.csv").write_text("".join(rows), encoding="utf-8")
    return truth


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The folder that holds `photos` and `run`, and the photos' true objects."""
    folder = tmp_path_factory.mktemp("user")
    truth = write_photos(folder / "photos", 120)
    places = [f"data.root={folder}/photos/tags.csv", f"output_dir={folder}/run"]
    schedule = ["train.epochs_at=400", f"cache_dir={folder}/cache", "device=cpu"]
    assert main(["train", "demo", *places, *schedule]) == 0
    return folder, truth


def share_found(truth, found):
    """Of the true objects, by image, those that a found box of the same name meets."""
    met = [
        any(
            name == label and box_iou(torch.tensor([box]) * 1.0, torch.tensor([own]) * 1.0) > 0.5
            for label, own in found.get(image, [])
        )
        for image, objects in truth.items()
        for name, box in objects
    ]
    return np.mean(met)


def test_without_boxes_the_test_is_of_held_out_tags(trained, capsys):
    folder, _ = trained
    assert main(["test", str(folder / "run")]) == 0
    assert "Tag AP" in capsys.readouterr().out
    metrics = json.loads((folder / "run/metrics.json").read_text())
    assert metrics["map"] is metrics["corloc"] is None and metrics["tag_map"] > 85

    page = (folder / "run/report.html").read_text(encoding="utf-8")
    assert "12 images of tags.csv" in page and "&lt;b&gt;cône" in page and "<b>cône" not in page
    assert all(
        link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="(.*?)"', page)
    )

    saved = ["--data", str(folder / "photos/tags.csv"), "--detections", str(folder / "run")]
    assert main(["evaluate", *saved, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["tag_ap"] == pytest.approx(metrics["tag_ap"])


def test_predict_finds_upright_objects_and_names_a_bad_file(trained, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    truth = write_photos(Path("new"), 12, seed=1)
    Path("new/cut.jpg").write_bytes(Path("new/day 1/0.JPG").read_bytes()[:900])
    Image.new("L", (1, 1)).save("new/dot.png")
    checkpoint = shutil.copy(trained[0] / "run/model.safetensors", "detector.safetensors")
    before = {file: file.read_bytes() for file in Path("new").rglob("*.*")}

    for _ in range(2):  # the second must not take the first's drawings for photos
        assert main(["predict", checkpoint, "new", "gone.jpg", "--out", "new", "device=cpu"]) == 1
        error = capsys.readouterr().err
        assert "2 images were left out" in error and "cut.jpg" in error and "gone.jpg" in error
    assert before == {file: file.read_bytes() for file in before}
    assert len(list(Path("new/drawn").rglob("*.[jJ][pP][gG]"))) == 13
    assert Image.open("new/drawn/new/day 1/0.JPG").size == (WIDTH, HEIGHT)

    entries = json.loads(Path("new/detections.json").read_text())
    found = {
        name: [(e["label"], e["box"]) for e in entries if e["image"] == f"new/{name}"]
        for name in truth
    }
    assert share_found(truth, found) > 0.8 and min(entry["score"] for entry in entries) >= 0.3

    assert main(["predict", checkpoint, "new/drawn", "--out", "new"]) == 1
    assert "could replace" in capsys.readouterr().err
    shutil.copy("new/day 1/0.JPG", "new/drawn")
    assert main(["predict", checkpoint, "new/day 1/0.JPG", "--out", "new"]) == 1
    assert Path("new/drawn/0.JPG").read_bytes() == before[Path("new/day 1/0.JPG")]


def test_predictions_can_be_scored(trained, tmp_path, capsys):
    write_scenes(tmp_path, {"test": 8}, seed=2)
    images, out = str(tmp_path / "JPEGImages"), tmp_path / "out"
    assert main(["predict", str(trained[0] / "run"), images, f"--out={out}", "--min-score=0"]) == 0
    capsys.readouterr()
    saved = ["--detections", str(out / "detections.json"), "--classes", "ball", "--json"]
    assert main(["evaluate", "--data", str(tmp_path), "--split", "test", *saved]) == 0
    assert json.loads(capsys.readouterr().out)["map"] > 70


def test_a_large_photo_is_shrunk_and_its_boxes_are_not(trained, tmp_path):
    pixels, _ = draw_scene(np.random.default_rng(3))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    large = Image.fromarray(np.rot90(pixels)).resize((HEIGHT * 35, WIDTH * 35))
    large.save(tmp_path / "large.jpg", exif=exif)
    picture = read_picture(tmp_path / "large.jpg", 160)
    assert picture.shape == (4480, 5600) and picture.pixels.shape == (560, 700, 3)

    detector = wsod.Detector.load(trained[0] / "run")
    assert detector.config.proposals.propose(tmp_path / "large.jpg")[0].tolist() == [
        0,
        0,
        5600,
        4480,
    ]
    small, big = detector.predict(pixels), detector.predict(tmp_path / "large.jpg")
    own = big.boxes[big.labels == small.labels[0]][0]
    np.testing.assert_allclose(own / 35, small.boxes[0], atol=8)


def exported(trained, out, layout, *overrides):
    assert (
        main(["export", str(trained[0] / "run"), "--format", layout, f"--out={out}", *overrides])
        == 0
    )
    return out


def test_the_three_exports_hold_the_same_boxes_of_the_tags(trained, tmp_path):
    folder, truth = trained
    coco = COCO(exported(trained, tmp_path / "coco", "coco") / "annotations.json")
    found = {image["file_name"]: [] for image in coco.imgs.values()}
    for own in coco.anns.values():
        x, y, width, height = own["bbox"]
        name = coco.cats[own["category_id"]]["name"]
        found[coco.imgs[own["image_id"]]["file_name"]].append((name, [x, y, x + width, y + height]))
    assert share_found(truth, found) > 0.8
    assert all({name for name, _ in found[i]} == {name for name, _ in truth[i]} for i in truth)
    for name in truth:  # as a reader that ignores EXIF sees it
        plain = np.asarray(Image.open(tmp_path / "coco/images" / name), float)
        assert np.abs(plain - read_image(folder / "photos" / name)).mean() < 3
    expected = np.array([box for own in found.values() for _, box in own])

    voc = VocSplit(exported(trained, tmp_path / "voc", "voc"), "trainval")
    assert (
        len(voc.paths) == 120 and voc.classes == read_data(folder / "photos/tags.csv", None).classes
    )
    np.testing.assert_allclose(voc.true_boxes(voc.classes).box, expected, atol=0.51)

    yolo = exported(trained, tmp_path / "yolo", "yolo")
    description = yaml.safe_load((yolo / "data.yaml").read_text(encoding="utf-8"))
    assert tuple(description["names"].values()) == voc.classes
    assert len(list((yolo / description["val"]).iterdir())) == 12
    files = {file.stem: file for file in yolo.glob("labels/*/*.txt")}
    rows = np.vstack([np.loadtxt(files[id_], ndmin=2) for id_ in voc.ids])
    centres, sides = rows[:, 1:3] * [WIDTH, HEIGHT], rows[:, 3:] * [WIDTH, HEIGHT]
    np.testing.assert_allclose(
        np.hstack([centres - sides / 2, centres + sides / 2]), expected, atol=0.01
    )
    assert rows[:, 0].tolist() == voc.true_boxes(voc.classes).label.tolist()
    assert all(
        (yolo / "images" / file.parent.name / f"{id_}.jpg").exists() for id_, file in files.items()
    )


def test_coco_ids_come_back_and_nothing_is_overwritten(trained, tmp_path, capsys):
    source = {
        "images": [{"id": 0, "file_name": "day 1/0.JPG"}, {"id": 40, "file_name": "day 1/1.JPG"}],
        "categories": [{"id": 1, "name": "Ball"}],
        "annotations": [{"image_id": 0, "category_id": 1}],
    }
    (tmp_path / "mine.json").write_text(json.dumps(source))
    places = [f"data.root={tmp_path / 'mine.json'}", f"data.images={trained[0] / 'photos'}"]
    coco = COCO(exported(trained, tmp_path / "out", "coco", *places) / "annotations.json")
    assert list(coco.imgs) == [0, 40] and len(coco.cats) == 4 and coco.cats[1]["name"] == "ball"
    assert {(own["image_id"], own["category_id"]) for own in coco.anns.values()} == {(0, 1)}

    assert main(["export", str(trained[0] / "run"), "--format=voc", f"--out={tmp_path}"]) == 1
    assert "is not empty" in capsys.readouterr().err


def test_coco_export_keeps_images_of_one_stem_apart(trained, tmp_path):
    for name, width in [("a.bmp", 30), ("a.jpg", 40)]:
        Image.new("RGB", (width, 20)).save(tmp_path / name)
    (tmp_path / "tags.csv").write_text("a.bmp,ball\na.jpg,ball")
    out = exported(trained, tmp_path / "out", "coco", f"data.root={tmp_path / 'tags.csv'}")
    images = COCO(out / "annotations.json").imgs.values()
    assert [Image.open(out / "images" / own["file_name"]).width for own in images] == [30, 40]


def test_check_reports_everything_at_once(tmp_path, capsys):
    write_photos(tmp_path, 6)
    assert main(["check", str(tmp_path / "tags.csv"), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["images"], report["problems"], report["proposal_recall"]) == (6, [], None)

    assert main(["check", str(tmp_path / "tags.csv"), "data.classes=[ball, bal]"]) == 1
    assert "is tagged with: bal" in capsys.readouterr().out

    (tmp_path / "day 1/0.png").write_bytes((tmp_path / "day 1/0.png").read_bytes()[:2000])
    (tmp_path / "day 1/1.png").write_text("%!PS-Adobe-3.0 EPSF-3.0")
    with (tmp_path / "day 1/2.png").open("wb") as stream:
        stream.truncate(500_000_001)
    rows = [f"day 1/{name},cat\n" for name in ("0.JPG", "0.png", "1.png", "2.png", "9.png")]
    (tmp_path / "tags.csv").write_text("".join(rows))
    assert main(["check", "--json", str(tmp_path / "tags.csv")]) == 1
    report = json.loads(capsys.readouterr().out)
    assert report["classes"] == {"cat": 5}
    causes = ["9.png", "0.png: image file is truncated", "1.png", "limit of 500 MB", "every image"]
    assert all(cause in found for cause, found in zip(causes, report["problems"], strict=True))


def test_check_counts_bad_boxes_and_measures_recall(tmp_path, capsys):
    write_scenes(tmp_path, {"trainval": 9, "test": 3})
    file = tmp_path / "Annotations/test_0000.xml"
    file.write_text(file.read_text().replace("<xmin>", "<xmin>999", 1))
    assert main(["check", str(tmp_path), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["images"] == 12 and report["proposal_recall"]["0.7"] > 90
    assert len(report["problems"]) == 1 and "test_0000" in report["problems"][0]
    assert main(["check", str(tmp_path), "proposals.max_boxes=1"]) == 0
    assert "reach 0.0% of the boxes at IoU 0.5" in capsys.readouterr().out


def test_one_class_is_learned_from_negatives_and_refused_without(tmp_path, capsys):
    write_scenes(tmp_path / "scenes", {"trainval": 150, "test": 30})
    own = ["train", "demo", f"data.root={tmp_path / 'scenes'}", f"output_dir={tmp_path / 'run'}"]
    assert main([*own, "data.classes=[ball]", "train.epochs_at=400", "test.corloc=false"]) == 0
    assert main(["test", str(tmp_path / "run")]) == 0
    assert json.loads((tmp_path / "run/metrics.json").read_text())["map"] > 70

    shutil.copytree(tmp_path / "scenes/JPEGImages", tmp_path / "photos/ball")
    assert main(["train", "photos", f"data.root={tmp_path / 'photos'}"]) == 1
    assert "ball is on every image" in capsys.readouterr().err
