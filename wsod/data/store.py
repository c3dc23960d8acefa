"""Arrays made from images, on disk: a file per image, named by the image's bytes.

A changed image therefore finds no file, and a moved image finds its old one. Files appear whole or
not at all, so a pass can be stopped at any time and runs can share a store.
"""

import hashlib
import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wsod.data.images import check_file_size
from wsod.errors import UserError
from wsod.files import remove_stale_scratch, replacing
from wsod.machine import each_on_all_cores


def cache_folder(cache_dir: Path | None) -> Path:
    return cache_dir or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "wsod"


@dataclass
class ArrayStore:
    title: str
    folder: Path  # its name must hold all that the arrays depend on, besides the images
    compute: Callable[[Path], np.ndarray]  # from an image file; called from several threads
    typical_bytes: int

    def files_for(self, images: Sequence[Path]) -> list[Path]:
        """Each image's .npy file. Missing ones are made now."""
        files = self.places(images)
        missing = [pair for pair in zip(images, files, strict=True) if not _is_whole(pair[1])]
        if not missing:
            return files
        self._check_room(len({file for _, file in missing}))
        remove_stale_scratch(self.folder)
        outcomes = each_on_all_cores(lambda pair: self._make(*pair), missing, self.title)
        if problems := [problem for problem in outcomes if problem]:
            raise UserError("\n".join(["replace or remove these images:", *problems]))
        return files

    def places(self, images: Sequence[Path]) -> list[Path]:
        """Where each image's file is, or will be."""
        digests = each_on_all_cores(_digest, images)
        return [self.folder / digest[:2] / f"{digest[2:32]}.npy" for digest in digests]

    def _check_room(self, count: int) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        needed, free = count * self.typical_bytes, shutil.disk_usage(self.folder).free
        if needed > free:
            raise UserError(
                f"the {self.title} of {count} images need about {needed / 1e9:.1f} GB, but "
                f"{self.folder} has {free / 1e9:.1f} GB free. Set cache_dir to a larger disk"
            )

    def _make(self, image: Path, file: Path) -> str | None:
        """Returns what is wrong with the image, if anything."""
        if _is_whole(file):  # made meanwhile, for a copy of the image or by another run
            return None
        try:
            array = self.compute(image)
        except UserError as error:
            return str(error)
        save_array(file, array)
        return None


def save_array(file: Path, array: np.ndarray) -> None:
    with replacing(file) as scratch, scratch.open("wb") as stream:
        np.save(stream, array)


def fingerprints(images: Sequence[Path]) -> list[int]:
    """A number for each file's bytes, which fits int64."""
    return [int(digest[:15], 16) for digest in each_on_all_cores(_digest, images)]


def _digest(image: Path) -> str:
    check_file_size(image)
    with image.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _is_whole(file: Path) -> bool:
    try:
        np.load(file, mmap_mode="r")
    except (FileNotFoundError, EOFError, ValueError):
        return False
    return True
