"""PCL's centres. One program takes an image's tags in turn, with a lane for each proposal."""

import torch
import triton
import triton.language as tl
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
    images, tags, count = scores.shape
    ranked_scores, order = scores.sort(dim=-1, descending=True, stable=True)
    block = max(triton.next_power_of_2(count), 1024)
    _choose_centres[(images,)](
        *(ranked_scores, order, boxes, free, tag_valid, centres, centre_scores),
        order.new_empty((images, block), dtype=torch.int32),
        ranked_scores.new_empty((images, block)),
        *(link_iou, leftovers, centres.shape[-1], tags, count),
        BLOCK=block,
        num_warps=16,
    )


@triton.jit(do_not_specialize=["leftovers", "max_centres", "tags", "count"])
def _choose_centres(
    ranked_scores: tl.tensor,
    order: tl.tensor,
    boxes: tl.tensor,
    free: tl.tensor,
    tag_valid: tl.tensor,
    centres: tl.tensor,
    centre_scores: tl.tensor,
    index_scratch: tl.tensor,
    sum_scratch: tl.tensor,
    link_iou: tl.tensor,
    leftovers: tl.tensor,
    max_centres: tl.tensor,
    tags: tl.tensor,
    count: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    image = tl.program_id(0)
    boxes += image * count * 4
    free += image * count
    index_scratch += image * BLOCK
    sum_scratch += image * BLOCK
    lanes = tl.arange(0, BLOCK)
    for row in range(image * tags, (image + 1) * tags):
        proposal = tl.load(order + row * count + lanes, lanes < count, other=0).to(tl.int32)
        score = tl.load(ranked_scores + row * count + lanes, lanes < count, other=0)
        unclaimed = tl.load(free + proposal, lanes < count, other=0, volatile=True) != 0
        if (tl.load(tag_valid + row) != 0) & (tl.max(unclaimed.to(tl.int32)) > 0):
            kept = unclaimed & ~(score < _top_cluster_floor(score, unclaimed, sum_scratch))
            centre = _greedy_centres(
                boxes, proposal, kept, index_scratch, link_iou, leftovers, lanes, BLOCK
            )
            place = tl.cumsum((centre >= 0).to(tl.int32), 0) - 1
            chosen = (centre >= 0) & (place < max_centres)
            tl.store(centres + row * max_centres + place, centre, chosen)
            tl.store(centre_scores + row * max_centres + place, score, chosen)
            tl.store(free + centre, 0, chosen)
        tl.debug_barrier()


@triton.jit
def _top_cluster_floor(score: tl.tensor, real: tl.tensor, sums: tl.tensor) -> tl.tensor:
    """The lowest score in the top cluster of the best split of falling scores in three.

    The best split has the largest sum over clusters of sum² / size. Each lane stands for one
    second cut, and tries every first cut.
    """
    rank = tl.cumsum(real.to(tl.int32), 0)
    count = tl.max(rank)
    lowest = tl.min(tl.where(real, score, float("inf")))
    spread = tl.maximum(tl.max(tl.where(real, score, lowest)) - lowest, 1e-30)
    value = tl.where(real, (score - lowest) / spread, 0.0)
    # A top cluster's last value is nearer to the cluster's mean than to the lowest value.
    can_end_top = real & (rank < count - 1) & (2 * value * rank >= tl.cumsum(value, 0))
    last_first = tl.max(tl.where(can_end_top, rank, 0))

    value = tl.where(real, value - tl.sum(value) / count, 0.0)  # centred, for precision
    prefix = tl.cumsum(value, 0)
    tl.store(sums + rank - 1, prefix, real)
    tl.debug_barrier()
    bottom = tl.sum(value) - prefix
    bottom_gain = bottom * bottom / tl.maximum(count - rank, 1)
    second = tl.where(real & (rank < count), rank, 0).to(tl.float32)

    best_gain = tl.full(score.shape, -1.0, tl.float32)
    best_first = tl.full(score.shape, 1, tl.int32)
    for first in range(1, last_first + 1):
        top = tl.load(sums + first - 1)
        middle = prefix - top
        gain = top * top / first + middle * middle / tl.maximum(second - first, 1.0) + bottom_gain
        better = (second > first) & (gain > best_gain)
        best_gain = tl.where(better, gain, best_gain)
        best_first = tl.where(better, first, best_first)
    size = tl.min(tl.where(best_gain == tl.max(best_gain), best_first, count))
    return tl.sum(tl.where(real & (rank == size), score, 0.0))


@triton.jit
def _greedy_centres(
    boxes: tl.tensor,
    proposal: tl.tensor,
    alive: tl.tensor,
    members: tl.tensor,
    link_iou: tl.tensor,
    leftovers: tl.tensor,
    lanes: tl.tensor,
    BLOCK: tl.constexpr,
) -> tl.tensor:
    """At the best-scored box of each group, the group's centre; -1 elsewhere."""
    own = _load_box(boxes, proposal)
    links, remaining = _links_to(alive, proposal, own, boxes, members, link_iou)
    centre_of = tl.full(lanes.shape, -1, tl.int32)
    stop_at = tl.minimum(leftovers, remaining - 1)  # there is always one centre
    while remaining > stop_at:
        most_linked = tl.argmax(tl.where(alive, links, -1), 0)
        centre = tl.sum(tl.where(lanes == most_linked, proposal, 0))
        group = alive & (_linked(own, _load_box(boxes, centre), link_iou) | (lanes == most_linked))
        centre_of = tl.where(lanes == tl.min(tl.where(group, lanes, BLOCK)), centre, centre_of)
        lost_links, removed = _links_to(group, proposal, own, boxes, members, link_iou)
        links -= lost_links
        remaining -= removed
        alive &= ~group
    return centre_of


@triton.jit
def _links_to(
    group: tl.tensor,
    proposal: tl.tensor,
    own: tl.tuple,
    boxes: tl.tensor,
    members: tl.tensor,
    link_iou: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:
    """Each lane's number of links to the boxes of `group`, and the size of the group."""
    place = tl.cumsum(group.to(tl.int32), 0)
    size = tl.max(place)
    tl.store(members + place - 1, proposal, group)
    tl.debug_barrier()
    links = tl.zeros_like(proposal)
    for member in range(size):
        links += _linked(own, _load_box(boxes, tl.load(members + member)), link_iou).to(tl.int32)
    tl.debug_barrier()
    return links, size


@triton.jit
def _load_box(boxes: tl.tensor, index: tl.tensor) -> tl.tuple:
    box = boxes + index * 4
    return tl.load(box), tl.load(box + 1), tl.load(box + 2), tl.load(box + 3)


@triton.jit
def _linked(one: tl.tuple, two: tl.tuple, link_iou: tl.tensor) -> tl.tensor:
    across = tl.maximum(tl.minimum(one[2], two[2]) - tl.maximum(one[0], two[0]), 0.0)
    shared = across * tl.maximum(tl.minimum(one[3], two[3]) - tl.maximum(one[1], two[1]), 0.0)
    areas = (one[2] - one[0]) * (one[3] - one[1]) + (two[2] - two[0]) * (two[3] - two[1])
    return shared > link_iou * (areas - shared)
