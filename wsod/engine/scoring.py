"""From all that the heads say about a view to one box and one score per proposal and class."""

import torch
from torch import Tensor

from wsod.config import Config
from wsod.losses import image_log_odds
from wsod.ops import box_iou, decode_offsets
from wsod.structures import Batch, CellVotes, Outputs

AGREEING_IOU = 0.3  # a cell's vote counts for a box from this overlap, and fully at 1
SURE_BACKGROUND = 0.97
LEAST_SUPPORT = 1e-6  # where no cell votes, the heads still rank the boxes


def combine_heads(config: Config, batch: Batch, outputs: Outputs) -> Tensor:
    """Mean offsets, then scores: [B, R, 4 + C]. WSDDN scores if no later head does."""
    weighted, total_weight, all_offsets = [], 0.0, []
    for name, stage in config.stages.items():
        said = outputs.stages[name]
        if said.log_probs is not None:
            weighted.append(said.log_probs[..., :-1].exp() * stage.score_weight)
            total_weight += stage.heads * stage.score_weight
        if said.offsets is not None:
            all_offsets.append(said.offsets)
    scores = torch.cat(weighted).sum(dim=0) / total_weight if total_weight else outputs.wsddn
    offsets = torch.cat(all_offsets).mean(dim=0) if all_offsets else torch.zeros_like(batch.boxes)

    if patches := config.patches:
        odds = torch.stack([image_log_odds(own, patches.top_share) for own in outputs.patches])
        scores = scores * odds.sigmoid()[:, None] ** patches.score_power
    if config.cell_votes:
        moved = decode_offsets(batch.boxes, offsets, config.model.offset_scales)
        shares = support(moved, [_on_objects(votes) for votes in outputs.votes])
        scores = scores * shares.clamp(min=LEAST_SUPPORT) ** config.cell_votes.score_power
    return torch.cat([offsets, scores], dim=2)


def support(boxes: Tensor, votes: list[CellVotes]) -> Tensor:
    """Roughly, the share of each box's cells that vote for it: [B, R, 4] -> [B, R, C], 0 to 1.

    A part gets little, since its cells vote for the whole, and so does a box with much else in it.
    """
    shares = []
    for own, cells in zip(boxes, votes, strict=True):
        agreement = box_iou(own, cells.boxes).sub_(AGREEING_IOU).clamp_(min=0)
        area = (own[:, 2:] - own[:, :2]).prod(dim=1, keepdim=True) / cells.stride**2
        shares.append(agreement @ cells.log_probs[:, :-1].exp() / (area + 2))
    return (torch.stack(shares) / (1 - AGREEING_IOU)).clamp(max=1)


def _on_objects(votes: CellVotes) -> CellVotes:
    """Leaves out the cells that are sure to be background, for speed. It waits for the device."""
    kept = votes.log_probs[:, -1].exp() < SURE_BACKGROUND
    return CellVotes(votes.boxes[kept], votes.log_probs[kept], votes.stride)
