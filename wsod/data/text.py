"""Names and text as users write them, and lists of them in messages."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from wsod.errors import UserError

MAX_TEXT_BYTES = 1_000_000_000
NO_TAG = (  # as a folder's name or in a cell
    *("negative", "negatives", "untagged", "background"),
    *("none", "null", "na", "n/a", "nan", "-"),
)
_SPLIT_ROLES = {
    **dict.fromkeys(["train", "training", "trainval"], "train"),
    **dict.fromkeys(["test", "testing", "val", "valid", "validation"], "test"),
}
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


def tidied(name: str) -> str:
    return composed(" ".join(name.split()))


def class_key(name: str) -> str:
    """What is equal for two spellings of one class."""
    return tidied(name).casefold()


def split_role(name: str) -> str | None:
    """Whether a name such as val2017 is that of a "train" or a "test" split, or of neither."""
    return _SPLIT_ROLES.get(re.sub(r"[ _-]?\d+$", "", class_key(name)))


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    if path.stat().st_size > max_bytes:
        raise UserError(f"{path} is over the limit of {max_bytes // 10**6} MB for its kind.")
    try:
        return composed(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from error
