"""Box arithmetic. Leading dimensions broadcast."""

import math

import torch
from torch import Tensor

MAX_LOG_GROWTH = math.log(1000 / 16)  # keeps exp() finite, as in Fast R-CNN


def box_iou(first: Tensor, second: Tensor) -> Tensor:
    """[..., M, 4], [..., R, 4] -> [..., M, R]. Fastest with the longer list second."""
    # Coordinates go first, so that the innermost dimension is a long one.
    first, second = first.mT.unsqueeze(-1), second.mT.contiguous().unsqueeze(-2)
    (first_near, first_far), (second_near, second_far) = first.chunk(2, -3), second.chunk(2, -3)
    sides = torch.minimum(first_far, second_far).sub_(torch.maximum(first_near, second_near))
    shared = _area(sides.clamp_(min=0))
    union = (_area(first_far - first_near) + _area(second_far - second_near)).sub_(shared)
    return shared / union.clamp_(min=1e-12)


def take_boxes(boxes: Tensor, index: Tensor) -> Tensor:
    """boxes [B, R, 4], index [B, ...] -> [B, ..., 4]"""
    taken = boxes.gather(1, index.flatten(1)[..., None].expand(-1, -1, 4))
    return taken.view(*index.shape, 4)


def cell_centres(rows: int, columns: int, stride: int, device: torch.device) -> Tensor:
    """x and y of each cell of a feature map, in reading order: [rows * columns, 2]."""
    ys, xs = (torch.arange(0.5, count, device=device) * stride for count in (rows, columns))
    return torch.stack(torch.meshgrid(xs, ys, indexing="xy"), dim=2).flatten(0, 1)


def paired_iou(first: Tensor, second: Tensor, excess_weight: float = 1) -> Tensor:
    """[..., 4], [..., 4] -> [...]. Unlike `box_iou`, it has a gradient.

    In the union, what only `first` covers counts `excess_weight` times, and what only `second`
    covers counts its inverse: Tversky's index.
    """
    near, far = first[..., :2].maximum(second[..., :2]), first[..., 2:].minimum(second[..., 2:])
    shared, one, two = (
        sides[..., 0] * sides[..., 1]
        for sides in ((far - near).clamp(min=0), _sides(first), _sides(second))
    )
    union = shared + (one - shared) * excess_weight + (two - shared) / excess_weight
    return shared / union.clamp(min=1e-12)


def encode_offsets(boxes: Tensor, targets: Tensor, scales: tuple[float, float]) -> Tensor:
    """The offsets dx, dy, log dw, log dh [..., 4] that move `boxes` onto `targets`.

    The shifts are multiplied by the first of `scales`, the log sizes by the second.
    """
    sides = _sides(boxes)
    shift = (_centre(targets) - _centre(boxes)) / sides
    return torch.cat([shift * scales[0], (_sides(targets) / sides).log() * scales[1]], dim=-1)


def decode_offsets(boxes: Tensor, offsets: Tensor, scales: tuple[float, float]) -> Tensor:
    """`boxes` moved by `offsets`: the inverse of `encode_offsets`."""
    sides = _sides(boxes)
    centre = _centre(boxes) + offsets[..., :2] / scales[0] * sides
    half = (offsets[..., 2:] / scales[1]).clamp(max=MAX_LOG_GROWTH).exp() * sides / 2
    return torch.cat([centre - half, centre + half], dim=-1)


def _sides(boxes: Tensor) -> Tensor:
    return boxes[..., 2:] - boxes[..., :2]


def _centre(boxes: Tensor) -> Tensor:
    return boxes[..., :2].lerp(boxes[..., 2:], 0.5)


def _area(sides: Tensor) -> Tensor:
    return sides[..., 0, :, :] * sides[..., 1, :, :]
