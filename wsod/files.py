"""Writing files so that a crash never leaves half of one."""

import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = _scratch_name(path)
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def new_folder(path: Path) -> Iterator[Path]:
    """Yield a scratch folder that becomes `path`, absent or empty, once the block has succeeded."""
    path = path.resolve()
    with scratch_folder(_scratch_name(path)) as scratch:
        yield scratch
        if path.exists():  # it may be the working directory or a mount, which cannot be replaced
            for part in list(scratch.iterdir()):
                shutil.move(part, path)
        else:
            scratch.rename(path)


@contextmanager
def scratch_folder(path: Path) -> Iterator[Path]:
    """Yield a folder that is deleted afterwards, with all that a killed process left in it."""
    path.mkdir(parents=True, exist_ok=True)
    try:
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


def remove_stale_scratch(folder: Path) -> None:
    """Delete what killed processes left of `replacing`, at or below `folder`, over a day ago."""
    for path in folder.rglob(".*.partial"):
        with suppress(OSError):  # another user's, or another run was first
            if time.time() - path.stat().st_mtime > 24 * 3600:
                path.unlink()


def _scratch_name(path: Path) -> Path:
    return path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
