import literal
import numpy as np
import pytest
import torch

from wsod.ops import region_boxes


def spiral(height, width):
    """One line, a pixel wide, that winds from the rim to the middle."""
    mask = np.zeros((height, width), bool)
    for ring in range(0, min(height, width) // 2, 2):
        bottom, right = height - 1 - ring, width - 1 - ring
        mask[ring, max(ring - 2, 0) : right + 1] = mask[ring:bottom, right] = True
        mask[bottom, ring : right + 1] = mask[ring + 2 : bottom, ring] = True
    return mask


def masks_of(height, width):
    random = np.random.default_rng([height, width])
    y, x = np.mgrid[:height, :width]
    masks = [random.random((height, width)) < density for density in (0.1, 0.4, 0.6)]
    masks += [spiral(height, width), ~spiral(height, width)]
    masks += [(x - y) % 4 == 0, (x + y) % 4 == 0, (x + y) % 2 == 0]  # diagonals; a chessboard
    masks += [(x % 2 == 0) | (y == height - 1), (x % 2 == 0) & (y % 2 == 0)]  # a comb; dots
    return np.stack([*masks, x < 0, x >= 0])


def check(masks, max_regions, device):
    boxes, valid = region_boxes(torch.tensor(masks).to(device), max_regions)
    assert boxes.shape == (len(masks), max_regions, 4) and boxes.dtype == torch.float32
    for mask, found, used in zip(masks, boxes.cpu(), valid.cpu(), strict=True):
        expected = literal.region_boxes(mask)[:max_regions]
        assert found[used].tolist() == expected
        assert used[: len(expected)].all() and not found[~used].any()


@pytest.mark.parametrize("size", [(1, 1), (1, 12), (9, 1), (18, 23)])
def test_equals_scipy(kernel_device, size):
    check(masks_of(*size), 120, kernel_device)


@pytest.mark.parametrize("size", [(375, 499), (1200, 1200)])
def test_equals_scipy_at_full_size(device, size):
    check(masks_of(*size), 3000, device)


def test_keeps_the_largest_by_pixels_not_by_rectangle(kernel_device):
    mask = np.eye(12, dtype=bool)
    mask[:4, 8:] = mask[11, 0] = True
    boxes, valid = region_boxes(torch.tensor(mask[None]).to(kernel_device), 1)
    assert boxes.tolist() == [[[8, 0, 12, 4]]] and valid.all()


def test_the_spiral_is_one_region():
    assert literal.region_boxes(spiral(40, 50)) == [[0, 0, 50, 40]]


def test_strided_and_empty_inputs(device):
    check(masks_of(20, 30).transpose(0, 2, 1)[:, ::2], 50, device)
    boxes, valid = region_boxes(torch.zeros((0, 5, 5), dtype=torch.bool, device=device), 3)
    assert boxes.shape == (0, 3, 4) and valid.shape == (0, 3)


def test_a_float_map_is_refused():
    with pytest.raises(ValueError, match="bool"):
        region_boxes(torch.zeros(1, 4, 4), 1)
