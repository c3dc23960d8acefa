"""Four signed corner adds per box, then a cumulative sum down the columns and one along rows."""

import torch
import triton
import triton.language as tl
from torch import Tensor


def sum_votes(edges: Tensor, votes: Tensor, unit: Tensor, maps: Tensor) -> None:
    images, tags, count = votes.shape
    height, width = maps.shape[-2:]
    steps = torch.zeros_like(maps, dtype=torch.int64)
    _add_corners[triton.cdiv(count, 128), images * tags](
        edges, votes, steps, tags, count, height, width, BLOCK=128
    )
    _sum_columns[triton.cdiv(width, 16), images * tags](steps, height, width, ROWS=128, COLUMNS=16)
    _sum_rows[height, images * tags](
        steps, unit, maps, height, width, BLOCK=triton.next_power_of_2(width)
    )


@triton.jit(do_not_specialize=["tags", "count", "height", "width"])
def _add_corners(
    edges: tl.tensor,
    votes: tl.tensor,
    steps: tl.tensor,
    tags: tl.tensor,
    count: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    box = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    plane = tl.program_id(1).to(tl.int64)
    vote = tl.load(votes + plane * count + box, box < count, other=0)
    edges += (plane // tags * count + box) * 4
    x1, y1 = tl.load(edges, vote != 0, other=0), tl.load(edges + 1, vote != 0, other=0)
    x2, y2 = tl.load(edges + 2, vote != 0, other=0), tl.load(edges + 3, vote != 0, other=0)
    votes_here = (x1 < x2) & (y1 < y2)
    steps += plane * height * width
    for corner in tl.static_range(4):
        x = x2 if corner % 2 else x1
        y = y2 if corner // 2 else y1
        signed = -vote if corner % 3 else vote
        inside = votes_here & (x < width) & (y < height)
        tl.atomic_add(steps + y * width + x, signed, inside, sem="relaxed")


@triton.jit(do_not_specialize=["height", "width"])
def _sum_columns(
    steps: tl.tensor, height: tl.tensor, width: tl.tensor, ROWS: tl.constexpr, COLUMNS: tl.constexpr
) -> None:
    x = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    steps += tl.program_id(1).to(tl.int64) * height * width
    above = tl.zeros([1, COLUMNS], tl.int64)
    for top in range(0, height, ROWS):
        y = top + tl.arange(0, ROWS)[:, None]
        inside = (x < width) & (y < height)
        tile = tl.load(steps + y * width + x, inside, other=0)
        tl.store(steps + y * width + x, above + tl.cumsum(tile, 0), inside)
        above += tl.sum(tile, 0, keep_dims=True)


@triton.jit(do_not_specialize=["height", "width"])
def _sum_rows(
    steps: tl.tensor,
    unit: tl.tensor,
    maps: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    plane = tl.program_id(1).to(tl.int64)
    x = tl.arange(0, BLOCK)
    pixel = (plane * height + tl.program_id(0)) * width + x
    total = tl.cumsum(tl.load(steps + pixel, x < width, other=0), 0)
    tl.store(maps + pixel, (total.to(tl.float64) * tl.load(unit + plane)).to(tl.float32), x < width)
