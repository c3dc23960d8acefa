"""numba kernels for the CPU. The functions in `wsod.ops` say what each computes."""

from wsod.ops.cpu.centres import choose_centres
from wsod.ops.cpu.grid_pool import average_backward, average_forward
from wsod.ops.cpu.likelihood import sum_votes
from wsod.ops.cpu.regions import find_regions
from wsod.ops.cpu.roi_pool import pool_backward, pool_forward

__all__ = [
    "average_backward",
    "average_forward",
    "choose_centres",
    "find_regions",
    "pool_backward",
    "pool_forward",
    "sum_votes",
]
