"""Algorithm 2 of the SLV paper: label each stage from its teachers, and add up the losses."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from wsod.config import Config
from wsod.engine.scoring import support
from wsod.labelling import Given, assign
from wsod.labelling.cell_assignment import assign_cells
from wsod.losses import cluster_loss, image_loss, offset_loss, patch_loss, proposal_loss, vote_loss
from wsod.method_settings import PatchSettings, Stage
from wsod.models.layers import joined
from wsod.ops import decode_offsets
from wsod.structures import Batch, CellTargets, Outputs, Patches, PseudoBoxes, Targets

CLASS_LOSSES = {"proposal": proposal_loss, "cluster": cluster_loss}


@dataclass(frozen=True)
class Supervision:
    """One stage's labels. Its N heads come one after another along the batch, N * B long."""

    batch: Batch
    teacher_boxes: Tensor  # [N * B, R, 4] and
    teacher_scores: Tensor  # [N * B, K, R], which the labeller saw
    pseudo: PseudoBoxes
    targets: Targets


@torch.no_grad()
def label_stages(config: Config, batch: Batch, outputs: Outputs) -> dict[str, Supervision]:
    labels: dict[str, Supervision] = {}
    batch = replace(batch, patches=outputs.patches)
    before, offsets_before = _of_tags(outputs.wsddn, batch)[None], None  # a value per head
    for name, stage in config.stages.items():
        said, heads = outputs.stages[name], batch.repeat(stage.heads)
        seen, teachers = heads, _teacher(stage, before)
        if said.log_probs is not None:
            before = _of_tags(said.log_probs, batch).exp() * batch.valid[:, None]
            teachers = joined([teachers, *before[:-1]])
        if stage.taught_by == "detections":
            seen = _moved(config, stage, heads, offsets_before, said.offsets)
            if config.cell_votes:
                shares = _of_tags(support(seen.boxes, outputs.votes * stage.heads), heads)
                teachers = teachers * shares**config.cell_votes.score_power
        offsets_before = said.offsets

        has_own_boxes = batch.given is not None and (config.relabel or config.splitting)
        labeller = Given() if has_own_boxes and not labels else stage.labeller  # the first stage's
        pseudo = labeller(seen, teachers)
        rules = stage.foreground_iou, stage.ignore_iou, stage.negative_weight
        targets = assign(heads, pseudo, *rules, stage.usual_foreground)
        labels[name] = Supervision(heads, seen.boxes, teachers, pseudo, targets)
    return labels


def _teacher(stage: Stage, heads_before: Tensor) -> Tensor:
    alone = stage.teacher == "last" or len(heads_before) == 1
    return heads_before[-1] if alone else heads_before.mean(dim=0)


def _moved(
    config: Config, stage: Stage, heads: Batch, before: Tensor | None, own: Tensor | None
) -> Batch:
    """Each head's proposals moved by its teacher: the stage `before`, or the head before it."""
    offsets = torch.zeros_like(heads.boxes)
    if before is not None:
        offsets[: before.shape[1]] = _teacher(stage, before)
    if own is not None:
        offsets[own.shape[1] :] = own[:-1].flatten(0, 1)
    return replace(heads, boxes=decode_offsets(heads.boxes, offsets, config.model.offset_scales))


def _of_tags(scores: Tensor, batch: Batch) -> Tensor:
    """[..., B, R, classes] -> [..., B, K, R]"""
    columns = batch.tags[..., None].expand(*scores.shape[:-2], -1, scores.shape[-2])
    return scores.mT.gather(-2, columns)


def total_loss(
    config: Config,
    batch: Batch,
    outputs: Outputs,
    labels: dict[str, Supervision],
    progress: float,
    patch_progress: float = 1,
) -> tuple[Tensor, dict[str, Tensor]]:
    """Eq. 6 as a mean over images, and its unweighted terms by name, each with a value per head.

    `progress` is the share of the schedule that has passed, `patch_progress` that of the patches'.
    """
    terms = {"image": image_loss(outputs.wsddn, _present(batch)).mean()}
    summed = len(batch.classes) if config.wsddn_reduction == "sum" else 1
    total = config.wsddn_weight * summed * terms["image"]
    if config.patches and not config.patches_ahead:
        terms["patches"] = mean_patch_loss(config.patches, batch, outputs.patches, patch_progress)
        total = total + terms["patches"]
    if config.cell_votes and config.map_stage and not config.splitting:
        terms["cell_votes"] = _mean_vote_loss(config, batch, outputs, labels[config.map_stage])
        ramp = config.stages[config.map_stage].ramp
        total = total.add(terms["cell_votes"], alpha=ramp.weight(progress))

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


def mean_patch_loss(
    settings: PatchSettings, batch: Batch, patches: list[Patches], progress: float
) -> Tensor:
    share, views = settings.share_at(progress), zip(patches, _present(batch), strict=True)
    losses = [patch_loss(own, tags, share, settings.border_weight) for own, tags in views]
    return torch.stack(losses).mean()


def _present(batch: Batch) -> Tensor:
    """The tags as bool [B, C]."""
    classes = torch.arange(len(batch.classes), device=batch.tags.device)
    return ((batch.tags[..., None] == classes) & batch.tag_valid[..., None]).any(dim=1)


def _mean_vote_loss(config: Config, batch: Batch, outputs: Outputs, maps: Supervision) -> Tensor:
    assert config.cell_votes
    regions = maps.pseudo
    if not regions.masks:  # given boxes have taken the labeller's place
        with torch.no_grad():
            regions = config.map_labeller.regions(replace(batch, patches=outputs.patches))
    targets = vote_targets(batch, regions, outputs.votes[0].stride)
    # Regions err on the large side. A detector's boxes do not.
    caution = config.cell_votes.caution if batch.given is None else 1
    pairs = zip(outputs.votes, targets, strict=True)
    return torch.stack([vote_loss(votes, own, caution) for votes, own in pairs]).mean()


def vote_targets(batch: Batch, regions: PseudoBoxes, stride: int) -> list[CellTargets]:
    """The cells in the regions' masks vote for the given boxes or, without any, the regions'."""
    pseudo = regions if batch.given is None else Given()(batch, regions.scores)
    images = zip(regions.masks, pseudo.boxes, pseudo.valid, batch.tags, strict=False)
    return [assign_cells(*own, len(batch.classes), stride) for own in images]
