"""Tags as users bring them: CSV, folders and COCO JSON."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from wsod.config import DataSettings
from wsod.data.partition import splits_to_score, training_split
from wsod.data.reading import read_data
from wsod.data.store import fingerprints
from wsod.errors import UserError

TAGS = {"a.jpg": ["cat"], "b.jpg": ["cat", "dog"], "c.jpg": [], "d.jpg": ["dog"]}


def make_images(folder, names):
    for number, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        pixels = np.random.default_rng(number).integers(256, size=(30, 40, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(folder / name, "JPEG")


def tags_of(root, **options):
    tagged = read_data(root, "train", **options).tagged()
    return {image.id: [tagged.classes[tag] for tag in image.tags] for image in tagged.images}


def table(folder, text, names=TAGS):
    make_images(folder, names)
    (folder / "tags.csv").write_bytes(text.encode())
    return folder / "tags.csv"


TABLES = {
    "plain": "image,tags\na.jpg,cat\nb.jpg,cat;dog\nc.jpg,\nd.jpg,dog\n",
    "no title row": "a.jpg,cat\nb.jpg,cat|dog\nc.jpg\nd.jpg,dog",
    "Excel": "\ufeffsep=;\r\nBild;Wörter\r\na.jpg;cat\r\n;\r\n\r\n"
             "b.jpg;cat, dog\r\nc.jpg;\r\nd.jpg;dog",
    "tabs": "file\tlabel\na.jpg\t Cat \nb.jpg\tcat,DOG\nc.jpg\t\nd.jpg\tdog\n",
    "title line": "My pets,\nimage,tags\na.jpg,cat\nb.jpg,\"cat, dog\"\nc.jpg,\nd.jpg,dog\n",
    "unquoted commas": "image,tags\na.jpg,cat\nb.jpg,cat,dog\nc.jpg,\nd.jpg,dog\n",
    "spaces": "id,labels\na,cat\nb,cat dog\nc,\nd,dog\n",
    "a row per tag": "image,tag\nb.jpg,cat\na.jpg,cat\nb.jpg,dog\nc.jpg,\nd.jpg,dog\nd.jpg,dog",
    "a column per tag": "image,tag 1,tag 2\na.jpg,cat,\nb.jpg,dog,cat\nc.jpg,,\nd.jpg,,dog",
    "0 and 1": "image,cat,dog,bird\na.jpg,1,0,0\nb.jpg,1,1,0\nc.jpg,0,0,0\nd.jpg,0,1,0",
    "crosses": "image;note;cat;dog\na.jpg;dark;x;\nb.jpg;;TRUE;X\nc.jpg;sea;;\nd.jpg;;false;1",
    "pandas": ",tags,path\n0,['cat'],a.jpg\n1,\"['cat', 'dog']\",b.jpg\n"
              "2,[],c.jpg\n3,['dog'],d.jpg",
    "other columns": "filename,width,class\n./a.jpg,1,cat\nb.jpg,1,cat\n"
                     "B.JPG,1,dog\nc.jpg,1,\nd.jpg,1,dog",
    "R": '"","image","tags"\n"1","a.jpg","cat"\n"2","b.jpg","cat;dog"\n"3","c.jpg",NA\n4,d,dog',
    "numpy": "image,label,label_name\na,2,{'cat'}\nb,3,['cat' 'dog']\nc,0,none\nd,4,('dog')",
    "line breaks": 'image,tags\ra.jpg,cat\rb.jpg,"cat\ndog"\rc.jpg,\rd.jpg,dog\r',
}  # fmt: skip


@pytest.mark.parametrize("layout", TABLES)
def test_every_layout_gives_the_same_tags(tmp_path, layout):
    assert tags_of(table(tmp_path, TABLES[layout])) == TAGS


def test_names_of_several_words_stay_whole(tmp_path):
    path = table(tmp_path, "a.jpg,hot  dog\nb.jpg,dog\n")
    assert tags_of(path) == {"a.jpg": ["hot dog"], "b.jpg": ["dog"]}
    assert "2 images beside the others" in read_data(path, "train").notes[0]


def test_numbers_as_classes_and_as_names(tmp_path):
    text = ",id,label\n1,2,0\n2,1,7\n"
    assert tags_of(table(tmp_path, text, ["1.jpg", "2.jpg"])) == {"1.jpg": ["7"], "2.jpg": ["0"]}


def test_two_columns_that_could_name_the_images_are_refused(tmp_path):
    with pytest.raises(UserError, match="columns 1 and 2 could both"):
        tags_of(table(tmp_path, "no,nr,label\n1,2,cat\n2,1,dog\n", ["1.jpg", "2.jpg"]))


def test_a_photo_named_like_a_title(tmp_path):
    path = table(tmp_path, "image,tags\nimage,cat\nb,dog\n", ["image.jpg", "b.jpg"])
    assert tags_of(path) == {"image.jpg": ["cat"], "b.jpg": ["dog"]}


def test_bare_names_may_lie_in_several_folders(tmp_path):
    path = table(tmp_path, "a,cat\nb,cat\nc,dog", ["x/a.jpg", "x/b.jpg", "y/c.jpg"])
    assert list(tags_of(path)) == ["x/a.jpg", "x/b.jpg", "y/c.jpg"]


def test_images_are_found_below_the_table_or_where_told(tmp_path):
    names = ["img/day/x.jpg", "img/night/x.jpg", "img/cafe\u0301 1.2.JPG"]
    path = table(tmp_path, "day\\x.jpg,cat\nnight/x.jpg,dog\ncafé 1.2.jpg,\n", names)
    expected = {"day/x.jpg": ["cat"], "night/x.jpg": ["dog"], "café 1.2.JPG": []}
    assert tags_of(path) == {f"img/{name}": tags for name, tags in expected.items()}
    shutil.move(tmp_path / "img", tmp_path / ".elsewhere")
    assert tags_of(path, images=tmp_path / ".elsewhere") == expected


@pytest.mark.parametrize(
    ("name", "images"),
    [
        ("tags.csv", "a.jpg c.jpg old/b.jpg"),
        ("train.csv", "train/a.jpg train/c.jpg test/b.jpg"),
        ("val.csv", "train2017/a.jpg train2017/b.jpg train2017/c.jpg"),
    ],
)
def test_a_namesake_in_another_folder_is_not_taken(tmp_path, name, images):
    path = table(tmp_path, "a.jpg,cat\nb.jpg,dog\nc.jpg,", images.split())
    with pytest.raises(UserError, match=r"(?s)missing.*b\.jpg"):
        tags_of(path.rename(tmp_path / name))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "No cell"),
        ("image,tags\nx.jpg,cat\n", "No cell"),
        ("x.jpg,cat\na.jpg,cat\ny.jpg,dog\n", r"(?s)missing \(2\).*x\.jpg.*y\.jpg"),
        ("image,animal,place\na.jpg,cat,garden\n", "which of the columns animal, place"),
        ("a.jpg,1,0\nb.jpg,0,1\n", "no title row"),
        ("image,cat\na.jpg,1\nb.jpg,2\nc.jpg,0\n", "line 3, column cat: 2"),
        ('image,tags\na.jpg,"cat\nb.jpg,dog\n', r"(?s)line 2.*quotation"),
        ("image,tags\na.jpg,cat\n,dog\n", r"(?s)name no image.*line 3"),
        ("image,tags,split\na.jpg,cat,tset\n", "line 2: tset"),
        ("image,label\na.jpg,1\nb.jpg,0\n", "could be two classes"),
        ("image,animal,reviewed\na.jpg,cat,yes\n", "which of the columns"),
        ("image,cat,dog\na.jpg,2,0\nb.jpg,3,1\n", "which of the columns"),
        ("image,tags,date\na.jpg,cat,dog,2024-05-01\n", "line 2 has more cells"),
        ("a.jpg,3,4,20,30,cat\n", "no title row"),
        ("a.jpg,cat,train\nb.jpg,dog,test\n", "no title row"),
        ("x,cat\na,cat\nb,dog\n", r"missing \(1\)"),
        ("image,tags\na.jpg,\n", "no image has a tag"),
    ],
)
def test_unclear_tables_are_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        tags_of(table(tmp_path, text))


def test_other_encodings_and_huge_tables_are_refused(tmp_path):
    path = table(tmp_path, "")
    path.write_bytes("a.jpg,café".encode("cp1252"))
    with pytest.raises(UserError, match="Save it as UTF-8"):
        tags_of(path)
    with path.open("wb") as stream:
        stream.truncate(100_000_001)
    with pytest.raises(UserError, match="limit of 100 MB"):
        tags_of(path)


def test_a_folder_per_class(tmp_path):
    make_images(tmp_path, ["cat/1.jpg", "Dog /old/1.JPG", "cat/2.png", "3.jpg", "negatives/4.jpg"])
    make_images(tmp_path, ["cat/._1.jpg", "__MACOSX/cat/1.jpg", ".DS_Store", "run/found.jpg"])
    make_images(tmp_path, ["found/drawn/1.jpg"])
    (tmp_path / "found/detections.json").touch()
    (tmp_path / "run/model.safetensors").touch()
    (tmp_path / "cat/loop").symlink_to(tmp_path)
    shutil.copy(tmp_path / "cat/2.png", tmp_path / "Dog ")
    assert tags_of(tmp_path) == {
        "cat/1.jpg": ["cat"],
        "Dog /old/1.JPG": ["dog"],
        "Dog /2.png": ["cat", "dog"],
        "3.jpg": [],
        "negatives/4.jpg": [],
    }


def test_train_and_test_folders_are_not_classes(tmp_path):
    make_images(tmp_path, ["train/cat/1.jpg", "train/train/2.jpg", "val/cat/3.jpg"])
    make_images(tmp_path, ["preview.png", "test/unlabelled.jpg"])
    assert len(read_data(tmp_path, None).ids) == 3
    train = training_split(DataSettings(root=tmp_path))
    assert (train.classes, train.ids) == (
        ("cat", "train"),
        ("train/cat/1.jpg", "train/train/2.jpg"),
    )


def test_split_folders_without_classes_are_refused(tmp_path):
    with pytest.raises(UserError, match="no subfolder per class"):
        tags_of(coco_file(tmp_path).parent.parent)


def test_folders_are_not_classes_where_a_table_says_otherwise(tmp_path):
    table(tmp_path, "day1/a.jpg,cat\nday2/b.jpg,dog", ["day1/a.jpg", "day2/b.jpg"])
    with pytest.raises(UserError, match=r"tags\.csv has tags"):
        tags_of(tmp_path)


def coco_file(folder, **changes):
    make_images(folder, [f"{part}/{name}" for part in ("train2017", "val2017") for name in TAGS])
    content = {
        "images": [
            {"id": id_, "file_name": name, "width": -1, "height": -1}
            for id_, name in zip((0, 7, 9, 300), TAGS, strict=True)
        ],
        "categories": [
            {"id": 0, "name": "dog"},
            {"id": 17, "name": " Cat"},
            {"id": 3, "name": "x"},
        ],
        "annotations": [
            {"id": 1, "image_id": 0, "category_id": 17, "bbox": [1, 2.5, 100, 10]},
            {"id": 1, "image_id": "7", "category_id": 17, "bbox": [0, 0, 9, 9], "iscrowd": 1},
            {"id": 1, "image_id": 7, "category_id": 0, "bbox": [5, 5, 0, 4], "segmentation": []},
            {"image_id": 300, "category_id": 0},
        ],
    }
    path = folder / "annotations/instances_val2017.json"
    path.parent.mkdir()
    path.write_text(json.dumps(content | changes), encoding="utf-8-sig")
    return path


def test_coco(tmp_path):
    path = coco_file(tmp_path)
    assert tags_of(path) == TAGS
    split = read_data(path, "train")
    assert {file.parent.name for file in split.paths} == {"val2017"}
    truth, dropped = split.sift_boxes(["cat", "dog"])
    assert truth.box.tolist() == [[1, 2.5, 40, 12.5], [0, 0, 9, 9]]
    assert truth.difficult.tolist() == [False, True] and dropped == ["b.jpg: dog", "d.jpg: dog"]
    with pytest.raises(UserError, match=r"(?s)fit several files.*data\.images"):
        tags_of(path.rename(path.with_name("all.json")))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"images": [{"id": 1}]}, r"images\.0\.file_name: Field required"),
        ({"images": []}, "lists no images"),
        ({"annotations": [{"image_id": 5, "category_id": 0}]}, "nothing has the image_id 5"),
        ({"annotations": [{"image_id": 0, "category_id": 5}]}, "nothing has the category_id 5"),
        ({"categories": [{"id": 0, "name": "a"}, {"id": 0, "name": "b"}]}, "a and b have the"),
    ],
)
def test_bad_coco_is_refused(tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        tags_of(coco_file(tmp_path, **changes))


def test_held_out_images_cover_each_class_and_never_include_a_trained_one(tmp_path):
    names = [f"{name}/{i}.jpg" for name, count in [("cat", 30), ("dog", 10)] for i in range(count)]
    make_images(tmp_path, [*names, "bird/0.jpg", "none.jpg"])
    data = DataSettings(root=tmp_path)
    train = training_split(data)
    seen = set(fingerprints(train.paths))
    test, trained = splits_to_score(data, seen, corloc=True)
    assert sorted(Path(id_).parent.name for id_ in test.ids) == ["cat", "cat", "cat", "dog"]
    assert trained.ids == train.ids and len(train.ids) == 38

    (tmp_path / "cat").rename(tmp_path / "Cat")
    shutil.copy(tmp_path / "bird/0.jpg", tmp_path / "bird/copy.jpg")
    assert len(splits_to_score(data, seen, corloc=False)[0].ids) == 4
    with pytest.raises(UserError, match="seen every image"):
        splits_to_score(data, set(fingerprints(read_data(tmp_path, None).paths)), corloc=False)


def test_a_split_column_decides(tmp_path):
    text = "image,split,tags\na.jpg,train,cat\nb.jpg,Test,dog\nc.jpg,,\n"
    assert training_split(DataSettings(root=table(tmp_path, text))).ids == ("a.jpg", "c.jpg")
