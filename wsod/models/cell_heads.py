"""Heads that speak for each cell of a feature map [h, w, channels], and not for proposals."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wsod.method_settings import CellVoteSettings
from wsod.models.layers import ChannelDropout
from wsod.ops.boxes import MAX_LOG_GROWTH, cell_centres
from wsod.structures import CellVotes, Patches


class PatchClassifier(nn.Module):
    """A linear softmax over the classes and the background."""

    def __init__(self, channels: int, classes: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.linear = nn.Linear(channels, classes)
        nn.init.zeros_(self.linear.weight)
        nn.init.constant_(self.linear.bias, -4)

    def forward(self, cells: Tensor) -> Patches:
        logits = F.pad(self.linear(cells.float()), (0, 1))  # the background's is zero
        return Patches(cells, logits.log_softmax(dim=2), self.stride)


class CellVoter(nn.Module):
    """From its own features alone, each cell names the class and the box of its object."""

    def __init__(self, settings: CellVoteSettings, channels: int, classes: int, stride: int):
        super().__init__()
        self.stride, width = stride, settings.width
        self.layers = nn.Sequential(
            ChannelDropout(settings.dropout),
            *(nn.Linear(channels, width), nn.GELU(), nn.Linear(width, width), nn.GELU()),
            nn.Linear(width, 4 + classes + 1),
        )

    def forward(self, cells: Tensor, mirrored: bool = False) -> CellVotes:
        """The cells of a `mirrored` map still describe the image the right way round."""
        centres = cell_centres(cells.shape[0], cells.shape[1], self.stride, cells.device)
        return self.votes_of(cells.flatten(0, 1), centres, mirrored)

    def votes_of(self, cells: Tensor, centres: Tensor, mirrored: bool = False) -> CellVotes:
        """Any cells [N, channels], which lie at `centres` [N, 2]."""
        said = self.layers(cells).float()
        reach = (said[:, :4].clamp(max=MAX_LOG_GROWTH) + 1).exp() * self.stride
        left, up, right, down = reach.unbind(dim=1)
        if mirrored:
            left, right = right, left
        boxes = centres.repeat(1, 2) + torch.stack([-left, -up, right, down], dim=1)
        return CellVotes(boxes, said[:, 4:].log_softmax(dim=1), self.stride)
