"""A user's own backbone."""

import inspect
import sys
from typing import Self

import torch
from torch import Tensor, nn

from wsod.errors import UserError
from wsod.plugins import Imported


class ImportedBody(nn.Module):
    """Wraps a module with `channels` and `stride`: RGB [B, 3, H, W] from 0 to 1 -> its map."""

    def __init__(self, settings: Imported, frozen: bool) -> None:
        super().__init__()
        with torch.device("cpu"):  # it may load weights, or have buffers that no checkpoint holds
            self.model = settings.module()
        if not (hasattr(self.model, "channels") and hasattr(self.model, "stride")):
            raise UserError(f"{settings.method} needs the attributes channels and stride")
        self.channels: int = self.model.channels
        self.stride: int = self.model.stride
        self.frozen, self.description = frozen, settings.model_dump_json()
        self.train()

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self.frozen)

    def identity(self) -> str:
        """What its features depend on besides its weights: its arguments and its module's code."""
        return self.description + inspect.getsource(sys.modules[type(self.model).__module__])

    def forward(self, stacks: list[Tensor], dtype: torch.dtype = torch.float32) -> list[Tensor]:
        return [self.model((images / 255).permute(0, 3, 1, 2)) for images in stacks]
