"""Finding things in a VOC folder: the folder itself, its files and its split lists."""

import re
from collections.abc import Collection, Container
from pathlib import Path

from wsod.data.finding import IMAGE_SUFFIXES, visible_files
from wsod.data.text import composed, listing, read_text
from wsod.errors import UserError

WHERE_TO_GET_DATA = (
    "data/README.md says how to get the data and lay it out; "
    "the `data.root` setting (or the command's data argument) says where it is."
)


def year_in(name: str) -> int | None:
    match = re.search(r"VOC[ _-]?(20\d\d)(?!\d)", name, re.IGNORECASE)
    return int(match[1]) if match else None


def find_folder(root: Path, year: int | None) -> Path:
    """The data set's own folder: `root`, or one in a devkit at or just below `root`."""
    root = Path(root).expanduser()
    found = _voc_folders(root)
    if not found:
        cause = "holds neither JPEGImages nor a VOCdevkit" if root.is_dir() else "is not a folder"
        raise UserError(f"No VOC data: {root} {cause}. {WHERE_TO_GET_DATA}")

    matching = [path for path in found if year is None or folder_year(path) in (year, None)]
    if not matching:
        raise UserError(f"{root} has no VOC{year}, only:{listing(found)}{WHERE_TO_GET_DATA}")
    if len(matching) > 1:
        raise UserError(
            f"{root} holds several data sets:{listing(matching)}"
            "Give the path of one of them, or its year (data.year=..., or --year)."
        )
    return matching[0]


def folder_year(folder: Path) -> int | None:
    return year_in(folder.absolute().name)


def is_voc(root: Path) -> bool:
    return bool(_voc_folders(root))


def _voc_folders(root: Path) -> list[Path]:
    if _is_voc_folder(root):
        return [root]
    return sorted(filter(_is_voc_folder, [*root.glob("VOC*"), *root.glob("VOCdevkit/VOC*")]))


def _is_voc_folder(folder: Path) -> bool:
    return (folder / "JPEGImages").is_dir() or (folder / "ImageSets").is_dir()


def files_by_id(folder: Path, suffixes: Collection[str]) -> dict[str, list[str]]:
    """The visible files at or below `folder`. An id is the relative path less its suffix."""
    files: dict[str, list[str]] = {}
    for name in visible_files(folder, suffixes):
        files.setdefault(composed(name.rpartition(".")[0]), []).append(f"{folder}/{name}")
    return files


def read_split(folder: Path, split: str, known_ids: Container[str]) -> tuple[str, ...]:
    """The ids that a split lists, in order and once each."""
    path = folder / "ImageSets" / "Main" / f"{split}.txt"
    if not path.is_file():
        splits = split_names(folder)
        there = f"The splits there are: {', '.join(splits)}." if splits else "There are no splits."
        raise UserError(f"No split '{split}': {path} is missing. {there} {WHERE_TO_GET_DATA}")
    lines = filter(None, map(str.strip, read_text(path).splitlines()))
    ids = tuple(dict.fromkeys(_listed_id(line, known_ids) for line in lines))
    if not ids:
        raise UserError(f"{path} lists no images. Put one image id on each line.")
    return ids


def _listed_id(line: str, known_ids: Container[str]) -> str:
    if line in known_ids:  # "photo 1" can be a whole name.
        return line
    # A per-class list names the whole split, and its second column says whether the class is
    # absent (-1), only difficult (0) or present (1). Every image stays; tags come from the XML.
    name = re.sub(r"\s+(-1|0|\+?1)$", "", line)
    stem, dot, suffix = name.rpartition(".")
    return stem if name not in known_ids and dot + suffix.lower() in IMAGE_SUFFIXES else name


def split_names(folder: Path) -> list[str]:
    """The data set's lists, without the per-class ones such as `cat_val`."""
    names = files_by_id(folder / "ImageSets" / "Main", [".txt"])
    return sorted(name for name in names if name.partition("_")[2] not in names)
