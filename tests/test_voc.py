import shutil

import pytest
from PIL import Image

from wsod.data.voc import VocSplit
from wsod.errors import UserError


def xml_object(name, box=(3, 5, 20, 25), more=""):
    tags = ("xmin", "ymin", "xmax", "ymax")
    corners = "".join(f"<{tag}>{value}</{tag}>" for tag, value in zip(tags, box, strict=True))
    return f"<object>{more}<bndbox>{corners}</bndbox><name>{name}</name></object>"


def make_voc(folder, images, split="train"):
    """`images` maps ids to the inside of their XML, or to None. Each is 40 wide and 30 high."""
    for id_, inside in images.items():
        Image.new("RGB", (40, 30)).save(fresh(folder / f"JPEGImages/{id_}.jpg"))
        if inside is not None:
            xml = f"<annotation>{inside}</annotation>"
            fresh(folder / f"Annotations/{id_}.xml").write_bytes(xml.encode())
    fresh(folder / f"ImageSets/Main/{split}.txt").write_bytes("\n".join(images).encode())
    return folder


def fresh(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def train_split(folder, images):
    return VocSplit(make_voc(folder, images), "train")


def tags(tagged):
    return [image.tags for image in tagged.images]


CAT, DOG = xml_object("cat"), xml_object("dog")
DIFFICULT = "<difficult>1</difficult>"


def test_tags_and_boxes(tmp_path):
    hard_cat = xml_object("cat", (1, 1, 40, 30), DIFFICULT)
    split = train_split(tmp_path, {"b": DOG + CAT + DOG, "a": hard_cat, "c": ""})
    assert (split.ids, split.classes, split.annotated) == (("b", "a", "c"), ("cat", "dog"), True)
    assert split.tagged().images[1].path == tmp_path / "JPEGImages/a.jpg"
    assert tags(split.tagged()) == [(0, 1), (), ()]
    assert tags(split.tagged(["dog"])) == [(0,), (), ()]
    truth = split.true_boxes(["bird", "cat"])
    assert (truth.image.tolist(), truth.label.tolist()) == ([0, 1], [1, 1])
    assert truth.box.tolist() == [[2, 4, 20, 25], [0, 0, 40, 30]]
    assert truth.difficult.tolist() == [False, True]


def test_a_class_that_tags_nothing_is_left_out_or_if_asked_for_refused(tmp_path):
    split = train_split(tmp_path, {"a": CAT + xml_object("bird", more=DIFFICULT)})
    assert split.tagged().classes == ("cat",)
    with pytest.raises(UserError, match="is tagged with: bird, dgo"):
        split.tagged(["bird", "cat", "dgo"])
    with pytest.raises(UserError, match="named twice"):
        split.tagged(["cat", "Cat"])


def test_decimals_are_read_and_parts_are_not_objects(tmp_path):
    head = xml_object("head", (4, 6, 8, 9)).replace("object>", "part>")
    split = train_split(tmp_path, {"a": xml_object("person", (3.5, " 5 ", 20.25, 25), head)})
    assert split.classes == ("person",)
    assert split.true_boxes(["person"]).box.tolist() == [[2.5, 4, 20.25, 25]]


@pytest.mark.parametrize("size", [0, 10, 45, "?"])
def test_boxes_are_clipped_to_the_image_not_to_the_stated_size(tmp_path, size):
    header = f"<filename>z.jpg</filename><size><width>{size}</width><height>{size}</height></size>"
    split = train_split(tmp_path, {"a": header + xml_object("cat", (0, -4, 50, 50))})
    assert split.true_boxes(["cat"]).box.tolist() == [[0, 0, 40, 30]]


def test_bad_boxes_are_dropped_and_counted_but_their_tags_stay(tmp_path, caplog):
    images = {
        "empty": xml_object("cat", (5, 5, 5, 9)),
        "inverted": xml_object("cat", (9, 9, 5, 5)),
        "outside": xml_object("cat", (45, 5, 60, 9)),
        "boxless": "<object><name>cat</name></object>",
        "good": CAT,
    }
    split = train_split(tmp_path, images)
    assert split.true_boxes(["cat"]).image.tolist() == [4]
    assert "Dropped 4 boxes" in caplog.text
    assert tags(split.tagged()) == [(0,)] * 5


def test_spellings_of_a_name_are_one_class(tmp_path):
    names = [" CAT\n", "Cat", "RBC", "rbc", "RBC "]
    split = train_split(tmp_path, {str(i): xml_object(name) for i, name in enumerate(names)})
    assert split.classes == ("cat", "RBC")
    assert tags(split.tagged(["Rbc", "cat"])) == [(1,), (1,), (0,), (0,), (0,)]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffa\r\n\r\n a 1 \r\nc.v2\r\n",
        "a -1\na 1  0\nc.v2\t1\n",
        "a.jpg\na 1.JPG\nc.v2.jpg\na\n",
    ],
)
def test_split_lists(tmp_path, text):
    make_voc(tmp_path, {"a": CAT, "a 1": CAT, "c.v2": CAT})
    (tmp_path / "ImageSets/Main/mine.txt").write_bytes(text.encode())
    assert VocSplit(tmp_path, "mine").ids == ("a", "a 1", "c.v2")


