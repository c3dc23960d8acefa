"""Tags from folders: one for each class, with negative examples beside them."""

import filecmp
from collections import defaultdict
from pathlib import Path

from wsod.data.finding import PHOTO_SUFFIXES, visible_files
from wsod.data.split import Annotation, Object, Split
from wsod.data.tag_table import TEST_NAMES, TRAIN_NAMES, read_tag_table
from wsod.data.text import class_key, composed, tidied
from wsod.errors import UserError

NEGATIVE_FOLDERS = ("negative", "negatives", "untagged", "none", "background")
_RUN_MARK = "model.safetensors"


def read_class_folders(root: Path) -> Split:
    """`root/CLASS/...`, or `root/train/CLASS/...` beside `root/test/CLASS/...`."""
    runs = tuple(f"{file.parent.name}/" for file in root.glob(f"*/{_RUN_MARK}"))
    names = [name for name in visible_files(root, PHOTO_SUFFIXES) if not name.startswith(runs)]
    tops = {class_key(name.partition("/")[0]) for name in names}
    is_divided = tops <= {*TRAIN_NAMES, *TEST_NAMES} and any(n.count("/") > 1 for n in names)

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
        if folders and class_key(folders[0]) not in NEGATIVE_FOLDERS:
            objects[id_].append(Object(tidied(folders[0])))

    _refuse_if_a_table_says_otherwise(root, {o.name for own in objects.values() for o in own})
    if not objects:
        raise UserError(
            f"{root} has no subfolder with images. Give a folder with one subfolder per class, a "
            "CSV of tags, a COCO JSON or a VOC folder; data/README.md says how to get VOC."
        )
    marked = [i for i in files if is_divided and class_key(i.partition("/")[0]) in TEST_NAMES]
    annotations = {id_: Annotation(objects[id_]) for id_ in files}
    return Split(root, "all", tuple(sorted(files)), files, annotations, test_ids=frozenset(marked))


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
