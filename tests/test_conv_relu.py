import pytest
import torch
import torch.nn.functional as F

from wsod.ops import conv_relu


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("channels", "dilation"), [(3, 1), (64, 1), (64, 2)])
def test_values_and_gradients_are_those_of_the_separate_steps(device, dtype, channels, dilation):
    torch.manual_seed(0)
    shapes = [(2, channels, 19, 26), (32, channels, 3, 3), (32,), (2, 32, 19, 26)]
    # Small whole numbers, so that no rounding can move a value across the ReLU's corner.
    *inputs, upstream = (torch.randint(-1, 2, shape).double() for shape in shapes)

    def results(function, device, dtype):
        own = [tensor.to(device, dtype, copy=True) for tensor in inputs]
        own[:2] = [tensor.contiguous(memory_format=torch.channels_last) for tensor in own[:2]]
        output = function(*(tensor.requires_grad_() for tensor in own))
        gradients = torch.autograd.grad(output, own, upstream.to(output))
        return [tensor.detach().cpu().double() for tensor in (output, *gradients)]

    ours = results(lambda *own: conv_relu(*own, dilation), device, dtype)
    plain = results(lambda *own: F.conv2d(*own, 1, dilation, dilation).relu(), "cpu", torch.float64)
    torch.testing.assert_close(ours, plain, rtol=0, atol=1e-3)
