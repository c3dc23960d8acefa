"""Finding image files: all of a folder's, or those that a table names."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from wsod.data.split import Problem
from wsod.data.text import composed, split_role

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".avif", ".gif")
# Taken for images, so that they are named as unreadable and not passed over.
PHOTO_SUFFIXES = (*IMAGE_SUFFIXES, ".jfif", ".heic", ".heif")
SEARCH_DEPTH = 4  # of folders, when a table's names are not relative to the table

_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir")


def visible_files(
    folder: Path, suffixes: Collection[str], max_depth: int | None = None
) -> Iterator[str]:
    """Relative paths, with forward slashes, of the files at or below `folder`, in a fixed order."""
    above: dict[str, tuple[str, ...]] = {str(folder): (os.path.realpath(folder),)}
    for parent, subfolders, names in os.walk(folder, followlinks=True):
        parts, chain = Path(parent).relative_to(folder).parts, above.pop(parent)
        wanted = []
        for name in sorted(subfolders) if len(parts) != max_depth else ():
            real = os.path.realpath(Path(parent, name))  # so that a link upwards is not followed
            if not name.startswith(".") and name not in _SYSTEM_FOLDERS and real not in chain:
                wanted.append(name)
                above[os.path.join(parent, name)] = (*chain, real)  # noqa: PTH118
        subfolders[:] = wanted
        prefix = "".join(f"{part}/" for part in parts)
        for name in sorted(names):
            if not name.startswith(".") and f".{name.rpartition('.')[2].lower()}" in suffixes:
                yield prefix + name


class ImageFinder:
    """Names may be in another letter case, lack their suffix, or be relative to a subfolder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def exact(self, name: str) -> Path | None:
        path = self.folder / name.replace("\\", "/")
        return path if os.path.isfile(path) else None  # noqa: PTH113 - Path's raises on long names

    def matches(self, name: str) -> dict[str, list[Path]]:
        """The files whose paths end with `name`, by what comes before it."""
        key = composed(name).casefold().replace("\\", "/").removeprefix("./")
        found = defaultdict(list)
        for folded, relative in self._by_last_part.get(key.rpartition("/")[2], ()):
            if f"/{folded}".endswith(f"/{key}"):
                found[folded.removesuffix(key)].append(self.folder / relative)
        return found

    def find_all(self, names: Sequence[str], hint: str) -> tuple[dict[str, Path], list[Problem]]:
        """The files by name. `hint` tells apart subfolders that hold the same names."""
        files = {name: path for name in names if (path := self.exact(name))}
        rest = {name: self.matches(name) for name in names if name not in files}
        bases = [""] if files else _starting_folders(list(rest.values()), hint)
        missing, unclear = [], []
        for name, own in rest.items():
            paths = [path for base, found in own.items() if base in bases for path in found]
            if len(paths) == 1:
                files[name] = paths[0]
            elif paths:
                unclear.append(f"{name}: {' or '.join(map(str, paths))}")
            else:
                missing.append(self.folder / name)
        advice = "Correct the names, or set data.images to the folder that they start from."
        return files, [
            Problem("These images are missing", missing, advice),
            Problem("These names fit several files", unclear, advice),
        ]

    @cached_property
    def _by_last_part(self) -> dict[str, list[tuple[str, str]]]:
        index = defaultdict(list)
        for relative in visible_files(self.folder, PHOTO_SUFFIXES, SEARCH_DEPTH):
            folded = composed(relative).casefold()
            for spelling in (folded, folded.rpartition(".")[0]):
                index[spelling.rpartition("/")[2]].append((spelling, relative))
        return index


def _starting_folders(matches: Sequence[Collection[str]], hint: str) -> Collection[str]:
    """Of the subfolders where each name is found, those that the names may start from.

    Once names repeat between folders, a namesake elsewhere is another photo and must not stand in.
    """
    counts = Counter(base for own in matches for base in own)
    if "" in counts:
        return [""]
    words = re.findall(r"[a-z]+\d*", hint.casefold())
    roles = {split_role(word) for word in words} - {None}
    parts = {base: Path(base).name for base in counts if split_role(Path(base).name)}
    if named := [base for base, name in parts.items() if name in words]:
        return named  # train2017 for instances_train2017.json
    if roles and "trainval" not in words:
        counts = Counter(
            {b: n for b, n in counts.items() if b not in parts or split_role(parts[b]) in roles}
        )
    if any(len(counts.keys() & own) > 1 for own in matches):
        return [base for base, count in counts.items() if count == max(counts.values())]
    return counts
