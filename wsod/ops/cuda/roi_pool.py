"""RoI max pooling: a program for each bin, a lane for each channel."""

import torch
import triton
import triton.language as tl
from torch import Tensor

FIXED_POINT_ONE = 2.0**40  # the largest gradient; int64 then has room for 8 million bins a cell


def pool_forward(
    rois: Tensor, cells: Tensor, scale: float, pooled: Tensor, sources: Tensor
) -> None:
    images, height, width, channels = cells.shape
    size = pooled.shape[1]
    block = min(triton.next_power_of_2(channels), 256)
    _forward[len(rois) * size * size, triton.cdiv(channels, block)](
        *(rois, cells, pooled, sources, scale, images, height, width),
        SIZE=size,
        CHANNELS=channels,
        KEEP_SOURCES=sources.numel() > 0,
        BLOCK=block,
        num_warps=1,
    )


def pool_backward(rois: Tensor, sources: Tensor, pooled_grad: Tensor, cells_grad: Tensor) -> None:
    """Integer sums do not depend on the order in which the atomic adds land."""
    count, size, _, channels = sources.shape
    _, height, width, _ = cells_grad.shape
    largest = torch.linalg.vector_norm(pooled_grad, float("inf")).double().clamp(min=1e-25)
    unit = largest / FIXED_POINT_ONE  # not finite if any gradient is not, nor then is the result
    sums = torch.zeros_like(cells_grad, dtype=torch.int64)
    block = min(triton.next_power_of_2(channels), 128)
    _backward[count, triton.cdiv(channels, block)](
        *(rois, sources, pooled_grad, unit, sums, height * width),
        BINS=size * size,
        CHANNELS=channels,
        BLOCK=block,
    )
    torch.mul(sums, unit, out=cells_grad)


@triton.jit
def _rounded(value: tl.tensor) -> tl.tensor:
    return (value + tl.where(value < 0, -0.5, 0.5)).to(tl.int32)


@triton.jit
def _bin_span(
    near: tl.tensor, far: tl.tensor, index: tl.tensor, limit: tl.tensor, SIZE: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The cells of one bin along one axis, in torchvision's float32 arithmetic."""
    first = _rounded(near)
    step = tl.div_rn(tl.maximum(_rounded(far) - first + 1, 1).to(tl.float32), SIZE * 1.0)
    start = first + tl.floor(index * step).to(tl.int32)
    stop = first + tl.ceil((index + 1) * step).to(tl.int32)
    return tl.maximum(start, 0), tl.minimum(stop, limit)


@triton.jit(do_not_specialize=["images", "height", "width"])
def _forward(
    rois: tl.tensor,
    cells: tl.tensor,
    pooled: tl.tensor,
    sources: tl.tensor,
    scale: tl.tensor,
    images: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    SIZE: tl.constexpr,
    CHANNELS: tl.constexpr,
    KEEP_SOURCES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    place = tl.program_id(0)
    channel = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    roi = rois + place // (SIZE * SIZE) * 5
    image = tl.load(roi).to(tl.int64)
    x1, y1 = tl.load(roi + 1) * scale, tl.load(roi + 2) * scale
    x2, y2 = tl.load(roi + 3) * scale, tl.load(roi + 4) * scale
    top, bottom = _bin_span(y1, y2, place // SIZE % SIZE, height, SIZE)
    left, right = _bin_span(x1, x2, place % SIZE, width, SIZE)
    bottom = tl.where((image >= 0) & (image < images), bottom, top)

    cells += image * height * width * CHANNELS + channel
    best = tl.full([BLOCK], float("-inf"), tl.float32)
    source = tl.full([BLOCK], -1, tl.int32)
    for y in range(top, bottom):
        for cell in range(y * width + left, y * width + right):
            values = tl.load(cells + cell * CHANNELS, channel < CHANNELS).to(tl.float32)
            source = tl.where(values > best, cell, source)
            best = tl.maximum(values, best)

    out = place.to(tl.int64) * CHANNELS + channel
    best = tl.where((top < bottom) & (left < right), best, 0.0)
    tl.store(pooled + out, best, channel < CHANNELS)
    if KEEP_SOURCES:
        tl.store(sources + out, source, channel < CHANNELS)


@triton.jit(do_not_specialize=["image_cells"])
def _backward(
    rois: tl.tensor,
    sources: tl.tensor,
    pooled_grad: tl.tensor,
    unit: tl.tensor,
    sums: tl.tensor,
    image_cells: tl.tensor,
    BINS: tl.constexpr,
    CHANNELS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    roi = tl.program_id(0).to(tl.int64)
    channel = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    sums += tl.load(rois + roi * 5).to(tl.int64) * image_cells * CHANNELS + channel
    per_unit = (1 / tl.load(unit)).to(tl.float32)
    for place in range(BINS):
        at = (roi * BINS + place) * CHANNELS + channel
        cell = tl.load(sources + at, channel < CHANNELS, other=-1).to(tl.int32)
        grad = tl.load(pooled_grad + at, channel < CHANNELS, other=0).to(tl.float32)
        units = (grad * per_unit).to(tl.int64)
        tl.atomic_add(sums + cell * CHANNELS, units, (cell >= 0) & (units != 0), sem="relaxed")
