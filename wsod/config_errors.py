"""What is wrong with a setting, in the user's terms."""

import difflib
from collections.abc import Iterator
from typing import Any, get_args

from wsod.config import Config
from wsod.method_settings import Stage
from wsod.settings import Settings, flatten


def describe(problem: Any, stages: list[str]) -> str:
    """`problem` is one of pydantic's errors, and `stages` the names of the config's stages."""
    parts = [str(part) for part in problem["loc"]]
    if parts[2:3] == ["labeller"] or parts[:2] == ["model", "roi_head"]:
        method = 3 if parts[0] == "stages" else 2
        del parts[method : method + 1]  # pydantic adds the method's name here
    key = ".".join(parts)
    if problem["type"] == "extra_forbidden":
        return f"unknown setting {key}. Did you mean {_nearest(key, problem['input'], stages)}?"
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "tuple_type":
        message = "write a list in square brackets, as [a, b]"
    given = "" if isinstance(problem["input"], dict) else f" (got {problem['input']!r})"
    return f"{key}: {message}{given}" if key else message


def _nearest(key: str, value: Any, stages: list[str]) -> str:
    """The known key most like `key`, which may be misspelt or in the wrong group."""
    typed = next(iter(flatten({key: value})), key)
    known = list(_keys(Config, ""))
    for stage in stages:
        known += _keys(Stage, f"stages.{stage}.")

    def likeness(candidate: str) -> float:
        names = typed.rpartition(".")[2], candidate.rpartition(".")[2]
        whole = difflib.SequenceMatcher(None, typed, candidate)
        return whole.ratio() + difflib.SequenceMatcher(None, *names).ratio()

    return max((name for name in known if name != key), key=likeness)


def _keys(group: type[Settings], prefix: str) -> Iterator[str]:
    for name, field in group.model_fields.items():
        yield prefix + name
        for kind in _groups(field.annotation):
            yield from _keys(kind, f"{prefix}{name}.")


def _groups(kind: Any) -> Iterator[type[Settings]]:
    if isinstance(kind, type) and issubclass(kind, Settings) and kind is not Stage:
        yield kind
    for inner in get_args(kind):
        yield from _groups(inner)
