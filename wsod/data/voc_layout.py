"""Finding things in a VOC folder: the folder itself, its files and its split lists."""

import os
import re
import unicodedata
from collections.abc import Collection, Container, Sequence
from pathlib import Path

from wsod.errors import UserError

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
WHERE_TO_GET_DATA = (
    "data/README.md says how to get the data and lay it out; "
    "the `data.root` setting (or the command's data argument) says where it is."
)
_MAX_LISTED = 10


def listing(items: Sequence[object]) -> str:
    """Indented lines for an error message, cut off at a readable number."""
    lines = [f"\n  {item}" for item in items[:_MAX_LISTED]]
    if len(items) > _MAX_LISTED:
        lines.append(f"\n  ... and {len(items) - _MAX_LISTED} more")
    return "".join(lines) + "\n"


def composed(name: str) -> str:
    """One spelling for accents, which macOS stores apart from their letters."""
    return unicodedata.normalize("NFC", name)


def year_in(name: str) -> int | None:
    match = re.search(r"VOC[ _-]?(20\d\d)(?!\d)", name, re.IGNORECASE)
    return int(match[1]) if match else None


def find_folder(root: Path, year: int | None) -> Path:
    """The data set's own folder: `root`, or one in a devkit at or just below `root`."""
    root = Path(root).expanduser()
    if _is_voc_folder(root):
        found = [root]
    else:
        below = [*root.glob("VOC*"), *root.glob("VOCdevkit/VOC*")]
        found = sorted(filter(_is_voc_folder, below))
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


def _is_voc_folder(folder: Path) -> bool:
    return (folder / "JPEGImages").is_dir() or (folder / "ImageSets").is_dir()


def files_by_id(folder: Path, suffixes: Collection[str]) -> dict[str, list[str]]:
    """The visible files at or below `folder`. An id is the relative path less its suffix."""
    files: dict[str, list[str]] = {}
    for parent, subfolders, names in os.walk(folder, followlinks=True):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        for name in names:
            stem, dot, suffix = name.rpartition(".")
            if dot + suffix.lower() in suffixes and not name.startswith("."):
                files.setdefault(composed(prefix + stem), []).append(f"{parent}/{name}")
    return files


def read_split(folder: Path, split: str, known_ids: Container[str]) -> tuple[str, ...]:
    """The ids that a split lists, in order and once each."""
    path = folder / "ImageSets" / "Main" / f"{split}.txt"
    if not path.is_file():
        splits = _split_names(path.parent)
        there = f"The splits there are: {', '.join(splits)}." if splits else "There are no splits."
        raise UserError(f"No split '{split}': {path} is missing. {there} {WHERE_TO_GET_DATA}")
    lines = filter(None, map(str.strip, read_text(path).splitlines()))
    ids = tuple(dict.fromkeys(_listed_id(line, known_ids) for line in lines))
    if not ids:
        raise UserError(f"{path} lists no images. Put one image id on each line.")
    return ids


def read_text(path: Path) -> str:
    try:
        return composed(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from error


def _listed_id(line: str, known_ids: Container[str]) -> str:
    if line in known_ids:  # "photo 1" can be a whole name.
        return line
    # A per-class list names the whole split, and its second column says whether the class is
    # absent (-1), only difficult (0) or present (1). Every image stays; tags come from the XML.
    name = re.sub(r"\s+(-1|0|\+?1)$", "", line)
    stem, dot, suffix = name.rpartition(".")
    return stem if name not in known_ids and dot + suffix.lower() in IMAGE_SUFFIXES else name


def _split_names(folder: Path) -> list[str]:
    """The lists in `folder`, without the per-class ones such as `cat_val`."""
    names = files_by_id(folder, [".txt"])
    return sorted(name for name in names if name.partition("_")[2] not in names)
