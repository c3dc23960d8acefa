"""PCL's greedy choice of cluster centres."""

import torch
from torch import Tensor

from wsod.ops.kernels import run_kernel


def cluster_centres(
    boxes: Tensor,
    scores: Tensor,
    valid: Tensor,
    tag_valid: Tensor,
    link_iou: float,
    max_centres: int,
    leftovers: int,
) -> tuple[Tensor, Tensor]:
    """Choose centres among the proposals, one tag after another.

    boxes [B, R, 4], scores [B, K, R], valid [B, R], tag_valid [B, K]
    -> the centres' proposal indices [B, K, M], -1 where unused, and their scores [B, K, M].

    1. Split the tag's scores in three by exact 1-D k-means, and keep the top cluster.
    2. Link the kept boxes whose IoU is above `link_iou`.
    3. The box with most links (of equals, the best scored) is a centre, and takes the best score
       among itself and its neighbours. Remove them, and repeat while over `leftovers` remain.
    4. Keep the M = `max_centres` best centres. Later tags do not see them.
    """
    shape = (*scores.shape[:2], max_centres)
    centres = scores.new_full(shape, -1, dtype=torch.int64)
    centre_scores = scores.new_zeros(shape, dtype=torch.float32)
    run_kernel(
        "choose_centres",
        scores.detach().float().contiguous(),
        boxes.float().contiguous(),
        valid.clone(memory_format=torch.contiguous_format),
        tag_valid.contiguous(),
        link_iou,
        leftovers,
        centres,
        centre_scores,
    )
    return centres, centre_scores
