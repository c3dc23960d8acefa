"""RoI max pooling with the channels innermost, where the compiler vectorises it."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numba import njit
from torch import Tensor


def pool_forward(
    rois: Tensor, cells: Tensor, scale: float, pooled: Tensor, sources: Tensor
) -> None:
    if not 0 <= rois[:, 0].min() <= rois[:, 0].max() < len(cells):
        raise ValueError(f"a RoI's image index is not between 0 and {len(cells) - 1}")
    values = _widened(pooled)
    _on_all_threads(
        _forward,
        rois.numpy(),
        cells.to(values.dtype).numpy(),
        np.float32(scale),
        values.numpy(),
        sources.view(-1, *pooled.shape[1:]).numpy(),
    )
    pooled.copy_(values)


def pool_backward(rois: Tensor, sources: Tensor, pooled_grad: Tensor, cells_grad: Tensor) -> None:
    sums = _widened(cells_grad).zero_()
    _on_all_threads(
        _backward,
        rois.numpy(),
        sources.flatten(1, 2).numpy(),
        pooled_grad.to(sums.dtype).flatten(1, 2).numpy(),
        sums.flatten(1, 2).numpy(),
    )
    cells_grad.copy_(sums)


def _on_all_threads(kernel: Callable[..., None], *arguments: object) -> None:
    """Each of torch's threads calls `kernel` with its own number and the number of threads."""
    threads = torch.get_num_threads()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(lambda thread: kernel(*arguments, thread, threads), range(threads)))


def _widened(out: Tensor) -> Tensor:
    """`out` itself, or a float32 stand-in if it has a half-precision type, which numba lacks."""
    return out if out.element_size() >= 4 else torch.empty_like(out, dtype=torch.float32)


@njit(cache=True, nogil=True)
def _bin_span(near: float, far: float, index: int, bins: int, limit: int) -> tuple[int, int]:
    """The cells of one bin along one axis, in torchvision's float32 arithmetic."""
    first, last = int(near + math.copysign(0.5, near)), int(far + math.copysign(0.5, far))
    step = np.float32(max(last - first + 1, 1)) / np.float32(bins)
    start = first + math.floor(np.float32(index) * step)
    stop = first + math.ceil(np.float32(index + 1) * step)
    return max(start, 0), min(stop, limit)


@njit(cache=True, nogil=True)
def _higher(best: float, source: int, value: float, cell: int) -> tuple[float, int]:
    return (value if value > best else best), (cell if value > best else source)


@njit(cache=True, nogil=True)
def _forward(
    rois: np.ndarray,
    cells: np.ndarray,
    scale: float,
    pooled: np.ndarray,
    sources: np.ndarray,
    thread: int,
    threads: int,
) -> None:
    _, height, width, channels = cells.shape
    size = pooled.shape[1]
    best = np.empty(channels, cells.dtype)
    source = np.empty(channels, np.int32)
    members = np.empty(height * width, np.int32)  # of a bin
    for turn, row, column in np.ndindex(len(range(thread, len(rois), threads)), size, size):
        roi = thread + turn * threads  # in turns, since the large boxes come first
        image, x1, y1, x2, y2 = rois[roi]
        top, bottom = _bin_span(y1 * scale, y2 * scale, row, size, height)
        left, right = _bin_span(x1 * scale, x2 * scale, column, size, width)
        own = cells[int(image)].reshape(height * width, channels)
        best[:] = -np.inf if top < bottom and left < right else 0
        source[:] = -1
        count = 0
        for y in range(top, bottom):
            for x in range(left, right):
                members[count] = y * width + x
                count += 1
        # Four cells at a time spare loads and stores of `best`. A repeat of the last is harmless.
        for first in range(0, count, 4):
            a, b = members[first], members[min(first + 1, count - 1)]
            c, d = members[min(first + 2, count - 1)], members[min(first + 3, count - 1)]
            of_a, of_b, of_c, of_d = own[a], own[b], own[c], own[d]
            for channel in range(channels):
                lead = _higher(best[channel], source[channel], of_a[channel], a)
                lead = _higher(*lead, of_b[channel], b)
                lead = _higher(*lead, of_c[channel], c)
                best[channel], source[channel] = _higher(*lead, of_d[channel], d)
        for channel in range(channels):
            pooled[roi, row, column, channel] = best[channel]
        if len(sources):
            for channel in range(channels):
                sources[roi, row, column, channel] = source[channel]


@njit(cache=True, nogil=True)
def _backward(
    rois: np.ndarray,
    sources: np.ndarray,
    pooled_grad: np.ndarray,
    cells_grad: np.ndarray,
    thread: int,
    threads: int,
) -> None:
    """A thread has its own channels, so the sums do not depend on the number of threads."""
    count, bins, channels = sources.shape
    first, last = channels * thread // threads, channels * (thread + 1) // threads
    for roi, place in np.ndindex(count, bins):
        image_grad = cells_grad[int(rois[roi, 0])].reshape(-1)
        own, grads = sources[roi, place, first:last], pooled_grad[roi, place, first:last]
        for index in range(len(own)):
            if own[index] >= 0:  # unsigned, so that numba does not test for wrapping around
                image_grad[np.uint64(own[index] * channels + first + index)] += grads[index]
