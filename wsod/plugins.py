"""Users' own labellers, backbones and RoI heads, named in a config by their import paths.

Reading a config imports nothing. A module is imported only when its part is built.
"""

import inspect
import pkgutil
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Annotated, Any, get_type_hints

from pydantic import ConfigDict, Discriminator, Field, TypeAdapter, ValidationError
from torch import Tensor, nn

from wsod.errors import UserError
from wsod.settings import Settings
from wsod.structures import Batch, PseudoBoxes

IMPORTED = "imported"


class Imported(Settings):
    """`method` is such as my_package.my_module.Name. The other keys are its arguments."""

    model_config = ConfigDict(extra="allow")

    method: Annotated[str, Field(pattern=r"^\w+([.:]\w+)+$")]

    def module(self, *given: Any) -> Any:
        """An instance of the named `nn.Module`, whose constructor first takes what is `given`."""
        kind = self._resolve()
        if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
            raise UserError(f"{self.method} should be a subclass of torch.nn.Module")
        return kind(*given, **self._arguments(kind, len(given)))

    def _resolve(self) -> Any:
        if str(Path.cwd()) not in sys.path:  # as `python -m` would have it, but last
            sys.path.append(str(Path.cwd()))
        try:
            return pkgutil.resolve_name(self.method)
        except (ImportError, AttributeError, ValueError) as error:
            raise UserError(
                f"cannot import {self.method}: {error}. Its module must be installed, on "
                "PYTHONPATH, or below the working directory"
            ) from None

    def _arguments(self, target: Callable[..., Any], given: int) -> dict[str, Any]:
        """A config holds text, which the parameters' annotations turn into values."""
        signature = inspect.signature(target)
        arguments = dict(self.model_extra or {})
        try:
            signature.bind(*[None] * given, **arguments)
        except TypeError as error:
            names = ", ".join(list(signature.parameters)[given:]) or "none"
            raise UserError(f"{self.method}: {error}. Its arguments: {names}") from None
        for name, value in arguments.items():
            kind = _annotation(target, signature.parameters.get(name))
            try:
                given_value = _guess(value) if kind in (Any, list, tuple, dict) else value
                arguments[name] = TypeAdapter(kind).validate_python(given_value)
            except ValidationError as error:
                message = error.errors()[0]["msg"]
                raise UserError(f"{self.method}, {name}: {message} (got {value!r})") from None
        return arguments


class ImportedLabeller(Imported):
    """A function of `batch`, `scores` and its arguments, or a class whose instances are one."""

    def __call__(self, batch: Batch, scores: Tensor) -> PseudoBoxes:
        pseudo = self.callable(batch, scores)
        if not (
            isinstance(pseudo, PseudoBoxes)
            and pseudo.boxes.shape[:2] == batch.tags.shape
            and pseudo.boxes.shape[:-1] == pseudo.scores.shape == pseudo.valid.shape
        ):
            raise UserError(
                f"{self.method} should return PseudoBoxes: boxes [B, K, M, 4], "
                "scores [B, K, M] and valid [B, K, M]"
            )
        valid = pseudo.valid & batch.tag_valid[..., None]
        return PseudoBoxes(pseudo.boxes, pseudo.scores, valid)

    @cached_property
    def callable(self) -> Callable[[Batch, Tensor], PseudoBoxes]:
        target = self._resolve()
        is_class = isinstance(target, type)
        function = target.__call__ if is_class else target
        names = list(inspect.signature(function).parameters) if inspect.isfunction(function) else []
        if names[is_class:][:2] != [
            "batch",
            "scores",
        ]:  # so that a config cannot call just anything
            raise UserError(f"{self.method} is no labeller: it should take `batch` and `scores`")
        if is_class:
            return target(**self._arguments(target, 0))
        return partial(target, **self._arguments(target, 2))


def by_method(shipped: str) -> Discriminator:
    """Tells groups apart by their `method`: one of the `shipped` names, or an import path."""

    def tag(value: Any) -> str:
        method = value.get("method") if isinstance(value, dict) else getattr(value, "method", None)
        return IMPORTED if {".", ":"} & set(str(method)) else str(method)

    return Discriminator(tag, "unknown_method", f"set method to {shipped} or an import path")


def _annotation(target: Callable[..., Any], parameter: inspect.Parameter | None) -> Any:
    """One parameter's alone, since others may name types that are imported only for checking."""
    if parameter is None or parameter.annotation is parameter.empty:
        return Any
    holder = SimpleNamespace(__annotations__={"own": parameter.annotation})
    return get_type_hints(holder, vars(sys.modules[target.__module__]), include_extras=True)["own"]


def _guess(value: Any) -> Any:
    """Where no annotation says: numbers, true and false as such, and the rest as text."""
    if isinstance(value, list):
        return list(map(_guess, value))
    if isinstance(value, dict):
        return {key: _guess(own) for key, own in value.items()}
    for read in (int, float) if isinstance(value, str) else ():
        with suppress(ValueError):
            return read(value)
    return {"true": True, "false": False}.get(str(value).lower(), value)
