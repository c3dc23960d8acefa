"""Algorithm 2 of the SLV paper: label each stage from its teachers, and add up the losses."""

from dataclasses import dataclass

import torch
from torch import Tensor

from wsod.config import Config
from wsod.labelling import assign
from wsod.losses import cluster_loss, image_loss, offset_loss, proposal_loss
from wsod.structures import Batch, Outputs, PseudoBoxes, Targets

CLASS_LOSSES = {"proposal": proposal_loss, "cluster": cluster_loss}


@dataclass(frozen=True)
class Supervision:
    """One stage's labels. Its N heads come one after another along the batch, N * B long."""

    batch: Batch
    pseudo: PseudoBoxes
    targets: Targets


@torch.no_grad()
def label_stages(config: Config, batch: Batch, outputs: Outputs) -> dict[str, Supervision]:
    labels = {}
    teacher = _of_tags(outputs.wsddn, batch)
    for name, stage in config.stages.items():
        teachers = teacher
        log_probs = outputs.stages[name].log_probs
        if log_probs is not None:
            scores = _of_tags(log_probs, batch).exp() * batch.valid[:, None]
            teachers = torch.cat([teacher, *scores[:-1]])
            teacher = scores.mean(dim=0)
        heads = batch.repeat(stage.heads)
        pseudo = stage.labeller(heads, teachers)
        targets = assign(
            heads, pseudo, stage.foreground_iou, stage.ignore_iou, stage.negative_weight
        )
        labels[name] = Supervision(heads, pseudo, targets)
    return labels


def _of_tags(scores: Tensor, batch: Batch) -> Tensor:
    """[..., B, R, classes] -> [..., B, K, R]"""
    columns = batch.tags[..., None].expand(*scores.shape[:-2], -1, scores.shape[-2])
    return scores.mT.gather(-2, columns)


def total_loss(
    config: Config, batch: Batch, outputs: Outputs, labels: dict[str, Supervision], progress: float
) -> tuple[Tensor, dict[str, Tensor]]:
    """Eq. 6 as a mean over images, and its unweighted terms by name, each with a value per head.

    `progress` is the share of the schedule that has passed.
    """
    classes = torch.arange(len(batch.classes), device=batch.tags.device)
    present = ((batch.tags[..., None] == classes) & batch.tag_valid[..., None]).any(dim=1)
    total = image_loss(outputs.wsddn, present).mean()
    terms = {"image": total}

    for name, stage in config.stages.items():
        said, heads, targets = outputs.stages[name], labels[name].batch, labels[name].targets
        per_image = {}
        if stage.loss is not None and said.log_probs is not None:
            log_probs = said.log_probs.flatten(0, 1)
            per_image["class"] = CLASS_LOSSES[stage.loss](log_probs, targets, heads.valid)
        if said.offsets is not None:
            offsets, scales = said.offsets.flatten(0, 1), config.model.offset_scales
            per_image["offset"] = offset_loss(offsets, heads.boxes, targets, heads.valid, scales)

        for kind, values in per_image.items():
            per_head = terms[f"{name}_{kind}"] = values.view(stage.heads, -1).mean(dim=1)
            loss = per_head.sum()
            if stage.first_head_weight != 1:
                loss = loss + (stage.first_head_weight - 1) * per_head[0]
            total = total.add(loss, alpha=stage.ramp.weight(progress))
    return total, terms
