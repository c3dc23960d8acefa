"""Where a run computes, and in what precision."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from wsod.config import Config
from wsod.errors import UserError
from wsod.machine import processes_here


def pick_device(config: Config) -> torch.device:
    """Under torchrun, each of a node's processes takes the GPU of its own number."""
    auto = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(auto if config.device == "auto" else config.device)
    if device.type == "cuda" and processes_here() > 1:
        if device.index is not None or processes_here() > torch.cuda.device_count():
            raise UserError(
                f"this node's {processes_here()} processes need a GPU each, and device=auto or "
                f"cuda. PyTorch sees {torch.cuda.device_count()}; CUDA_VISIBLE_DEVICES picks them"
            )
        return torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UserError(
            f"device={config.device}, but PyTorch sees {torch.cuda.device_count()} CUDA GPUs. "
            "Set device=auto"
        )
    return device


def pick_dtype(config: Config, device: torch.device) -> torch.dtype:
    if config.precision != "auto":
        return getattr(torch, config.precision)
    if device.type != "cuda":
        units = torch.cpu.get_capabilities()  # with these, products are about thrice as fast
        return torch.bfloat16 if units.get("avx512_bf16") else torch.float32
    return torch.bfloat16 if torch.cuda.get_device_capability(device) >= (8, 0) else torch.float16


@contextmanager
def one_thread_each(images: int) -> Iterator[None]:
    """For work that gives each core an image, which beats sharing every image among them."""
    threads = torch.get_num_threads()
    torch.set_num_threads(max(threads // max(images, 1), 1))
    try:
        yield
    finally:
        torch.set_num_threads(threads)
