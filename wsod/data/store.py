"""Arrays made from images, on disk: a file per image, named by the image's bytes.

A changed image therefore finds no file, and a moved image finds its old one. Files appear whole or
not at all, so a pass can be stopped at any time and runs can share a store.
"""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wsod.data.images import read_image
from wsod.errors import UserError
from wsod.files import replacing
from wsod.machine import usable_cores
from wsod.progress import progress_bar


def cache_folder(cache_dir: Path | None) -> Path:
    return cache_dir or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "wsod"


@dataclass
class ArrayStore:
    title: str
    folder: Path  # its name must hold all that the arrays depend on, besides the images
    compute: Callable[[np.ndarray], np.ndarray]  # from RGB pixels; called from several threads
    typical_bytes: int

    def files_for(self, images: Sequence[Path]) -> list[Path]:
        """Each image's .npy file. Missing ones are made now."""
        with ThreadPoolExecutor(usable_cores()) as pool:
            files = list(pool.map(self._file_for, images))
            missing = [pair for pair in zip(images, files, strict=True) if not _is_whole(pair[1])]
            if not missing:
                return files
            self._check_room(len(missing))
            outcomes: Iterable[str | None] = pool.map(lambda pair: self._make(*pair), missing)
            try:
                outcomes = progress_bar(outcomes, self.title, "image", total=len(missing))
                problems = [problem for problem in outcomes if problem]
            finally:
                pool.shutdown(cancel_futures=True)  # so that Ctrl-C does not wait for the rest
        if problems:
            raise UserError("\n".join(["replace or remove these images:", *problems]))
        return files

    def _file_for(self, image: Path) -> Path:
        with image.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
        return self.folder / digest[:2] / f"{digest[2:32]}.npy"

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
        try:
            pixels = read_image(image)
        except UserError as error:
            return str(error)
        array = self.compute(pixels)
        with replacing(file) as scratch, scratch.open("wb") as stream:
            np.save(stream, array)
        return None


def _is_whole(file: Path) -> bool:
    try:
        np.load(file, mmap_mode="r")
    except (FileNotFoundError, EOFError, ValueError):
        return False
    return True
