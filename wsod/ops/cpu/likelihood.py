"""Four signed corner adds per box and two cumulative sums, one row at a time."""

import numpy as np
from numba import njit
from torch import Tensor


def sum_votes(edges: Tensor, votes: Tensor, unit: Tensor, maps: Tensor) -> None:
    for image, tag in np.ndindex(*votes.shape[:2]):
        _sum_votes(
            edges[image].numpy(),
            votes[image, tag].numpy(),
            unit[image, tag].item(),
            maps[image, tag].numpy(),
        )


@njit(cache=True, nogil=True)
def _sum_votes(edges: np.ndarray, votes: np.ndarray, unit: float, out: np.ndarray) -> None:
    height, width = out.shape
    # Each row's linked list of the box edges on it: 2 * box for a top, 2 * box + 1 for a bottom.
    first_edge = np.full(height + 1, -1)
    next_edge = np.empty(2 * len(votes), np.int64)
    for box in range(len(votes)):
        x1, y1, x2, y2 = edges[box]
        if votes[box] != 0 and x1 < x2 and y1 < y2:
            for edge, y in ((2 * box, min(y1, height)), (2 * box + 1, min(y2, height))):
                next_edge[edge], first_edge[y] = first_edge[y], edge

    steps = np.zeros(width + 1, np.int64)  # the corners, summed down to this row
    for y in range(height):
        edge = first_edge[y]
        while edge >= 0:
            box = edge // 2
            vote = -votes[box] if edge % 2 else votes[box]
            steps[min(edges[box, 0], width)] += vote
            steps[min(edges[box, 2], width)] -= vote
            edge = next_edge[edge]
        total = 0
        for x in range(width):
            total += steps[x]
            out[y, x] = total * unit
