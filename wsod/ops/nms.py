"""From every proposal's scores to an image's few detections. For test time: it reads values."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import batched_nms

from wsod.ops.boxes import box_iou


def best_detections(
    boxes: Tensor, scores: Tensor, min_score: float, nms_iou: float, limit: int
) -> tuple[Tensor, Tensor]:
    """The `limit` best survivors of NMS within each class, best first, as rows and classes.

    boxes [R, 4], scores [R, C]. Only a better box can suppress one, so NMS looks at no more of
    the ranking than it takes to find `limit` survivors.
    """
    flat = scores.flatten()
    candidates = int((flat > min_score).sum())
    depth = 30 * limit
    while True:
        ranked, top = _best(flat, min(depth, candidates))
        rows, labels = top // scores.shape[1], top % scores.shape[1]
        kept = batched_nms(boxes[rows], ranked, labels, nms_iou)[:limit]
        if len(kept) == limit or depth >= candidates:
            return rows[kept], labels[kept]
        depth *= 3


def _best(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The start of a stable descending sort: the scores, and their places."""
    least = scores.topk(count, sorted=False).values.min() if count else torch.inf
    places = (scores >= least).nonzero()[:, 0]
    ranked, order = scores[places].sort(descending=True, stable=True)
    return ranked[:count], places[order[:count]]


def merged_boxes(kept: Tensor, boxes: Tensor, scores: Tensor, min_iou: float) -> Tensor:
    """Each kept box [D, 4] as the mean of the `boxes` [R, 4] like it, weighted by scores [D, R]."""
    weights = scores * (box_iou(kept, boxes) > min_iou)
    total = weights.sum(dim=1, keepdim=True)
    return (weights / total @ boxes).where(total > 0, kept)


def insideness(boxes: Tensor, labels: Tensor) -> Tensor:
    """The most of each box that a better one of its class covers. boxes [D, 4], best first."""
    near, far = boxes.chunk(2, dim=1)
    shared = (far[:, None].minimum(far) - near[:, None].maximum(near)).clamp(min=0).prod(dim=2)
    covered = (shared * (labels[:, None] == labels)).tril(-1)
    return F.pad(covered, (0, 1)).amax(dim=1) / (far - near).prod(dim=1).clamp(min=1e-6)
