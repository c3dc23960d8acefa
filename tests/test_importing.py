"""Other projects' proposal files."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

from wsod.cli import main, propose
from wsod.data.scenes import write_scenes
from wsod.data.voc import VocSplit
from wsod.proposals.importing import FORMATS
from wsod.proposals.store import ProposalSettings, ProposalStore

IDS = ["000012", "2008_000005"]
BOXES = [np.array([[0, 0, 160, 128], [10, 20, 150, 60]]), np.array([[5, 6, 30, 40], [1, 1, 9, 9]])]
SCORES = np.array([0.9, 0.1])
MATLAB = [(boxes + np.array([1, 1, 0, 0]))[:, [1, 0, 3, 2]].astype(float) for boxes in BOXES]
INCLUSIVE = [(boxes - [0, 0, 1, 1]).astype(np.uint16) for boxes in BOXES]


@pytest.fixture(autouse=True)
def voc(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_scenes(Path("voc"), {"trainval": 2})
    for part in ("JPEGImages", "Annotations"):
        for file, id_ in zip(sorted(Path("voc", part).iterdir()), IDS, strict=True):
            file.rename(file.with_stem(id_))
    Path("voc/ImageSets/Main/trainval.txt").write_text("\n".join(IDS))


def cells(values):
    array = np.empty((1, len(values)), object)
    for index, value in enumerate(values):
        array[0, index] = value
    return array


def write(layout, protocol=2):
    """The boxes in that layout, worst first where there are scores."""
    numbers, scores = [12, 2008000005], [SCORES[::-1]] * 2
    if layout == "fast_rcnn":
        savemat("file", {"boxes": cells(MATLAB)}, appendmat=False)
    elif layout == "edge_boxes":
        content = {"images": IDS, "boxes": [own[::-1] for own in MATLAB], "boxScores": scores}
        savemat("file", {key: cells(own) for key, own in content.items()}, appendmat=False)
    elif layout in ("mcg", "fast_rcnn_demo"):
        Path("file").mkdir()
        for id_, matlab, inclusive in zip(IDS, MATLAB, INCLUSIVE, strict=True):
            if layout == "mcg":
                savemat(f"file/{id_}.mat", {"boxes": matlab[::-1], "scores": scores[0][:, None]})
            else:
                savemat(f"file/{id_}_boxes.mat", {"boxes": inclusive})
    elif layout == "detectron2":
        boxes = [np.asfortranarray(own[::-1], ">f4") for own in BOXES]
        content = {"ids": IDS, "boxes": boxes, "objectness_logits": scores}
    else:
        names = (
            {"indexes": list(np.array(numbers))} if layout == "pcl" else {"ids": np.array(numbers)}
        )
        content = {"boxes": [own[::-1] for own in INCLUSIVE], "scores": scores, **names}
    if not Path("file").exists():
        Path("file").write_bytes(pickle.dumps(content, protocol))


def import_as(layout):
    options = ["--from=file", f"--format={layout}", "--split=trainval"]
    return main(["propose", "voc", *options, "proposals.imported=theirs"])


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize("layout", propose.FORMATS)
def test_every_format_gives_the_same_boxes(layout, protocol):
    assert tuple(FORMATS) == propose.FORMATS
    write(layout, protocol)
    assert import_as(layout) == 0
    store = ProposalStore(None, ProposalSettings(imported="theirs"))
    stored = [np.load(file).tolist() for file in store.files_for(VocSplit("voc", "trainval").paths)]
    assert stored == [boxes.tolist() for boxes in BOXES]


def test_training_uses_them_and_says_when_they_are_missing(capsys):
    command = ["train", "demo", "data.root=voc", "proposals.imported=theirs", "train.max_steps=1"]
    write_scenes(Path("more"), {"trainval": 9})
    assert main([*command, "data.root=more"]) == 1
    assert "have no proposals named theirs" in capsys.readouterr().err
    write("pcl")
    Path("voc/Annotations/000012.xml").write_text("<annotation/>")
    assert import_as("pcl") == 0 and main(command) == 0
    assert not list(Path().rglob("search*"))


def test_swapped_axes_and_other_formats_are_refused(capsys):
    savemat("file", {"boxes": cells(INCLUSIVE)}, appendmat=False)
    assert import_as("fast_rcnn") == 1
    assert "000012 is 160x128" in capsys.readouterr().err and not list(Path().rglob("*.npy"))
    for layout in ("edge_boxes", "pcl"):
        assert import_as(layout) == 1
        assert f"not in the format {layout}" in capsys.readouterr().err


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("made",)


@pytest.mark.parametrize("payload", [MakesAFolder(), np.array([MakesAFolder()])])
def test_a_pickle_runs_no_code(capsys, payload):
    Path("file").write_bytes(pickle.dumps({"ids": [12], "boxes": [payload]}))
    assert import_as("pcl") == 1
    assert "not in the format pcl" in capsys.readouterr().err and not Path("made").exists()
