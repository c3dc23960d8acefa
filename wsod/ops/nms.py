"""From every proposal's scores to an image's few detections. For test time: it reads values."""

from torch import Tensor
from torchvision.ops import batched_nms


def best_detections(
    boxes: Tensor, scores: Tensor, min_score: float, nms_iou: float, limit: int
) -> tuple[Tensor, Tensor]:
    """The `limit` best survivors of NMS within each class, best first, as rows and classes.

    boxes [R, 4], scores [R, C]. Only a better box can suppress one, so NMS looks at no more of
    the ranking than it takes to find `limit` survivors.
    """
    ranked, order = scores.flatten().sort(descending=True, stable=True)
    candidates = int((ranked > min_score).sum())
    depth = 30 * limit
    while True:
        top = order[: min(depth, candidates)]
        rows, labels = top // scores.shape[1], top % scores.shape[1]
        kept = batched_nms(boxes[rows], ranked[: len(top)], labels, nms_iou)[:limit]
        if len(kept) == limit or depth >= candidates:
            return rows[kept], labels[kept]
        depth *= 3
