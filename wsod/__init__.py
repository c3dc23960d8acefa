"""Weakly supervised object detection: image tags in, boxes out.

Submodules and `Detector` are imported on first use, so that the command starts without torch.
"""

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from wsod.engine.detector import Detector

__all__ = ["Detector"]


def __getattr__(name: str) -> Any:
    if name == "Detector":
        return importlib.import_module("wsod.engine.detector").Detector
    if not name.startswith("_") and importlib.util.find_spec(f"wsod.{name}"):
        return importlib.import_module(f"wsod.{name}")
    raise AttributeError(f"module 'wsod' has no attribute {name!r}")
