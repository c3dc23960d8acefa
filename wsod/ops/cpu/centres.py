"""PCL's centres, on boxes ranked by falling score."""

import numpy as np
from numba import njit
from torch import Tensor


def choose_centres(
    scores: Tensor,
    boxes: Tensor,
    free: Tensor,
    tag_valid: Tensor,
    link_iou: float,
    leftovers: int,
    centres: Tensor,
    centre_scores: Tensor,
) -> None:
    for image, tag in np.argwhere(tag_valid.numpy()).tolist():
        unclaimed = free.numpy()[image]
        own = scores.numpy()[image, tag]
        falling = -np.sort(-own[unclaimed])
        if len(falling) == 0:
            continue
        top = np.flatnonzero(unclaimed & ~(own < falling[_top_cluster_size(falling) - 1]))
        ranked = top[np.argsort(-own[top], kind="stable")]
        corners = np.ascontiguousarray(boxes.numpy()[image, ranked].T)
        centre_of = _greedy_centres(corners, np.float32(link_iou), leftovers)
        leaders = np.flatnonzero(centre_of >= 0)[: centres.shape[-1]]
        chosen = ranked[centre_of[leaders]]
        centres.numpy()[image, tag, : len(chosen)] = chosen
        centre_scores.numpy()[image, tag, : len(chosen)] = own[ranked[leaders]]
        unclaimed[chosen] = False


@njit(cache=True, nogil=True)
def _top_cluster_size(scores: np.ndarray) -> int:
    """The first cut of the best split of falling scores in three.

    The best split has the largest sum over clusters of sum² / size. Its second cut never moves
    back as the first moves on, so halving the range of first cuts narrows that of the second.
    """
    count = len(scores)
    sums = np.zeros(count + 1)
    for index in range(count):
        sums[index + 1] = sums[index] + (np.float64(scores[index]) - scores[count // 2])

    best_gain, best_first = -1.0, 1
    ranges = [(1, count - 2, 2, count - 1)]
    while ranges:
        first_low, first_high, second_low, second_high = ranges.pop()
        if first_low > first_high:
            continue
        first = (first_low + first_high) // 2
        gain, second = -1.0, second_high
        for cut in range(max(second_low, first + 1), second_high + 1):
            middle, bottom = sums[cut] - sums[first], sums[count] - sums[cut]
            cut_gain = middle**2 / (cut - first) + bottom**2 / (count - cut)
            if cut_gain > gain:
                gain, second = cut_gain, cut
        gain += sums[first] ** 2 / first
        if gain > best_gain:
            best_gain, best_first = gain, first
        ranges.append((first_low, first - 1, second_low, second))
        ranges.append((first + 1, first_high, second, second_high))
    return best_first


@njit(cache=True, nogil=True)
def _greedy_centres(corners: np.ndarray, link_iou: float, leftovers: int) -> np.ndarray:
    """corners [4, N] -> at the best-scored box of each group, the group's centre; -1 elsewhere."""
    x1, y1, x2, y2 = corners[0], corners[1], corners[2], corners[3]
    count, zero = len(x1), np.float32(0)
    areas = (x2 - x1) * (y2 - y1)
    linked = np.empty((count, count), np.uint8)
    links = np.zeros(count, np.int32)
    for one in range(count):
        for two in range(count):
            across = max(min(x2[one], x2[two]) - max(x1[one], x1[two]), zero)
            shared = across * max(min(y2[one], y2[two]) - max(y1[one], y1[two]), zero)
            linked[one, two] = shared > link_iou * (areas[one] + areas[two] - shared)
        for two in range(count):
            links[two] += linked[one, two]

    centre_of = np.full(count, -1)
    remaining = count
    while remaining == count or remaining > leftovers:
        centre, leader = links.argmax(), count
        for box in range(count):
            if links[box] >= 0 and (linked[centre, box] or box == centre):
                leader = min(leader, box)
                remaining -= 1
                for other in range(count):
                    links[other] -= linked[box, other]
                links[box] = -1  # removed
        centre_of[leader] = centre
    return centre_of
