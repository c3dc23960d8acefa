"""Kernels for CUDA, most in Triton. The functions in `wsod.ops` say what each computes."""

from wsod.ops.cuda.centres import choose_centres
from wsod.ops.cuda.grid_pool import average_backward, average_forward
from wsod.ops.cuda.likelihood import sum_votes
from wsod.ops.cuda.regions import find_regions
from wsod.ops.cuda.roi_pool import pool_backward, pool_forward

__all__ = [
    "average_backward",
    "average_forward",
    "choose_centres",
    "find_regions",
    "pool_backward",
    "pool_forward",
    "sum_votes",
]
