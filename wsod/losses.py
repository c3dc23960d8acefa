"""The papers' losses, which give a value per image, [B], and the cell heads'. Float32."""

import torch
import torch.nn.functional as F
from torch import Tensor

from wsod.ops import encode_offsets
from wsod.ops.boxes import paired_iou
from wsod.structures import CellTargets, CellVotes, Patches, Targets

SCORE_MARGIN = 1e-6  # image scores are kept this far from 0 and 1
BOX_VOTE_WEIGHT = 4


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
    # Each background proposal scores for itself. For the sums, they share one extra cluster.
    cluster = targets.nearest.masked_fill(~targets.foreground, targets.places)
    peaks = own.new_full((len(own), targets.places + 1), -torch.inf)
    peak = peaks.scatter_reduce_(1, cluster, own.detach(), "amax").gather(1, cluster)
    # Products with a 0/1 matrix add in the same order on every run, which atomic adds do not.
    members = own.new_zeros((*own.shape, targets.places + 1)).scatter_(2, cluster[..., None], 1)
    sums = torch.stack([(own - peak).exp(), torch.ones_like(own)], dim=1) @ members
    mass, size = (sums @ members.mT).unbind(1)
    log_scores = (peak + (mass / size).log()).where(targets.foreground, own)
    return -(targets.weights * log_scores).sum(dim=1) / valid.sum(dim=1)


def offset_loss(
    offsets: Tensor, boxes: Tensor, targets: Targets, valid: Tensor, scales: tuple[float, float]
) -> Tensor:
    """Smooth L1 on the foreground proposals' offsets [B, R, 4], scaled as in `encode_offsets`."""
    wanted = encode_offsets(boxes, targets.boxes, scales)
    errors = F.smooth_l1_loss(offsets, wanted, reduction="none").sum(dim=2)
    return (targets.weights * targets.foreground * errors).sum(dim=1) / valid.sum(dim=1)


def patch_loss(patches: Patches, present: Tensor, top_share: float, border_weight: float) -> Tensor:
    """One image's: its best cells should give its tags, and its rim should have none of them.

    Without the rim's term, water passes for boat and sky for aeroplane. present: bool [C].
    """
    odds = image_log_odds(patches, top_share)
    tag_loss = F.binary_cross_entropy_with_logits(odds, present.float(), reduction="sum")
    cells = patches.log_probs[..., :-1]
    rim = torch.cat([cells[0], cells[-1], cells[:, 0], cells[:, -1]])
    return tag_loss - border_weight * (_log_not(rim).mean(dim=0) * present).sum()


def vote_loss(votes: CellVotes, targets: CellTargets, caution: float = 1) -> Tensor:
    """One image's: cross-entropy for every cell, and one minus the IoU for those on objects."""
    wrong_class = -votes.log_probs.gather(1, targets.labels[:, None])[:, 0]
    wrong_box = (1 - paired_iou(votes.boxes, targets.boxes, caution)) * targets.foreground
    return (targets.weights * (wrong_class + BOX_VOTE_WEIGHT * wrong_box)).sum()


def image_log_odds(patches: Patches, top_share: float) -> Tensor:
    """For each class, the mean log odds of its best cells: [C]."""
    cells = patches.log_probs.flatten(0, 1).T[:-1]
    best = cells.topk(max(int(top_share * cells.shape[1]), 1), sorted=False).values
    return (best - _log_not(best)).mean(dim=1)


def _log_not(log_probs: Tensor) -> Tensor:
    """log(1 - p)"""
    return (SCORE_MARGIN - log_probs.expm1()).log()


def _of_label(log_probs: Tensor, targets: Targets) -> Tensor:
    return log_probs.gather(2, targets.labels[..., None]).squeeze(2)
