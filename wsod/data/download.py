"""PASCAL VOC's official archives."""

import hashlib
import logging
import shutil
import tarfile
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from wsod.errors import UserError
from wsod.files import new_folder
from wsod.progress import progress_bar

logger = logging.getLogger(__name__)

SITE = "https://thor.robots.ox.ac.uk/pascal/VOC"
# Each archive's MD5, as torchvision has it too.
ARCHIVES = {
    "voc2007": {
        "VOCtrainval_06-Nov-2007.tar": "c52e279531787c972589f7e41ab4ae64",
        "VOCtest_06-Nov-2007.tar": "b6e924de25625d8de591ea690078ad9f",
    },
    "voc2012": {"VOCtrainval_11-May-2012.tar": "6cd6e144f989b92b3379bac3b3de84fd"},
}
_TIMEOUT_SECONDS = 60
_CHUNK_BYTES = 2**20


def download(name: str, folder: Path, site: str = SITE) -> Path:
    """Into `folder`/VOCdevkit, beside the archives. An existing data set is left as it is."""
    inner = Path("VOCdevkit", name.upper())
    if (folder / inner).exists():
        logger.info("%s is there already. To download it again, remove it", folder / inner)
        return folder / inner
    folder.mkdir(parents=True, exist_ok=True)
    for archive, md5 in ARCHIVES[name].items():
        _fetch(f"{site.rstrip('/')}/{name}/{archive}", folder / archive, md5)
    with new_folder(folder / inner) as scratch:
        for archive in ARCHIVES[name]:
            _unpack(folder / archive, inner, scratch)
    return folder / inner


def _fetch(url: str, path: Path, md5: str) -> None:
    if path.exists():
        if _md5(path) != md5:
            raise UserError(f"{path} is not the official archive: its MD5 differs. Move it away")
        return
    part = path.with_name(f"{path.name}.part")
    try:
        _complete(url, part)
    except (OSError, HTTPException, ValueError) as error:
        raise UserError(
            f"could not download {url}: {error}. The same command again carries on; "
            f"or give --site, or put the archive in {path.parent}"
        ) from None
    if _md5(part) != md5:
        part.unlink()
        raise UserError(f"{url} gave a file with the wrong MD5, which was deleted. Try again")
    part.replace(path)


def _complete(url: str, part: Path) -> None:
    """Add what `part` lacks, or start over if the server sends only whole files."""
    have = part.stat().st_size if part.exists() else 0
    request = Request(url, headers={"Range": f"bytes={have}-"} if have else {})
    try:
        response = urlopen(request, timeout=_TIMEOUT_SECONDS)
    except HTTPError as error:
        if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # nothing is left
        raise
    have *= response.status == HTTPStatus.PARTIAL_CONTENT
    total = have + int(response.headers.get("Content-Length", 0))
    bar = progress_bar(None, part.stem, "B", unit_scale=True, initial=have, total=total)
    with response, bar, part.open("ab" if have else "wb") as file:
        while chunk := response.read(_CHUNK_BYTES):
            bar.update(file.write(chunk))
    if part.stat().st_size < total:
        raise ConnectionError("the connection ended early")


def _md5(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _unpack(archive: Path, inner: Path, target: Path) -> None:
    """Takes plain files below `inner` only: no link, device or path that leads elsewhere."""
    with tarfile.open(archive) as tar:
        for member in progress_bar(tar.getmembers(), "unpacking", "file"):
            name = Path(member.name)
            if member.isdir():
                continue
            source = tar.extractfile(member) if member.isfile() else None
            if source is None or not name.is_relative_to(inner) or ".." in name.parts:
                raise UserError(f"{archive} holds {member.name}, which is no plain file in {inner}")
            path = target / name.relative_to(inner)
            path.parent.mkdir(parents=True, exist_ok=True)
            with source, path.open("wb") as file:
                shutil.copyfileobj(source, file)
