"""PCL's centres. One program takes an image's tags in turn, with a lane for each proposal."""

import torch
import triton
import triton.language as tl
from torch import Tensor

NARROW = tl.constexpr(512)  # most top clusters fit in this many lanes: one for each thread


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
        order.new_empty((images, 2, block), dtype=torch.int32),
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
    score_scratch: tl.tensor,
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
    score_scratch += image * BLOCK
    top, members = index_scratch + 2 * image * BLOCK, index_scratch + (2 * image + 1) * BLOCK
    lanes = tl.arange(0, BLOCK)
    for row in range(image * tags, (image + 1) * tags):
        proposal = tl.load(order + row * count + lanes, lanes < count, other=0).to(tl.int32)
        score = tl.load(ranked_scores + row * count + lanes, lanes < count, other=0)
        unclaimed = tl.load(free + proposal, lanes < count, other=0, volatile=True) != 0
        if (tl.load(tag_valid + row) != 0) & (tl.max(unclaimed.to(tl.int32)) > 0):
            kept = unclaimed & ~(score < _top_cluster_floor(score, unclaimed, score_scratch))
            size = _pack(top, proposal, kept)
            _pack(score_scratch, score, kept)
            graph = (boxes, top, size, members, link_iou, leftovers)
            out = (centres + row * max_centres, centre_scores + row * max_centres, max_centres)
            if size <= NARROW:
                _claim_best(_greedy_centres(graph, NARROW), score_scratch, free, out)
            else:
                _claim_best(_greedy_centres(graph, BLOCK), score_scratch, free, out)
        tl.debug_barrier()


@triton.jit
def _pack(out: tl.tensor, values: tl.tensor, chosen: tl.tensor) -> tl.tensor:
    """Write the chosen values side by side, for every lane to read. Returns their number."""
    place = tl.cumsum(chosen.to(tl.int32), 0)
    tl.debug_barrier()
    tl.store(out + place - 1, values, chosen)
    tl.debug_barrier()
    return tl.max(place)


@triton.jit
def _top_cluster_floor(score: tl.tensor, real: tl.tensor, sums: tl.tensor) -> tl.tensor:
    """The lowest score in the top cluster of the best split of falling scores in three.

    The best split has the largest sum over clusters of sum² / size. Each lane stands for one
    second cut, and tries every first cut that could be the best.
    """
    lowest = tl.min(tl.where(real, score, float("inf")))
    spread = tl.maximum(tl.max(tl.where(real, score, lowest)) - lowest, 1e-30)
    value = tl.where(real, (score - lowest) / spread, 0.0)
    rank = tl.cumsum(real.to(tl.int32), 0)
    value = tl.where(real, value - tl.sum(value) / tl.max(rank), 0.0)  # centred, for precision
    prefix = tl.cumsum(value, 0)
    count = _pack(sums, prefix, real)
    bottom = tl.sum(value) - prefix
    bottom_mean = bottom / tl.maximum(count - rank, 1)

    # A top cluster's last value is nearer to its mean than to the mean of all below it.
    top_mean = prefix / tl.maximum(rank, 1)
    can_end_top = real & (rank < count - 1) & (2 * value >= top_mean + bottom_mean - 1e-6)
    second = tl.where(real & (rank < count), rank, 0).to(tl.float32)
    best_gain = tl.full(score.shape, -1.0, tl.float32)
    best_first = tl.full(score.shape, 1, tl.int32)
    for first in tl.range(1, tl.max(tl.where(can_end_top, rank, 0)) + 1, loop_unroll_factor=4):
        top = tl.load(sums + first - 1)
        middle = prefix - top
        gain = top * top / first + middle * middle / tl.maximum(second - first, 1.0)
        better = (second > first) & (gain > best_gain)
        best_gain = tl.where(better, gain, best_gain)
        best_first = tl.where(better, first, best_first)
    best_gain = tl.where(best_gain >= 0, best_gain + bottom * bottom_mean, -1.0)
    size = tl.min(tl.where(best_gain == tl.max(best_gain), best_first, count))
    return tl.sum(tl.where(real & (rank == size), score, 0.0))


@triton.jit
def _greedy_centres(graph: tl.tuple, WIDTH: tl.constexpr) -> tl.tensor:
    """For the proposals listed in `top`: at each group's best, the group's centre; -1 elsewhere."""
    boxes, top, remaining, members, link_iou, leftovers = graph
    lanes = tl.arange(0, WIDTH)
    alive = lanes < remaining
    proposal = tl.load(top + lanes, alive, other=0)
    own = _load_box(boxes, proposal)
    links = _links_to(top, remaining, own, boxes, link_iou)

    centre_of = tl.full([WIDTH], -1, tl.int32)
    stop_at = tl.minimum(leftovers, remaining - 1)  # there is always one centre
    while (remaining > stop_at) & (tl.max(tl.where(alive, links, 0)) > 1):
        hub = tl.argmax(tl.where(alive, links, -1), 0)
        centre = tl.load(top + hub)
        group = alive & (_linked(own, _load_box(boxes, centre), link_iou) | (lanes == hub))
        size = _pack(members, proposal, group)
        centre_of = tl.where(group & (proposal == tl.load(members)), centre, centre_of)
        links -= _links_to(members, size, own, boxes, link_iou)
        remaining -= size
        alive &= ~group
    # Boxes linked only to themselves would now be taken one by one, best first.
    alone = alive & (tl.cumsum(alive.to(tl.int32), 0) <= remaining - stop_at)
    return tl.where(alone, proposal, centre_of)


@triton.jit
def _claim_best(centre: tl.tensor, scores: tl.tensor, free: tl.tensor, out: tl.tuple) -> None:
    centres, centre_scores, max_centres = out
    place = tl.cumsum((centre >= 0).to(tl.int32), 0) - 1
    chosen = (centre >= 0) & (place < max_centres)
    score = tl.load(scores + tl.arange(0, centre.shape[0]), chosen)
    tl.store(centres + place, centre, chosen)
    tl.store(centre_scores + place, score, chosen)
    tl.store(free + centre, 0, chosen)


@triton.jit
def _links_to(
    listed: tl.tensor, size: tl.tensor, own: tl.tuple, boxes: tl.tensor, link_iou: tl.tensor
) -> tl.tensor:
    """Each lane's number of links to the first `size` listed proposals."""
    links = tl.zeros(own[0].shape, tl.int32)
    for place in tl.range(size, loop_unroll_factor=4):
        links += _linked(own, _load_box(boxes, tl.load(listed + place)), link_iou).to(tl.int32)
    return links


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
