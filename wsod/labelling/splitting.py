"""From regions to objects: joins those whose cells vote alike, and cuts one where they do not.

It runs once for each image, on the CPU, and not within a step.
"""

import torch
from torch import Tensor

from wsod.labelling.patch_maps import PatchMaps
from wsod.ops.boxes import box_iou, cell_centres
from wsod.structures import CellVotes

CUTS = (0.15, 0.25, 0.35, 0.5, 0.65, 0.75, 0.85)  # quantiles of the voted centres, along each axis
MAX_DEPTH = 3
MIN_CELLS = 6  # fewer stay whole


def split_regions(
    boxes: Tensor, mask: Tensor, votes: CellVotes, margin: float, labeller: PatchMaps
) -> Tensor:
    """One tag's rectangles [M, 4] and mask [h, w] -> its objects' boxes, in the view's pixels."""
    boxes, mask, stride = boxes.cpu() / votes.stride, mask.cpu(), votes.stride
    if not len(boxes):
        return boxes
    centres = cell_centres(mask.shape[0], mask.shape[1], 1, mask.device)[mask.flatten()]
    voted = votes.boxes.cpu()[mask.flatten()] / stride
    boxes = _joined(boxes, centres, voted, margin)
    free = torch.ones(len(centres), dtype=torch.bool)
    found = []
    for box in boxes[_areas(boxes).argsort(stable=True)]:  # a cell goes to the smallest around it
        own = free & _holds(box, centres)
        free &= ~own
        parts = _parts(centres[own], voted[own], margin, MAX_DEPTH)
        found.append(labeller.without_halo(torch.stack(parts)) if parts else box[None])
    objects = torch.cat(found)
    areas = _areas(objects)
    return objects[areas >= labeller.min_area * areas.max()] * stride


def _joined(boxes: Tensor, centres: Tensor, voted: Tensor, margin: float) -> Tensor:
    """What stands in front of an object breaks up its region, as a person does a sofa's.

    Two rectangles stay apart only if that raises the mean IoU of their votes by `margin`.
    """
    while len(boxes) > 1:
        pairs = torch.combinations(torch.arange(len(boxes)))
        unions = torch.cat([boxes[pairs, :2].amin(dim=1), boxes[pairs, 2:].amax(dim=1)], dim=1)
        holds = _holds(boxes, centres)
        apart, own = (box_iou(boxes, voted) * holds)[pairs].amax(dim=1), holds[pairs].any(dim=1)
        gains = (apart - box_iou(unions, voted) * own).sum(dim=1) / own.sum(dim=1)
        gain, least = gains.nan_to_num(torch.inf).min(dim=0)  # a pair without cells stays apart
        if gain > margin:
            break
        others = [place for place in range(len(boxes)) if place not in pairs[least]]
        boxes = torch.cat([boxes[others], unions[least, None]])
    return boxes


def _parts(centres: Tensor, voted: Tensor, margin: float, depth: int) -> list[Tensor]:
    """The rectangles of the cells' groups, or none if they stay whole.

    A cut is made if it raises the mean IoU of each vote with its own rectangle by `margin`.
    """
    if len(centres) < MIN_CELLS or not depth:
        return []
    middles = (voted[:, :2] + voted[:, 2:]).T / 2
    before = (middles < middles.quantile(torch.tensor(CUTS), dim=1)[..., None]).flatten(0, 1)
    before = before[(before.sum(dim=1) >= 2) & ((~before).sum(dim=1) >= 2)]
    sides = torch.stack([before, ~before], dim=1)  # [cuts, 2, cells]
    rectangles = _rectangles(centres, sides)
    fits = (box_iou(rectangles, voted) * sides).sum(dim=1).mean(dim=1)
    whole = box_iou(_rectangles(centres, torch.ones(1, len(centres), dtype=torch.bool)), voted)
    if not (fits > whole.mean() + margin).any():
        return []
    best = fits.argmax()
    return [
        part
        for side, rectangle in zip(sides[best], rectangles[best], strict=True)
        for part in _parts(centres[side], voted[side], margin, depth - 1) or [rectangle]
    ]


def _rectangles(centres: Tensor, members: Tensor) -> Tensor:
    """Around each group of cells: centres [N, 2], members bool [..., N] -> [..., 4]."""
    near = centres.T.where(members[..., None, :], torch.inf).amin(dim=-1)
    far = centres.T.where(members[..., None, :], -torch.inf).amax(dim=-1)
    return torch.cat([near - 0.5, far + 0.5], dim=-1)


def _holds(boxes: Tensor, centres: Tensor) -> Tensor:
    """boxes [..., 4], centres [N, 2] -> bool [..., N]."""
    return ((boxes[..., None, :2] <= centres) & (centres <= boxes[..., None, 2:])).all(dim=-1)


def _areas(boxes: Tensor) -> Tensor:
    return (boxes[:, 2:] - boxes[:, :2]).prod(dim=1)
