"""A 3x3 convolution with its bias and ReLU. cuDNN does the three in one pass over memory."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable


def conv_relu(features: Tensor, weight: Tensor, bias: Tensor, dilation: int) -> Tensor:
    """Keeps the features' height and width. All three tensors must have one type."""
    if features.is_cuda and torch.backends.cudnn.enabled:
        return _FusedConvRelu.apply(features, weight, bias, dilation)
    return F.conv2d(features, weight, bias, padding=dilation, dilation=dilation).relu_()


class _FusedConvRelu(torch.autograd.Function):
    """PyTorch has the fused operation, but no derivative for it."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, weight: Tensor, bias: Tensor, dilation: int) -> Tensor:
        ctx.geometry = {"stride": (1, 1), "padding": (dilation,) * 2, "dilation": (dilation,) * 2}
        output = torch.cudnn_convolution_relu(features, weight, bias, groups=1, **ctx.geometry)
        ctx.save_for_backward(features, weight, output)
        return output

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, output_grad: Tensor) -> tuple[Tensor | None, ...]:
        features, weight, output = ctx.saved_tensors
        before_relu = torch.ops.aten.threshold_backward(output_grad, output, 0)
        gradients = torch.ops.aten.convolution_backward(
            *(before_relu, features, weight, [len(weight)]),
            **ctx.geometry,
            transposed=False,
            output_padding=(0, 0),
            groups=1,
            output_mask=ctx.needs_input_grad[:3],
        )
        return *gradients, None
