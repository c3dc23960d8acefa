"""Proposals on disk: a file per image, named by the image's bytes, in a folder per setting.

A changed image or setting therefore finds no file, and a moved image finds its old one. Files
appear whole or not at all, so a pass can be stopped at any time and runs can share the store.
"""

import hashlib
import os
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveInt

from wsod.data.images import read_image
from wsod.errors import UserError
from wsod.files import replacing
from wsod.machine import usable_cores
from wsod.progress import progress_bar
from wsod.proposals import search
from wsod.settings import Settings

STORE_FORMAT = 1


class ProposalSettings(Settings):
    max_side: Annotated[int, Field(ge=32)] = search.MAX_SIDE  # of the copy that is searched
    max_boxes: PositiveInt = search.MAX_BOXES

    def propose(self, image: np.ndarray) -> np.ndarray:
        return search.selective_search(image, max_side=self.max_side, max_boxes=self.max_boxes)


class ProposalStore:
    def __init__(self, cache_dir: Path | None, settings: ProposalSettings) -> None:
        user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        method = f"search{search.VERSION}-side{settings.max_side}-boxes{settings.max_boxes}"
        self.folder = (cache_dir or user_cache / "wsod") / f"proposals-v{STORE_FORMAT}" / method
        self.settings = settings

    def files_for(self, images: Sequence[Path]) -> list[Path]:
        """Each image's .npy file of float32 boxes [R, 4], best first. Missing ones are made now."""
        with ThreadPoolExecutor(usable_cores()) as pool:
            files = list(pool.map(self._file_for, images))
            missing = [pair for pair in zip(images, files, strict=True) if not _is_whole(pair[1])]
            outcomes: Iterable[str | None] = pool.map(lambda pair: self._make(*pair), missing)
            try:
                if missing:
                    outcomes = progress_bar(outcomes, "proposals", "image", total=len(missing))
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

    def _make(self, image: Path, file: Path) -> str | None:
        """Returns what is wrong with the image, if anything."""
        try:
            boxes = self.settings.propose(read_image(image))
        except UserError as error:
            return str(error)
        with replacing(file) as scratch, scratch.open("wb") as stream:
            np.save(stream, boxes)
        return None


def _is_whole(file: Path) -> bool:
    try:
        np.load(file)
    except (FileNotFoundError, EOFError, ValueError):
        return False
    return True
