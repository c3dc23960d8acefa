"""Submission files, and `wsod evaluate` on them."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from test_voc import make_voc, xml_object

from wsod.cli import main
from wsod.errors import UserError
from wsod.evaluation import Detections, read_submission, write_submission

CHECKOUT = Path(__file__).parents[1]
PUBLISHED = CHECKOUT.parent / "shared/samples/published_ap.json"
LINE = "a 0.5 3 5 20 25\n"


def write_files(folder, files):
    folder.mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / name).write_bytes(text.encode())
    return folder


def read_cat(folder, text):
    write_files(folder, {"comp4_det_test_cat.txt": text})
    return read_submission(folder, "test", ["b", "a"], ["cat"])


def test_files_are_one_based_and_inclusive(tmp_path):
    found = read_cat(tmp_path, LINE)
    assert (found.image.tolist(), found.score.tolist()) == ([1], [0.5])
    assert found.box.tolist() == [[2, 4, 20, 25]]
    write_submission(tmp_path, "val", found, ["b", "a"], ["cat", "dog"])
    assert (tmp_path / "comp4_det_val_cat.txt").read_text() == LINE
    assert (tmp_path / "comp4_det_val_dog.txt").read_text() == ""


def test_round_trip_keeps_tiny_scores_and_awkward_names(tmp_path):
    rng = np.random.default_rng(0)
    ids, classes = ["my photo 1", "café.v2"], ["../../up", "light", "traffic_light", "Big Cat"]
    found = Detections(
        image=rng.integers(2, size=40),
        label=np.repeat(np.arange(4), 10),
        score=(10 ** rng.uniform(-30, 0, 40)).astype(np.float32),
        box=np.sort(rng.uniform(0, 500, (40, 4))).astype(np.float32),
    )
    write_submission(tmp_path / "out", "my_val", found, ids, classes)
    assert {path.parent for path in tmp_path.rglob("*.txt")} == {tmp_path / "out"}
    again = read_submission(tmp_path / "out", "my_val", ids, classes)
    for field in ("image", "label", "score"):
        np.testing.assert_array_equal(getattr(again, field), getattr(found, field))
    np.testing.assert_allclose(again.box, found.box, atol=1e-6)


def test_crlf_bom_blank_lines_and_tabs_read_the_same(tmp_path):
    found = read_cat(tmp_path, "\ufeffa\t5e-1\t3  5 20.0 25 \r\n\r\n  \r\n a 0.5 3 5 20 25")
    assert found.box.tolist() == [[2, 4, 20, 25]] * 2
    assert found.score.tolist() == [0.5, 0.5]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("c 0.5 1 1 2 2", "no image with the id 'c'"),
        ("a 0.5 1 1 2", "expected"),
        ("a 0,5 1 1 2 2", "expected"),
        ("a nan 1 1 2 2", "not finite"),
        ("a 0.5 1 1 inf 2", "not finite"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, cause):
    with pytest.raises(UserError, match=f"comp4_det_test_cat.txt, line 3: .*{cause}"):
        read_cat(tmp_path, f"{LINE}\n{line}\n")


def test_boxes_given_as_width_and_height_are_remarked_on(tmp_path, caplog):
    read_cat(tmp_path, "a 0.5 30 30 10 10")
    assert "1 boxes end before they start" in caplog.text


@pytest.mark.parametrize(
    "prefix", ["comp3_det_test", "comp4_1f0c-9a_det_test", "comp4-77_det_test", "comp4_det_my_val"]
)
def test_other_file_names(tmp_path, prefix):
    files = {f"{prefix}_Traffic_light.txt": LINE, f"{prefix}_light.txt": ""}
    write_files(tmp_path, files | {f"._{prefix}_light.txt": "junk"})
    found = read_submission(tmp_path, "test", ["a"], ["light", "traffic_light"])
    assert found.label.tolist() == [1]


def test_the_set_named_for_the_split_wins_and_rival_sets_are_refused(tmp_path):
    write_files(tmp_path, {"comp4_det_val_cat.txt": LINE * 2, "comp4_det_test_cat.txt": LINE})
    assert len(read_submission(tmp_path, "val", ["a"], ["cat"]).score) == 2
    with pytest.raises(UserError, match="several sets"):
        read_submission(tmp_path, "train", ["a"], ["cat"])


def test_a_missing_class_file_is_named(tmp_path):
    write_files(tmp_path, {"comp4_det_test_cat.txt": LINE, "comp4_det_val_dog.txt": LINE})
    with pytest.raises(UserError, match=r"comp4_det_test_dog\.txt"):
        read_submission(tmp_path, "test", ["a"], ["cat", "dog"])


@pytest.fixture
def command(tmp_path):
    """One of two cats is found, and the dog is not."""
    images = {"a": xml_object("cat") + xml_object("dog"), "b": xml_object("cat")}
    data = make_voc(tmp_path / "data", images, split="test")
    files = {"comp4_det_test_cat.txt": LINE, "comp4_det_test_dog.txt": ""}
    found = write_files(tmp_path / "found", files)
    return ["evaluate", "--data", str(data), "--split", "test", "--detections", str(found)]


def test_the_command_prints_a_table_and_writes_json(command, tmp_path, capsys):
    assert main([*command, "--out", str(tmp_path / "metrics.json")]) == 0
    assert capsys.readouterr().out.splitlines()[-1].split() == ["mean", "27.27", "25.00"]
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["ap"] == pytest.approx({"cat": 600 / 11, "dog": 0})


def test_the_command_takes_a_year_and_classes(command, capsys):
    assert main([*command, "--json", "--year", "2012", "--classes", "cat"]) == 0
    assert json.loads(capsys.readouterr().out)["ap"] == {"cat": 50}


def test_the_command_refuses_a_split_without_annotations(command, tmp_path, capsys):
    for path in tmp_path.rglob("*.xml"):
        path.unlink()
    assert main(command) == 1
    assert "no annotations to score against" in capsys.readouterr().err


def test_the_command_imports_nothing_heavy(command):
    script = (
        f"import sys, wsod.cli; assert wsod.cli.main({command}) == 0; "
        "assert not {'torch', 'numba', 'cv2', 'pydantic'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=CHECKOUT, check=True)


@pytest.mark.skipif(
    not (os.getenv("WSOD_VOC2007") and os.getenv("WSOD_DETECTIONS") and PUBLISHED.exists()),
    reason="needs WSOD_VOC2007, WSOD_DETECTIONS and the published APs",
)
def test_published_aps(capsys):
    data, found = os.environ["WSOD_VOC2007"], os.environ["WSOD_DETECTIONS"]
    assert (
        main(["evaluate", "--data", data, "--split", "test", "--detections", found, "--json"]) == 0
    )
    published = {name: 100 * ap for name, ap in json.loads(PUBLISHED.read_text()).items()}
    assert json.loads(capsys.readouterr().out)["ap"] == pytest.approx(published, abs=0.001)
