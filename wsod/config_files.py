"""Configs from YAML, with `base:` inheritance and key=value overrides."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from wsod.config import Config
from wsod.config_errors import describe
from wsod.errors import UserError
from wsod.settings import Tree, different_keys, flatten

# A wheel has the configs inside the package, a checkout beside it.
_PACKAGE = Path(__file__).parent
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def load_config(name: str | Path, overrides: Sequence[str] = ()) -> Config:
    """`name` is a file, or a shipped config such as voc07/slv_vgg16."""
    return make_config(_read_with_bases(_find(str(name)), ()), overrides)


def make_config(tree: Tree, overrides: Sequence[str] = ()) -> Config:
    """Validate nested settings, after applying overrides such as train.lr=1e-3."""
    for override in overrides:
        tree = _changed(tree, _parse_override(override))
    if empty := [key for key, value in flatten(tree).items() if value == ""]:
        raise UserError(f"no value for {', '.join(empty)}. For none, write null")
    try:
        return Config.model_validate(tree)
    except ValidationError as error:
        problems = [describe(problem, list(_stages(tree))) for problem in error.errors()]
        raise UserError("\n".join(problems)) from None


def config_yaml(config: Config) -> str:
    return yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def differences(before: Config, now: Config, free: Sequence[str]) -> list[str]:
    """A line for each setting that differs, but for those that match a pattern in `free`."""
    old, new = (
        flatten(config.model_dump(mode="json")) | {"stages": list(config.stages)}
        for config in (before, now)
    )
    return different_keys(old, new, free)


class _Loader(yaml.SafeLoader):
    """Leaves scalars as text for the settings' types to read, so that a class can be named 007."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first: [(tag, form) for tag, form in resolvers if tag.endswith((":null", ":merge"))]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
        if first  # an empty value is a slip, not null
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


def _find(name: str, heir: Path | None = None) -> Path:
    """A config on the command line or, if `heir` is given, the base of that file."""
    for place in (heir.parent if heir else Path(), SHIPPED):
        for path in (place / Path(name).expanduser(), place / f"{name}.yaml"):
            if path.is_file():
                return path.resolve()
    shipped = sorted(path.relative_to(SHIPPED).with_suffix("") for path in SHIPPED.rglob("*.yaml"))
    raise UserError(
        f"no config {name}{f', the base of {heir}' if heir else ''}. "
        f"Give a YAML file or one of: {', '.join(map(str, shipped))}"
    )


def _read_with_bases(path: Path, heirs: tuple[Path, ...]) -> Tree:
    if path in heirs:
        raise UserError(f"{path} is its own base")
    own = _parse(path.read_bytes(), path) or {}
    if not isinstance(own, dict):
        raise UserError(f"{path} should hold `key: value` lines")
    base = own.pop("base", None)
    tree = {} if base is None else _read_with_bases(_find(str(base), path), (*heirs, path))
    for key, value in own.items():
        tree = _changed(tree, _nested(str(key), value))
    return tree


def _parse_override(override: str) -> Tree:
    key, _, text = override.partition("=")
    if not text:
        raise UserError(f"expected key=value, such as train.max_steps=20, not {override!r}")
    return _nested(key, _parse(text, key) if text == "null" or text[0] in "[{" else text)


def _nested(key: str, value: Any) -> Tree:
    first, dot, rest = key.partition(".")
    return {first: _nested(rest, value) if dot else value}


def _changed(tree: Tree, changes: Tree) -> Tree:
    """Stages are named freely, so a misspelt one shows only by having no labeller."""
    known = _stages(tree)
    for name, stage in _stages(changes).items():
        if name not in known and not (isinstance(stage, dict) and "labeller" in stage):
            raise UserError(
                f"there is no stage {name}, and a new one starts with its labeller. "
                f"The stages are: {', '.join(known) or 'none'}"
            )
    return _merged(tree, changes)


def _stages(tree: Tree) -> Tree:
    return tree["stages"] if isinstance(tree.get("stages"), dict) else {}


def _merged(base: Any, changes: Any) -> Any:
    """Groups merge key by key. Anything else replaces what was there, and so does `{}`."""
    if isinstance(base, dict) and changes == "":
        return base  # a heading with nothing under it
    if not (isinstance(base, dict) and isinstance(changes, dict) and changes):
        return changes
    if "method" in base and changes.get("method", base["method"]) != base["method"]:
        return changes  # another labeller has no use for this one's settings
    return base | {key: _merged(base.get(key), value) for key, value in changes.items()}
