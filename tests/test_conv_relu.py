import pytest
import torch
import torch.nn.functional as F

from wsod.ops import conv_relu


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("channels", "dilation"), [(3, 1), (64, 1), (64, 2)])
def test_it_equals_the_separate_steps(device, training, dtype, channels, dilation):
    torch.manual_seed(0)
    shapes = (2, channels, 19, 26), (32, channels, 3, 3), (32,)
    # Small whole numbers, which no precision rounds.
    inputs = [torch.randint(-1, 2, shape).double() for shape in shapes]
    expected = F.conv2d(*inputs, 1, dilation, dilation).relu()

    features, weight, bias = (tensor.to(device, dtype).requires_grad_() for tensor in inputs)
    with torch.set_grad_enabled(training):
        laid_out = (own.contiguous(memory_format=torch.channels_last) for own in (features, weight))
        found = conv_relu(*laid_out, bias, dilation)
    torch.testing.assert_close(found.cpu().double(), expected, rtol=0, atol=1e-3)
    if training:
        found.sum().backward()
        counts = (expected > 0).sum(dim=(0, 2, 3))
        torch.testing.assert_close(bias.grad.cpu(), counts.to(dtype))
