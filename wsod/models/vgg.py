"""VGG as the WSDDN family uses it: no fourth pooling, and a dilated last block."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from wsod.models.layers import initialised
from wsod.ops import conv_relu

# Each block's convolutions, by their widths.
LAYOUTS = {
    "vgg16": ((64,) * 2, (128,) * 2, (256,) * 3, (512,) * 3, (512,) * 3),
    "vgg_tiny": ((16,), (32,), (32,), (32,)),  # trains from scratch on a CPU
}

# The RGB mean and deviation, out of 255, that each family of weights was trained with.
NORMALISATIONS = {
    "torchvision": ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
    "caffe": ((122.7717, 115.9465, 102.9801), (1.0, 1.0, 1.0)),
}


class VggBody(nn.Module):
    """Stacks of uint8 RGB [B, H, W, 3] -> channels-last [B, channels, H / stride, W / stride]."""

    mean: Tensor
    deviation: Tensor

    def __init__(
        self, blocks: Sequence[Sequence[int]], normalisation: str, frozen_blocks: int
    ) -> None:
        super().__init__()
        mean, deviation = NORMALISATIONS[normalisation]
        self.register_buffer("mean", torch.tensor(mean))
        self.register_buffer("deviation", torch.tensor(deviation))

        self.convs: Any = nn.ModuleList()
        self.pool_after = set()
        self.channels = 3
        for block, widths in enumerate(blocks, start=1):
            dilation = 2 if block == len(blocks) else 1
            for width in widths:
                conv = nn.Conv2d(self.channels, width, 3, padding=dilation, dilation=dilation)
                self.convs.append(initialised(conv).requires_grad_(block > frozen_blocks))
                self.channels = width
            if block < len(blocks) - 1:
                self.pool_after.add(len(self.convs) - 1)
        self.stride = 2 ** len(self.pool_after)

    def forward(self, stacks: list[Tensor], dtype: torch.dtype = torch.float32) -> list[Tensor]:
        """The stacks advance a layer at a time, so that each weight is cast to `dtype` once."""
        maps = [self.normalised(images).to(dtype) for images in stacks]
        for index, conv in enumerate(self.convs):
            weight, bias = conv.weight.to(dtype), conv.bias.to(dtype)
            maps = [conv_relu(features, weight, bias, conv.dilation[0]) for features in maps]
            if index in self.pool_after:
                maps = [F.max_pool2d(features, 2) for features in maps]
        return maps

    def normalised(self, images: Tensor) -> Tensor:
        return ((images - self.mean) / self.deviation).permute(0, 3, 1, 2)
