import pytest
import torch
from torchvision.ops import roi_pool

from wsod.ops import roi_max_pool


def problem(count, shape, seed=0):
    """Features with ties, as after a ReLU, and RoIs that may be tiny, inverted or outside."""
    generator = torch.Generator().manual_seed(seed)
    features = (torch.randn(shape, generator=generator) * 8).round().clamp(min=-4) / 8
    extent = torch.tensor(shape[:1:-1]) * 8
    near = (torch.rand(count, 2, generator=generator) * 1.1 - 0.1) * extent
    far = near + (torch.rand(count, 2, generator=generator) - 0.05) * extent
    images = torch.randint(shape[0], (count, 1), generator=generator)
    return features, torch.cat([images, near.round(), far.round()], dim=1)


def values_and_gradient(pool, features, rois, size):
    features = features.clone().requires_grad_()
    pooled = pool(features, rois, size, 1 / 8)
    upstream = torch.randn(pooled.shape, generator=torch.Generator().manual_seed(1)).bfloat16()
    pooled.backward(upstream.to(pooled))
    return pooled.detach().cpu(), features.grad.cpu()


def check(features, rois, size, device, dtype=torch.float32):
    ours = values_and_gradient(roi_max_pool, features.to(device, dtype), rois.to(device), size)
    theirs = values_and_gradient(roi_pool, features, rois, size)
    assert ours[0].dtype == ours[1].dtype == dtype
    assert torch.equal(ours[0].float(), theirs[0])
    torch.testing.assert_close(ours[1], theirs[1].to(dtype))


def test_equals_torchvision(kernel_device):
    check(*problem(12, (2, 5, 9, 11)), 3, kernel_device)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_equals_torchvision_on_many_boxes(device, dtype):
    check(*problem(400, (2, 40, 86, 115)), 7, device, dtype)


def test_wide_features_and_maps_past_int16(device):
    check(*problem(30, (1, 520, 20, 30)), 7, device)
    check(*problem(30, (1, 3, 200, 250)), 7, device)


def test_the_same_values_without_a_gradient(kernel_device):
    features, rois = problem(5, (1, 4, 6, 6))
    pooled = roi_max_pool(features.to(kernel_device), rois.to(kernel_device), 2, 1 / 8)
    assert torch.equal(pooled.cpu(), roi_pool(features, rois, 2, 1 / 8))


def test_backward_is_repeatable(device):
    features, rois = (tensor.to(device) for tensor in problem(600, (1, 32, 20, 20)))
    gradients = [values_and_gradient(roi_max_pool, features, rois, 7)[1] for _ in range(3)]
    assert all(torch.equal(gradients[0], gradient) for gradient in gradients)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_overflowed_gradient_stays_visible_to_the_loss_scaler(kernel_device):
    features = torch.rand(1, 2, 4, 4, device=kernel_device, requires_grad=True)
    pooled = roi_max_pool(features, torch.tensor([[0.0, 0, 0, 3, 3]], device=kernel_device), 2, 1)
    pooled.backward(torch.full_like(pooled, torch.inf))
    assert not features.grad.isfinite().all()


def test_no_rois(device):
    pooled, gradient = values_and_gradient(
        roi_max_pool, torch.rand(1, 3, 4, 4, device=device), torch.zeros(0, 5, device=device), 7
    )
    assert pooled.shape == (0, 3, 7, 7) and not gradient.any()


def test_an_image_index_past_the_batch_is_refused():
    with pytest.raises(ValueError, match="image index"):
        roi_max_pool(torch.rand(1, 3, 4, 4), torch.tensor([[1.0, 0, 0, 3, 3]]), 2, 1)
