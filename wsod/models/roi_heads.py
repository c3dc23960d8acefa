"""From feature maps and proposals to a row of features per proposal, image after image.

The maps come as stacks [images, channels, H, W], in the batch's order.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wsod.model_settings import ContrastHeadSettings, FcHeadSettings, GridHeadSettings
from wsod.models.layers import ChannelDropout, DropBlock, each_image, initialised, joined
from wsod.ops import grid_average_pool, roi_max_pool
from wsod.structures import Batch

STRETCH = 0.15  # the most by which shrinking changes either side's log scale


class FcHead(nn.Module):
    """Fast R-CNN's: RoI max pooling, fc6 and fc7."""

    def __init__(self, settings: FcHeadSettings, channels: int, stride: int) -> None:
        super().__init__()
        self.size, self.stride, self.width = settings.size, stride, settings.width
        # fc6 reads row, column, channel.
        self.fc6 = initialised(nn.Linear(settings.size**2 * channels, settings.width))
        self.fc7 = initialised(nn.Linear(settings.width, settings.width))
        self.dropout = nn.Dropout(settings.dropout)
        self.drop_block = DropBlock(settings.drop_block)

    def forward(self, maps: list[Tensor], batch: Batch) -> Tensor:
        last_pixels = torch.cat([batch.boxes[..., :2], batch.boxes[..., 2:] - 1], dim=2)
        images = zip(last_pixels, batch.counts, strict=True)
        pooled = []
        for stack in maps:
            own = zip(range(len(stack)), images, strict=False)
            rois = [F.pad(boxes[:count], (1, 0), value=index) for index, (boxes, count) in own]
            pooled.append(roi_max_pool(stack, joined(rois), self.size, 1 / self.stride))
        return self.describe(joined(pooled))

    def describe(self, pooled: Tensor) -> Tensor:
        """[rois, channels, size, size] -> [rois, width]"""
        bins = self.drop_block(pooled.permute(0, 2, 3, 1))
        hidden = self.dropout(self.fc6(bins.flatten(1)).relu_())
        return self.dropout(self.fc7(hidden).relu_())


class ContrastHead(nn.Module):
    """The mean inside each box less the mean in a ring around it. It has no weights.

    A part's ring holds the rest of its object, so that even a linear score prefers the whole.
    """

    def __init__(self, settings: ContrastHeadSettings, channels: int, stride: int) -> None:
        super().__init__()
        self.settings, self.stride, self.width = settings, stride, channels

    def forward(self, maps: list[Tensor], batch: Batch) -> Tensor:
        ring, weight, rows = self.settings.ring, self.settings.ring_weight, []
        growth = (1 + 2 * ring) ** 2
        for cells, boxes in _cells_and_boxes(maps, batch, self.stride):
            inside, with_ring = (
                grid_average_pool(cells, boxes, (-reach, 1 + reach)).flatten(1)
                for reach in (0, ring)
            )
            area = (boxes[:, 2:] - boxes[:, :2]).prod(dim=1, keepdim=True)
            trust = area / (area + self.settings.half_area)  # a mean of few cells is noisy
            around = inside.lerp(with_ring, growth / (growth - 1))  # the ring's own mean
            rows.append((inside - weight * around) * trust)
        return joined(rows)


class GridHead(nn.Module):
    """Averages over each box and over a grid in and around it, then two small layers.

    The cells are projected to few channels before they are pooled, which makes it cheap. The box's
    mean says what is in it, and the grid says whether its edges fit.
    """

    def __init__(self, settings: GridHeadSettings, channels: int, stride: int) -> None:
        super().__init__()
        self.lines, self.stride, self.width = settings.lines, stride, settings.width
        self.parts = [settings.box_channels, settings.grid_channels]
        pooled = settings.box_channels + settings.grid_channels * (len(self.lines) - 1) ** 2
        self.project = nn.Sequential(
            nn.Linear(channels, self.width), nn.GELU(), nn.Linear(self.width, sum(self.parts))
        )
        self.fc6 = nn.Linear(pooled + 2, settings.width)
        self.fc7 = nn.Linear(settings.width, settings.width)
        self.dropout = ChannelDropout(settings.dropout)
        self.shrink_to = settings.shrink_to
        self.drop_block = DropBlock(settings.drop_block)

    def forward(self, maps: list[Tensor], batch: Batch) -> Tensor:
        rows = []
        for cells, boxes in _cells_and_boxes(maps, batch, self.stride):
            if self.training and self.shrink_to < 1 and torch.rand(()) < 0.5:
                cells, boxes = _shrunk(cells, boxes, self.shrink_to)
            projected = self.project(self.dropout(cells))
            for_box, for_grid = projected.split(self.parts, dim=2)
            parts = [
                grid_average_pool(for_box, boxes, (0, 1)).flatten(1),
                self.drop_block(grid_average_pool(for_grid, boxes, self.lines)).flatten(1),
                (boxes[:, 2:] - boxes[:, :2]).log1p() - 2,  # near zero for a middling box
            ]
            rows.append(torch.cat([part.to(projected.dtype) for part in parts], dim=1))
        return self.fc7(self.fc6(joined(rows)).relu_()).relu_()


def _shrunk(cells: Tensor, boxes: Tensor, least: float) -> tuple[Tensor, Tensor]:
    """The map with some rows and columns left out, and its boxes to match.

    Pseudo-boxes fit large objects best, so this gives small objects with tight boxes.
    """
    scales = torch.empty(1).uniform_(least, 1) * torch.empty(2).uniform_(-STRETCH, STRETCH).exp()
    size = (torch.tensor(cells.shape[:2]) * scales).clamp(min=1).int().tolist()
    small = F.interpolate(cells.permute(2, 0, 1)[None], size, mode="nearest-exact")
    xs, ys = boxes[:, 0::2] * size[1] / cells.shape[1], boxes[:, 1::2] * size[0] / cells.shape[0]
    return small[0].permute(1, 2, 0), torch.stack([xs, ys], dim=2).flatten(1)


def _cells_and_boxes(maps: list[Tensor], batch: Batch, stride: int) -> list[tuple[Tensor, Tensor]]:
    """Each image's cells [H, W, channels], and its real proposals measured in cells."""
    images = zip(each_image(maps), batch.boxes, batch.counts, strict=True)
    return [(cells, padded[:count] / stride) for cells, padded, count in images]
