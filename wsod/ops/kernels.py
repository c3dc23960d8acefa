"""Sends a primitive to its device's kernel: numba in `ops.cpu`, Triton in `ops.cuda`.

A primitive allocates its own outputs, contiguous, and the kernel fills them in. On the `meta`
device that leaves nothing to do.
"""

import importlib

import torch
from torch import Tensor

PACKAGES = {"cpu": "wsod.ops.cpu", "cuda": "wsod.ops.cuda", "meta": None}


def run_kernel(name: str, first: Tensor, *arguments: Tensor | float) -> None:
    """Call the kernel `name` of the device that `first` is on."""
    if first.device.type not in PACKAGES:
        raise NotImplementedError(f"{name} runs on the CPU and on CUDA, not on {first.device}")
    package = PACKAGES[first.device.type]
    if package is not None and first.numel() > 0:
        with torch.cuda.device_of(first):
            getattr(importlib.import_module(package), name)(first, *arguments)
