"""From pseudo-boxes and their masks to a target for every cell of a feature map."""

import torch
from torch import Tensor

from wsod.ops.boxes import cell_centres
from wsod.structures import CellTargets

SIZE_DISCOUNT = 0.75  # an object of n cells weighs n ** (1 - this) in all


def assign_cells(
    masks: Tensor, boxes: Tensor, valid: Tensor, tags: Tensor, background: int, stride: int
) -> CellTargets:
    """One image's masks: bool [K, h, w], pseudo-boxes [K, M, 4], valid [K, M] and tags [K].

    A cell in a tag's mask goes to the smallest of that tag's boxes around it, or has no weight if
    there is none. The cells in no mask are background.
    """
    centres = cell_centres(masks.shape[1], masks.shape[2], stride, masks.device)
    near, far = boxes[:, :, None].chunk(2, dim=3)
    around = ((near <= centres) & (centres <= far)).all(dim=3) & valid[..., None]
    holds = (around & masks.flatten(1)[:, None]).flatten(0, 1)  # [K * M, cells]
    areas = (far - near).prod(dim=3).flatten(0, 1)
    area, place = areas.where(holds, torch.inf).min(dim=0)

    foreground = area.isfinite()
    own = holds.sum(dim=1)[place].clamp(min=1) ** -SIZE_DISCOUNT
    # All the background together weighs about as much as two middling objects.
    rest = ~masks.any(dim=0).flatten() * (7 / len(centres))
    return CellTargets(
        labels=tags[place // valid.shape[1]].masked_fill(~foreground, background),
        foreground=foreground,
        weights=own.where(foreground, rest),
        boxes=boxes.flatten(0, 1)[place],
    )
