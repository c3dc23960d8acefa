"""A ViT or ResNet from timm, as a backbone."""

import difflib
from typing import Any, Self

import timm
import torch
from torch import Tensor, nn

from wsod.errors import UserError

# By timm's module: the arguments that make its models give a fine map of an image of any size.
_ANY_SIZE = {"dynamic_img_size": True, "dynamic_img_pad": True}
FAMILIES: dict[str, dict[str, Any]] = {
    "vision_transformer": _ANY_SIZE,
    "deit": _ANY_SIZE,
    "resnet": {"output_stride": 16},
}


def create_timm_model(name: str, **options: Any) -> Any:
    """`name` is timm's, with or without its weights' tag and the hub's `timm/`."""
    name = name.removeprefix("timm/")
    for family, arguments in FAMILIES.items():
        if timm.models.is_model_in_modules(name, [family]):
            try:
                timm.models.get_pretrained_cfg(name)
            except RuntimeError:  # an unknown tag
                break
            return timm.create_model(name, num_classes=0, **arguments, **options)
    known = timm.list_models(module=list(FAMILIES), pretrained=True)
    (nearest,) = difflib.get_close_matches(name, ["vgg16", "vgg_tiny", *known], 1, cutoff=0)
    raise UserError(
        f"model.backbone: {name} is not vgg16, vgg_tiny, or one of timm's ViTs and ResNets. "
        f"Did you mean {nearest}?"
    )


class TimmBody(nn.Module):
    """Stacks of uint8 RGB [B, H, W, 3] -> the last map, [B, channels, H / stride, W / stride]."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, name: str, frozen_blocks: int) -> None:
        super().__init__()
        with torch.device("cpu"):  # some have buffers that no checkpoint holds
            self.model = create_timm_model(name).eval()
        self.register_buffer("mean", 255 * torch.tensor(self.model.pretrained_cfg["mean"]))
        self.register_buffer("deviation", 255 * torch.tensor(self.model.pretrained_cfg["std"]))
        last = self.model.feature_info[-1]
        self.channels: int = last["num_chs"]
        self.stride: int = last["reduction"]

        if frozen_blocks:  # the stem is frozen with the first block
            self.model.requires_grad_(False)
            blocks = [self.model.get_submodule(each["module"]) for each in self.model.feature_info]
            with_weights = [block for block in blocks if list(block.parameters())]
            for block in with_weights[frozen_blocks:]:
                block.requires_grad_()

    def train(self, mode: bool = True) -> Self:
        """Batch statistics stay as pretrained: a few images are too few to estimate them."""
        return super().train(False)

    def forward(self, stacks: list[Tensor], dtype: torch.dtype = torch.float32) -> list[Tensor]:
        inputs = [((images - self.mean) / self.deviation).permute(0, 3, 1, 2) for images in stacks]
        return [
            self.model.forward_intermediates(one, indices=1, norm=True, intermediates_only=True)[0]
            for one in inputs
        ]
