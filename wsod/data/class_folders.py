"""Tags from folders: one for each class, with negative examples beside them."""

import filecmp
from collections import defaultdict
from pathlib import Path

from wsod.data.finding import PHOTO_SUFFIXES, visible_files
from wsod.data.split import Annotation, Object, Split
from wsod.data.tag_table import read_tag_table
from wsod.data.text import NO_TAG, class_key, composed, split_role, tidied
from wsod.errors import UserError

# What wsod itself writes: by a file that marks it, the folder beside that file with its images.
_OUTPUTS = {
    "*/model.safetensors": "",
    "detections.json": "drawn",
    "*/detections.json": "drawn",
    "*/annotations.json": "images",
    "*/data.yaml": "images",
    "*/ImageSets": "JPEGImages",
}


def read_class_folders(root: Path) -> Split:
    """`root/CLASS/...`, or `root/train/CLASS/...` beside `root/test/CLASS/...`."""
    outputs = tuple(
        f"{(mark.parent / images).relative_to(root).as_posix()}/"
        for pattern, images in _OUTPUTS.items()
        for mark in root.glob(pattern)
    )
    found = list(visible_files(root, PHOTO_SUFFIXES))
    names = [name for name in found if not name.startswith(outputs)]
    roles = {split_role(name.partition("/")[0]) if "/" in name else None for name in names}
    is_divided = {"train", "test"} <= roles or roles == {"train"}
    if is_divided:  # a part without class folders is unlabelled, not negative
        parts = {name.partition("/")[0] for name in names if name.count("/") > 1}
        names = [name for name in names if name.partition("/")[0] in filter(split_role, parts)]

    files, objects = _images_and_tags(root, names, is_divided)
    _refuse_if_a_table_says_otherwise(root, {o.name for own in objects.values() for o in own})
    if not objects:
        raise UserError(
            f"{root} has no subfolder per class with images in it. Give such a folder, a CSV of "
            "tags, a COCO JSON file or a VOC folder; data/README.md says how to get VOC."
        )
    marked = [i for i in files if is_divided and split_role(i.partition("/")[0]) == "test"]
    unused = sorted({*found} - {*names})
    return Split(
        root,
        "all",
        tuple(sorted(files)),
        files,
        {id_: Annotation(objects[id_]) for id_ in files},
        notes=[
            f"{len(unused)} images, such as {first}, are in no class's folder and are not used."
            for first in unused[:1]
        ],
        test_ids=frozenset(marked),
    )


def _images_and_tags(
    root: Path, names: list[str], is_divided: bool
) -> tuple[dict[str, Path], dict[str, list[Object]]]:
    files: dict[str, Path] = {}
    objects: dict[str, list[Object]] = defaultdict(list)
    namesakes: dict[tuple[str, int], list[str]] = defaultdict(list)
    for name in names:
        file, id_ = root / name, composed(name)
        if file.exists():  # a photo copied into two folders is one image with two tags
            alike = namesakes[file.name, file.stat().st_size]
            id_ = next((i for i in alike if filecmp.cmp(files[i], file, shallow=False)), id_)
            alike.append(id_)
        files.setdefault(id_, file)
        folders = name.split("/")[is_divided:-1]
        if folders and class_key(folders[0]) not in NO_TAG:
            objects[id_].append(Object(tidied(folders[0])))
    return files, objects


def _refuse_if_a_table_says_otherwise(root: Path, classes: set[str]) -> None:
    """Else folders such as day1 and day2 would be learned as classes."""
    for name in visible_files(root, (".csv", ".tsv"), max_depth=0):
        try:
            tagged = read_tag_table(root / name).classes
        except UserError:
            continue  # some other table
        if not set(map(class_key, tagged)) <= set(map(class_key, classes)):
            raise UserError(
                f"{root / name} has tags that the subfolders of {root} do not name. Give that "
                "file as the data or, to take the subfolders as the classes, move it away."
            )
