"""From pseudo-boxes to a target for every proposal."""

from wsod.ops import box_iou, take_boxes
from wsod.structures import Batch, PseudoBoxes, Targets


def assign(
    batch: Batch,
    pseudo: PseudoBoxes,
    foreground_iou: float,
    ignore_iou: float,
    negative_weight: float,
    usual_foreground: float | None = None,
) -> Targets:
    """Each proposal goes to the pseudo-box that it overlaps most, and takes its score as weight.

    From `foreground_iou` up it has that box's class, and below it is background. Below
    `ignore_iou` it has no weight. In an untagged image, all is background at `negative_weight`.

    With `usual_foreground`, a pseudo-box's n foreground proposals are weighted by the root of that
    number over n, so that small objects, which have few, are not drowned out.
    """
    per_tag = pseudo.valid.shape[2]
    pseudo_boxes = pseudo.boxes.flatten(1, 2)
    overlaps = box_iou(pseudo_boxes, batch.boxes).where(pseudo.valid.flatten(1)[..., None], -1)
    overlap, nearest = overlaps.max(dim=1)
    foreground = (overlap >= foreground_iou) & batch.valid

    weights = pseudo.scores.flatten(1).gather(1, nearest) * (overlap >= ignore_iou)
    weights = weights.masked_fill(~batch.tag_valid[:, :1], negative_weight)
    if usual_foreground:
        counts = weights.new_zeros(pseudo_boxes.shape[:2]).scatter_add_(
            1, nearest, foreground * 1.0
        )
        weights = (weights * (usual_foreground / counts.gather(1, nearest)).sqrt()).where(
            foreground, weights
        )
    return Targets(
        labels=batch.tags.gather(1, nearest // per_tag).masked_fill(
            ~foreground, len(batch.classes)
        ),
        foreground=foreground,
        weights=weights * batch.valid,
        nearest=nearest,
        places=pseudo_boxes.shape[1],
        boxes=take_boxes(pseudo_boxes, nearest).where(foreground[..., None], batch.boxes),
    )