def test_image_file_names(tmp_path):
    make_voc(tmp_path, {"café 1.2": CAT, "day/x": CAT, "night/x": DOG})
    images = tmp_path / "JPEGImages"
    decomposed = (images / "café 1.2.jpg").rename(images / "cafe\u0301 1.2.JPG")
    for junk in ("._x.jpg", ".DS_Store", ".cache/x.jpg", "Thumbs.db"):
        fresh(images / junk).touch()
    expected = [decomposed, images / "day/x.jpg", images / "night/x.jpg"]
    assert (
        list(VocSplit(tmp_path, "train").paths) == list(VocSplit(tmp_path, None).paths) == expected
    )

    (images / "day/x.png").touch()
    with pytest.raises(UserError, match=r"x\.jpg and .*x\.png"):
        VocSplit(tmp_path, "train").tagged()


def test_devkits_and_years(tmp_path):
    devkit = tmp_path / "VOCdevkit"
    make_voc(devkit / "VOC2007", {"old": CAT})
    for root in (tmp_path, devkit, devkit / "VOC2007"):
        split = VocSplit(root, "train")
        assert (split.ids, split.year, split.eleven_points) == (("old",), 2007, True)
    with pytest.raises(UserError, match="has no VOC2012"):
        VocSplit(devkit, "train", 2012)

    make_voc(devkit / "VOC2012", {"new": CAT})
    split = VocSplit(tmp_path, "train", 2012)
    assert (split.ids, split.eleven_points) == (("new",), False)
    with pytest.raises(UserError, match="or its year"):
        VocSplit(devkit, "train")


def test_year_from_the_annotations(tmp_path):
    assert train_split(tmp_path / "x", {"a": "<folder>VOC2012</folder>"}).year == 2012
    unknown = train_split(tmp_path / "y", {"a": "<folder>2012</folder>"})
    assert (unknown.year, unknown.eleven_points) == (None, True)


@pytest.mark.parametrize(("name", "with_xml"), [("VOC2012", 0), ("VOC2012", 1), ("mine", 0)])
def test_withheld_annotations(tmp_path, name, with_xml):
    images = {str(i): CAT if i < with_xml else None for i in range(4)}
    split = VocSplit(make_voc(tmp_path / name, images, "test"), "test")
    assert (split.annotated, split.classes, len(split.paths)) == (False, (), 4)
    with pytest.raises(UserError, match="have no annotation"):
        split.true_boxes(["cat"])


@pytest.mark.parametrize(
    ("name", "split", "with_xml"),
    [("VOC2012", "test", 3), ("VOC2012", "val", 0), ("VOC2007", "test", 0), ("mine", "test", 1)],
)
def test_lost_annotations(tmp_path, name, split, with_xml):
    images = {str(i): CAT if i < with_xml else None for i in range(4)}
    with pytest.raises(UserError, match=r"3\.xml"):
        _ = VocSplit(make_voc(tmp_path / name, images, split), split).annotated


def test_missing_images_stop_training_but_not_scoring(tmp_path):
    make_voc(tmp_path, {str(i): CAT for i in range(12)})
    shutil.rmtree(tmp_path / "JPEGImages")
    split = VocSplit(tmp_path, "train")
    assert len(split.true_boxes(["cat"]).box) == 12
    with pytest.raises(UserError, match=r"(?s)0\.jpg.*9\.jpg.*and 2 more.*data/README\.md"):
        split.tagged()


def test_missing_folders_and_splits(tmp_path):
    with pytest.raises(UserError, match=r"nowhere is not a folder.*README\.md.*data\.root"):
        VocSplit(tmp_path / "nowhere", "train")
    for name in ("train", "val", "cat_val"):
        make_voc(tmp_path, {"a": CAT}, name)
    with pytest.raises(UserError, match=r"The splits there are: train, val\."):
        VocSplit(tmp_path, "test")


def test_broken_annotations_are_named_together(tmp_path):
    images = {
        "a": "<object>",
        "b": xml_object("cat", ("3,5", 5, 20, 25)),
        "c": xml_object(""),
        "d": xml_object("cat", more="<difficult>maybe</difficult>"),
        "e": xml_object("cat", (3, "nan", 20, 25)),
    }
    causes = r"(?s)a\.xml.*line 1.*b\.xml.*'3,5'.*c\.xml.*<name>.*d\.xml.*maybe.*e\.xml.*'nan'"
    with pytest.raises(UserError, match=causes):
        train_split(tmp_path, images).tagged()
