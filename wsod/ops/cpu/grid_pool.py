"""Bin averages from an integral image, which is bilinear between its corners.

Sums are float64: a small bin is the difference of four large ones.
"""

import numpy as np
from numba import njit
from torch import Tensor


def average_forward(ys: Tensor, xs: Tensor, cells: Tensor, pooled: Tensor) -> None:
    sums = _zero_sums(cells)
    _integrate(cells.numpy(), sums, 1)
    _forward(ys.numpy(), xs.numpy(), sums, pooled.numpy())


def average_backward(ys: Tensor, xs: Tensor, pooled_grad: Tensor, cells_grad: Tensor) -> None:
    sums_grad = _zero_sums(cells_grad)
    _backward(ys.numpy(), xs.numpy(), pooled_grad.numpy(), sums_grad)
    # A cell is in every sum below and right of it. Each row and column of `sums_grad` adds up to
    # zero, so that is the same as the sum above and left of it.
    _integrate(sums_grad, cells_grad.numpy(), 0)


def _zero_sums(cells: Tensor) -> np.ndarray:
    height, width, channels = cells.shape
    return np.zeros((height + 1, width + 1, channels))


@njit(cache=True, nogil=True)
def _integrate(values: np.ndarray, out: np.ndarray, border: int) -> None:
    """Cumulative sums down and across, into all but the first `border` rows and columns."""
    height, width, channels = out.shape
    columns = np.zeros((width, channels))
    for y in range(height - border):
        total = np.zeros(channels)
        for x in range(width - border):
            value, column, target = values[y, x], columns[x], out[y + border, x + border]
            for k in range(channels):
                column[k] += value[k]
                total[k] += column[k]
                target[k] = total[k]


@njit(cache=True, nogil=True, inline="always")
def _corners(
    y: float, x: float, sums: np.ndarray
) -> tuple[int, int, tuple[float, float, float, float]]:
    """The cell that a point is in, and the weights of its four corners in reading order."""
    height, width = sums.shape[0] - 1, sums.shape[1] - 1
    down, across = min(max(np.float64(y), 0.0), height), min(max(np.float64(x), 0.0), width)
    row, column = min(int(down), height - 1), min(int(across), width - 1)
    down, across = down - row, across - column
    up, back = 1 - down, 1 - across
    return row, column, (up * back, up * across, down * back, down * across)


@njit(cache=True, nogil=True, fastmath=True)
def _forward(ys: np.ndarray, xs: np.ndarray, sums: np.ndarray, pooled: np.ndarray) -> None:
    count, bins, _, channels = pooled.shape
    at = np.empty((bins + 1, bins + 1, channels))  # the integral at each crossing of the lines
    for box in range(count):
        for i, j in np.ndindex(bins + 1, bins + 1):
            y, x, (a, b, c, d) = _corners(ys[box, i], xs[box, j], sums)
            for k in range(channels):
                above = a * sums[y, x, k] + b * sums[y, x + 1, k]
                at[i, j, k] = above + c * sums[y + 1, x, k] + d * sums[y + 1, x + 1, k]
        for i, j in np.ndindex(bins, bins):
            per_area = 1 / ((ys[box, i + 1] - ys[box, i]) * (xs[box, j + 1] - xs[box, j]))
            for k in range(channels):
                total = at[i + 1, j + 1, k] - at[i + 1, j, k] - at[i, j + 1, k] + at[i, j, k]
                pooled[box, i, j, k] = total * per_area


@njit(cache=True, nogil=True, fastmath=True)
def _backward(ys: np.ndarray, xs: np.ndarray, grad: np.ndarray, sums_grad: np.ndarray) -> None:
    count, bins, _, channels = grad.shape
    framed = np.zeros((bins + 2, bins + 2, channels))  # the gradient of each bin's total
    at = np.empty(channels)
    for box in range(count):
        for i, j in np.ndindex(bins, bins):
            per_area = 1 / ((ys[box, i + 1] - ys[box, i]) * (xs[box, j + 1] - xs[box, j]))
            for k in range(channels):
                framed[i + 1, j + 1, k] = grad[box, i, j, k] * per_area
        for i, j in np.ndindex(bins + 1, bins + 1):
            y, x, weights = _corners(ys[box, i], xs[box, j], sums_grad)
            for k in range(channels):
                at[k] = framed[i, j, k] - framed[i + 1, j, k]
                at[k] += framed[i + 1, j + 1, k] - framed[i, j + 1, k]
            for corner in range(4):
                target, weight = sums_grad[y + corner // 2, x + corner % 2], weights[corner]
                for k in range(channels):
                    target[k] += weight * at[k]
