"""Small pieces that the parts of the network share."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torchvision.ops import drop_block2d

from wsod.model_settings import DropBlockSettings


class Standardiser(nn.Module):
    """Gives each channel of a map [images, channels, H, W] mean 0 and deviation 1."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("deviation", torch.ones(channels))

    def fit(self, cells: Tensor) -> None:
        """cells [N, channels]"""
        deviation, mean = torch.std_mean(cells.float(), dim=0, correction=0)
        self.mean.copy_(mean)
        # A channel that is nearly silent in the sample must not be blown up elsewhere.
        self.deviation.copy_(deviation.clamp(min=0.1 * deviation.mean() + 1e-6))

    def forward(self, maps: Tensor) -> Tensor:
        return (maps - self.mean[:, None, None]).div_(self.deviation[:, None, None])


class ChannelDropout(nn.Dropout):
    """Drops the same channels from all cells [..., channels], so that pooling cannot mend it."""

    def forward(self, cells: Tensor) -> Tensor:
        if not (self.training and self.p):
            return cells
        return cells * super().forward(cells.new_ones(cells.shape[-1]))


class DropBlock(nn.Module):
    """Drops the same blocks from all channels of each proposal's bins [R, size, size, channels]."""

    def __init__(self, settings: DropBlockSettings | None) -> None:
        super().__init__()
        self.settings = settings

    def forward(self, bins: Tensor) -> Tensor:
        if not (self.training and self.settings):
            return bins
        count, size = bins.shape[:2]
        block = min(self.settings.size, size - 1 + size % 2)  # odd, and no larger than the grid
        whole = torch.ones((count, 1, size, size), device=bins.device)
        mask = drop_block2d(whole, self.settings.share, block)
        return bins * mask[:, 0, :, :, None].to(bins.dtype)


def each_image(maps: Sequence[Tensor]) -> list[Tensor]:
    """Stacks [images, channels, H, W] -> each image's cells [H, W, channels]."""
    return [cells for stack in maps for cells in stack.permute(0, 2, 3, 1)]


def joined(parts: list[Tensor]) -> Tensor:
    """torch.cat, without the copy of a lone part."""
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def initialised(layer: nn.Conv2d | nn.Linear) -> nn.Module:
    nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


def cast_products(module: nn.Module, dtype: torch.dtype) -> None:
    """For inference: cast now the weights that autocast would cast in every pass."""
    for layer in module.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            layer.to(dtype)
