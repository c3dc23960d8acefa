"""The papers' losses. Each gives one value per image, [B], in float32."""

import torch.nn.functional as F
from torch import Tensor

from wsod.ops import encode_offsets
from wsod.structures import Targets

SCORE_MARGIN = 1e-6  # image scores are kept this far from 0 and 1


def image_loss(scores: Tensor, present: Tensor) -> Tensor:
    """Eq. 1, averaged over classes. scores [B, R, C], present: bool [B, C]."""
    image_scores = scores.sum(dim=1).clamp(SCORE_MARGIN, 1 - SCORE_MARGIN)
    return -image_scores.where(present, 1 - image_scores).log().mean(dim=1)


def proposal_loss(log_probs: Tensor, targets: Targets, valid: Tensor) -> Tensor:
    """Weighted cross-entropy per proposal, as in OICR and SLV. log_probs [B, R, C + 1]."""
    return -(targets.weights * _of_label(log_probs, targets)).sum(dim=1) / valid.sum(dim=1)


def cluster_loss(log_probs: Tensor, targets: Targets, valid: Tensor) -> Tensor:
    """Eq. 2, PCL's: a foreground cluster is a bag, scored by its proposals' mean probability."""
    own = _of_label(log_probs, targets)
    background = (targets.weights * ~targets.foreground * own).sum(dim=1)
    # An empty cluster has no weight. A finite filler keeps its zero from becoming NaN.
    log_sums = own[..., None].masked_fill(~targets.members, -1e30).logsumexp(dim=1)
    log_means = log_sums - targets.members.sum(dim=1).clamp(min=1).log()
    cluster_weights = (targets.weights[..., None] * targets.members).sum(dim=1)
    return -(background + (cluster_weights * log_means).sum(dim=1)) / valid.sum(dim=1)


def offset_loss(
    offsets: Tensor, boxes: Tensor, targets: Targets, valid: Tensor, scales: tuple[float, float]
) -> Tensor:
    """Smooth L1 on the foreground proposals' offsets [B, R, 4], scaled as in `encode_offsets`."""
    wanted = encode_offsets(boxes, targets.boxes, scales)
    errors = F.smooth_l1_loss(offsets, wanted, reduction="none").sum(dim=2)
    return (targets.weights * targets.foreground * errors).sum(dim=1) / valid.sum(dim=1)


def _of_label(log_probs: Tensor, targets: Targets) -> Tensor:
    return log_probs.gather(2, targets.labels[..., None]).squeeze(2)
