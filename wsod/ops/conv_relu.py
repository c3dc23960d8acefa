"""A 3x3 convolution with its bias and ReLU."""

import torch
import torch.nn.functional as F
from torch import Tensor


def conv_relu(features: Tensor, weight: Tensor, bias: Tensor, dilation: int) -> Tensor:
    """Keeps the features' height and width. All three tensors must have one type."""
    reach = (dilation, dilation)
    # cuDNN does the three in one pass over memory, but PyTorch has no derivative for that.
    if features.is_cuda and torch.backends.cudnn.enabled and not torch.is_grad_enabled():
        return torch.cudnn_convolution_relu(features, weight, bias, (1, 1), reach, reach, groups=1)
    return F.conv2d(features, weight, bias, padding=reach, dilation=reach).relu_()
