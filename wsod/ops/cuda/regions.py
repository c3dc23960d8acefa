"""Connected regions by lock-free union-find over runs, the unbroken stretches of a row.

Runs are numbered in reading order, with room for `row_runs` in each row, and a region's root is
its first run. Every field of a run's record starts at zero and only grows.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

BACK = tl.constexpr(0)  # the run's number minus its parent's: zero at a root
AREA = tl.constexpr(1)  # this and the next three describe a root's whole region
WIDTH_MINUS_X1 = tl.constexpr(2)
X2 = tl.constexpr(3)
Y2 = tl.constexpr(4)
FIELDS = tl.constexpr(5)


def find_regions(masks: Tensor, boxes: Tensor) -> None:
    planes, height, width = masks.shape
    row_runs = triton.cdiv(width, 2)
    records = masks.new_zeros((planes, height * row_runs, FIELDS.value), dtype=torch.int32)
    root_counts = masks.new_zeros(planes, dtype=torch.int32)
    roots = masks.new_empty((planes, height * row_runs), dtype=torch.int32)
    sizes = (height, width, row_runs)
    block = triton.next_power_of_2(width)
    by_row = {"BLOCK": block, "num_warps": 8}
    _join_rows[height, planes](masks, records, *sizes, **by_row)
    _measure_regions[height, planes](masks, records, roots, root_counts, *sizes, **by_row)
    most_regions = triton.cdiv(height, 2) * row_runs
    _write_largest[triton.cdiv(most_regions, 64), planes](
        records, roots, root_counts, boxes, boxes.shape[1], *sizes, BLOCK=64
    )


@triton.jit
def _pixels(mask: tl.tensor, y: tl.tensor, x: tl.tensor, width: tl.tensor) -> tl.tensor:
    return tl.load(mask + y * width + x, (tl.minimum(x, y) >= 0) & (x < width), other=0) != 0


@triton.jit
def _latest_run(starts: tl.tensor, y: tl.tensor, row_runs: tl.tensor) -> tl.tensor:
    """For each pixel of row y, the last run that starts at it or before it."""
    return y * row_runs + tl.cumsum(starts.to(tl.int32), 0) - 1


@triton.jit(do_not_specialize=["height", "width", "row_runs"])
def _join_rows(
    masks: tl.tensor,
    records: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    row_runs: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    y, plane = tl.program_id(0), tl.program_id(1).to(tl.int64)
    masks += plane * height * width
    records += plane * height * row_runs * FIELDS
    x = tl.arange(0, BLOCK)
    here, left = _pixels(masks, y, x, width), _pixels(masks, y, x - 1, width)
    up, up_left = _pixels(masks, y - 1, x, width), _pixels(masks, y - 1, x - 1, width)
    starts, starts_up = here & ~left, up & ~up_left

    # Two runs that touch do so where the later one starts.
    joining = (starts & (up | up_left)) | (starts_up & (here | left))
    high, low = _latest_run(starts, y, row_runs), _latest_run(starts_up, y - 1, row_runs)
    while tl.max(joining.to(tl.int32)) > 0:
        # Point `high` at `low`. If it had a parent already, that parent and `low` join next.
        back = tl.atomic_max(records + high * FIELDS + BACK, high - low, joining, sem="relaxed")
        parent = high - back
        joining &= (back != 0) & (parent != low)
        high, low = tl.maximum(parent, low), tl.minimum(parent, low)


@triton.jit(do_not_specialize=["height", "width", "row_runs"])
def _measure_regions(
    masks: tl.tensor,
    records: tl.tensor,
    roots: tl.tensor,
    root_counts: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    row_runs: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    y, plane = tl.program_id(0), tl.program_id(1).to(tl.int64)
    masks += plane * height * width
    records += plane * height * row_runs * FIELDS
    x = tl.arange(0, BLOCK)
    here = _pixels(masks, y, x, width)
    starts = here & ~_pixels(masks, y, x - 1, width)
    ends = here & ~_pixels(masks, y, x + 1, width)
    run = _latest_run(starts, y, row_runs)

    # Every run publishes how far it has climbed, so that all climb in logarithmic time.
    root = run
    climbing = starts | ends
    while tl.max(climbing.to(tl.int32)) > 0:
        back = tl.load(records + root * FIELDS + BACK, climbing, other=0, volatile=True)
        root -= back
        climbing &= back != 0
        tl.atomic_max(records + run * FIELDS + BACK, run - root, climbing & starts, sem="relaxed")

    region = records + root * FIELDS
    length = tl.where(ends, x + 1, 0) - tl.where(starts, x, 0)
    tl.atomic_add(region + AREA, length, starts | ends, sem="relaxed")
    tl.atomic_max(region + WIDTH_MINUS_X1, width - x, starts, sem="relaxed")
    tl.atomic_max(region + X2, x + 1, ends, sem="relaxed")
    tl.atomic_max(region + Y2, y + 1, starts, sem="relaxed")

    is_root = starts & (root == run)
    place = tl.atomic_add(root_counts + plane + x * 0, 1, is_root, sem="relaxed")
    tl.store(roots + plane * height * row_runs + place, run, is_root)


@triton.jit(do_not_specialize=["max_regions", "height", "width", "row_runs"])
def _write_largest(
    records: tl.tensor,
    roots: tl.tensor,
    root_counts: tl.tensor,
    boxes: tl.tensor,
    max_regions: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    row_runs: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """A region's place in the output is the number of regions that come before it."""
    first, plane = tl.program_id(0) * BLOCK, tl.program_id(1).to(tl.int64)
    count = tl.load(root_counts + plane)
    if first < count:
        roots += plane * height * row_runs
        records += plane * height * row_runs * FIELDS
        lanes = tl.arange(0, BLOCK)
        real = first + lanes < count
        root = tl.load(roots + first + lanes, real, other=0)
        region = records + root * FIELDS
        area = tl.load(region + AREA)

        place = tl.zeros([BLOCK], tl.int32)
        for start in range(0, count, BLOCK):
            rival = tl.load(roots + start + lanes, start + lanes < count, other=0)
            rival_area = tl.load(records + rival * FIELDS + AREA, start + lanes < count, other=0)
            lead = rival_area[None, :] - area[:, None]
            before = (lead > 0) | ((lead == 0) & (rival[None, :] < root[:, None]))
            place += tl.sum(before.to(tl.int32), 1)

        kept = real & (place < max_regions)
        box = boxes + (plane * max_regions + place) * 4
        tl.store(box, width - tl.load(region + WIDTH_MINUS_X1), kept)
        tl.store(box + 1, root // row_runs, kept)
        tl.store(box + 2, tl.load(region + X2), kept)
        tl.store(box + 3, tl.load(region + Y2), kept)
