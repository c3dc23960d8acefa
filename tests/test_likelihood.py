import literal
import numpy as np
import pytest
import torch
from inputs import random_boxes

from wsod.ops import likelihood_map


def check(boxes, scores, size, device):
    maps = likelihood_map(torch.tensor(boxes).to(device), torch.tensor(scores).to(device), size)
    assert maps.dtype == torch.float32
    expected = np.stack([literal.likelihood_map(boxes, row, size) for row in scores])
    np.testing.assert_allclose(maps.cpu(), expected, rtol=1e-6, atol=1e-9 * abs(scores).max())
    assert not maps.cpu().numpy()[expected == 0].any()


@pytest.mark.parametrize("size", [(1, 1), (1, 9), (17, 33), (140, 20)])
def test_equals_the_loop(kernel_device, size):
    random = np.random.default_rng(size)
    check(random_boxes(random, 150, size), random.random((2, 150)), size, kernel_device)


@pytest.mark.parametrize("size", [(900, 1200), (1200, 1200)])
def test_equals_the_loop_at_full_size(device, size):
    random = np.random.default_rng(size)
    check(random_boxes(random, 300, size).round(), random.random((2, 300)) ** 8, size, device)


def test_boxes_outside_inverted_or_empty(kernel_device):
    boxes = np.array(
        [[-5, -5, 3, 4], [6, 2, 99, 99], [50, 50, 60, 60], [7, 5, 2, 1], [3, 3, 3, 6], [0, 0, 9, 6]]
    )
    check(boxes.astype(np.float32), np.array([[1, 2, 4, 8, 16, -0.5]]), (6, 9), kernel_device)


@pytest.mark.parametrize("magnitude", [0, 1e-25, 1e20])
def test_any_magnitude(kernel_device, magnitude):
    random = np.random.default_rng(0)
    scores = (random.random((1, 30)) * magnitude).astype(np.float32)
    check(random_boxes(random, 30, (12, 12)), scores, (12, 12), kernel_device)


def test_same_bits_in_any_order_on_any_device(kernel_device):
    random = np.random.default_rng(1)
    boxes = torch.tensor(random_boxes(random, 200, (30, 40)))
    scores, order = torch.tensor(random.random((2, 200))), random.permutation(200)
    shuffled = boxes[order].to(kernel_device), scores[:, order].to(kernel_device)
    expected = likelihood_map(boxes, scores, (30, 40))
    assert torch.equal(likelihood_map(*shuffled, (30, 40)).cpu(), expected)


def test_no_boxes_or_no_tags():
    assert not likelihood_map(torch.zeros(0, 4), torch.zeros(2, 0), (3, 5)).any()
    assert likelihood_map(torch.zeros(7, 4), torch.zeros(0, 7), (3, 5)).shape == (0, 3, 5)


def test_transposed_scores_are_refused():
    with pytest.raises(ValueError, match="K, R"):
        likelihood_map(torch.zeros(7, 4), torch.zeros(7, 2), (3, 5))
