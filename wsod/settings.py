"""The base of every group of settings, and the kinds of value that recur in them."""

from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

type Tree = dict[str, Any]  # settings as nested plain values
Fraction = Annotated[float, Field(ge=0, le=1)]
Dropout = Annotated[float, Field(ge=0, lt=1)]
AbsolutePath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]

# Where things are and what computes them. No result depends on these.
PLACES = (
    *("output_dir", "cache_dir", "device", "data.workers"),
    *("data.root", "data.images", "data.test_root", "data.test_images"),
)
# When training stops, saves and looks.
PACING = ("train.max_steps", "train.*_every", "train.watch_images")


class Settings(BaseModel):
    """Validated once and never changed. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def flatten(tree: Tree, prefix: str = "") -> Tree:
    """{"a": {"b": 1}} -> {"a.b": 1}"""
    flat: Tree = {}
    for key, value in tree.items():
        name = f"{prefix}{key}"
        flat |= flatten(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return flat


def different_keys(before: Tree, now: Tree, free: Sequence[str]) -> list[str]:
    """A line for each value that differs, but for those whose keys match a pattern in `free`."""
    old, new = flatten(before), flatten(now)
    return [
        f"  {key}: was {old.get(key)}, now {new.get(key)}"
        for key in old | new
        if old.get(key) != new.get(key) and not any(fnmatch(key, pattern) for pattern in free)
    ]
