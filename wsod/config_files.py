"""Configs from YAML, with `base:` inheritance and key=value overrides."""

import copy
import difflib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import ValidationError

from wsod.config import Config, Stage
from wsod.errors import UserError
from wsod.settings import Settings

Tree = dict[str, Any]

# A wheel has the configs inside the package, a checkout beside it.
_PACKAGE = Path(__file__).parent
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def load_config(name: str | Path, overrides: Sequence[str] = ()) -> Config:
    """`name` is a file, or a shipped config such as voc07/slv_vgg16."""
    return make_config(_read_with_bases(_find(str(name), Path()), ()), overrides)


def make_config(tree: Tree, overrides: Sequence[str] = ()) -> Config:
    """Validate nested settings, after applying overrides such as train.lr=1e-3."""
    tree = copy.deepcopy(tree)
    for override in overrides:
        _apply(tree, override)
    try:
        return Config.model_validate(tree)
    except ValidationError as error:
        problems = [_describe(problem, tree) for problem in error.errors()]
        raise UserError("\n".join(problems)) from None


def config_yaml(config: Config) -> str:
    return yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def flatten(tree: Tree, prefix: str = "") -> Tree:
    """{"a": {"b": 1}} -> {"a.b": 1}"""
    flat: Tree = {}
    for key, value in tree.items():
        name = f"{prefix}{key}"
        flat |= flatten(value, f"{name}.") if isinstance(value, dict) else {name: value}
    return flat


class _Loader(yaml.SafeLoader):
    """Leaves scalars as text for the settings' types to read, so that a class can be named 007."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, form) for tag, form in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        keys = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in keys[:index]:
                raise yaml.MarkedYAMLError(None, None, f"{key.value} is set twice", key.start_mark)
        return super().construct_mapping(node, deep)


def _parse(text: str | bytes, source: object) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise UserError(f"{source} is not valid YAML: {error}") from None


def _find(name: str, folder: Path) -> Path:
    for place in (folder, SHIPPED):
        for path in (place / Path(name).expanduser(), place / f"{name}.yaml"):
            if path.is_file():
                return path.resolve()
    shipped = sorted(path.relative_to(SHIPPED).with_suffix("") for path in SHIPPED.rglob("*.yaml"))
    raise UserError(f"no config {name}. Give a YAML file or one of: {', '.join(map(str, shipped))}")


def _read_with_bases(path: Path, heirs: tuple[Path, ...]) -> Tree:
    if path in heirs:
        raise UserError(f"{path} is its own base")
    tree = _parse(path.read_bytes(), path) or {}
    if not isinstance(tree, dict):
        raise UserError(f"{path} should hold `key: value` lines")
    name = tree.pop("base", None)
    if name is None:
        return tree
    base = _read_with_bases(_find(str(name), path.parent), (*heirs, path))
    return _merged(base, tree) if tree else base


def _merged(base: Any, changes: Any) -> Any:
    """Groups merge key by key. Anything else replaces what was there, and so does `{}`."""
    if not (isinstance(base, dict) and isinstance(changes, dict) and changes):
        return changes
    if changes.get("method", base.get("method")) != base.get("method"):
        return changes  # another labeller has no use for this one's settings
    return base | {key: _merged(base.get(key), value) for key, value in changes.items()}


def _apply(tree: Tree, override: str) -> None:
    key, equals, text = override.partition("=")
    if not equals:
        raise UserError(f"expected key=value, such as train.max_steps=20, not {override!r}")
    change = _parse(text, key) if text in ("", "null") or text.startswith(("[", "{")) else text
    for part in reversed(key.split(".")):
        change = {part: change}
    tree.update(_merged(tree, change))


def _describe(problem: Any, tree: Tree) -> str:
    parts = [str(part) for part in problem["loc"]]
    if parts[2:3] == ["labeller"]:
        del parts[3:4]  # pydantic adds the labeller's method here
    key = ".".join(parts)
    if problem["type"] == "extra_forbidden":
        return f"unknown setting {key}. Did you mean {_nearest(key, problem['input'], tree)}?"
    message = problem["msg"].removeprefix("Value error, ")
    given = "" if isinstance(problem["input"], dict) else f" (got {problem['input']!r})"
    return f"{key}: {message}{given}"


def _nearest(key: str, value: Any, tree: Tree) -> str:
    """The known key most like `key`, which may be misspelt or in the wrong group."""
    typed = next(iter(flatten({key: value})), key)
    known = list(_keys(Config, ""))
    for stage in tree["stages"] if isinstance(tree.get("stages"), dict) else ():
        known += _keys(Stage, f"stages.{stage}.")

    def likeness(candidate: str) -> float:
        names = typed.rpartition(".")[2], candidate.rpartition(".")[2]
        whole = difflib.SequenceMatcher(None, typed, candidate)
        return whole.ratio() + difflib.SequenceMatcher(None, *names).ratio()

    return max(known, key=likeness)


def _keys(group: type[Settings], prefix: str) -> Iterator[str]:
    for name, field in group.model_fields.items():
        yield prefix + name
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, Settings) and kind is not Stage:
                yield from _keys(kind, f"{prefix}{name}.")
