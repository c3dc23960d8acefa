import pytest
import torch

from wsod.ops import grid_average_pool


def literal(cells, boxes, lines):
    """Each bin's mean, from the area that it shares with each cell."""
    rows, columns = torch.arange(cells.shape[0]), torch.arange(cells.shape[1])

    def shares(near, far, places):
        for start, stop in zip(lines, lines[1:], strict=False):  # noqa: RUF007
            start, stop = near + start * (far - near), near + stop * (far - near)
            shared = (places + 1).clamp(max=stop) - places.clamp(min=start)
            yield shared.clamp(min=0).double() / (stop - start)

    means = [
        (cells * down[:, None, None] * across[None, :, None]).sum(dim=(0, 1))
        for x1, y1, x2, y2 in boxes.tolist()
        for down in shares(y1, y2, rows.double())
        for across in shares(x1, x2, columns.double())
    ]
    return torch.stack(means).unflatten(0, (len(boxes), len(lines) - 1, -1))


@pytest.mark.parametrize("lines", [(0, 1), (-0.5, 0, 0.25, 1, 1.5)])
@pytest.mark.parametrize("shape", [(9, 13, 5), (1, 1, 2), (40, 40, 3)])
def test_values_and_gradient_are_those_of_area_weighted_means(kernel_device, shape, lines):
    torch.manual_seed(0)
    extent = torch.tensor(shape[1::-1])
    near = (torch.rand(20, 2) * 1.2 - 0.2) * extent  # some begin outside, many end there
    boxes = torch.cat([near, near + 0.2 + torch.rand(20, 2) ** 3 * extent], dim=1)
    boxes[0] = torch.tensor([0, 0, *extent])
    exact = (torch.randn(shape).double() + 3).requires_grad_()
    cells = exact.detach().float().to(kernel_device).requires_grad_()

    expected = literal(exact, boxes, lines)
    pooled = grid_average_pool(cells, boxes.to(kernel_device), lines)
    upstream = torch.randn(pooled.shape)
    expected.backward(upstream.double())
    pooled.backward(upstream.to(kernel_device))
    torch.testing.assert_close(pooled.cpu(), expected.float(), atol=1e-3, rtol=1e-4)
    torch.testing.assert_close(cells.grad.cpu(), exact.grad.float(), atol=1e-3, rtol=1e-4)


def test_a_box_without_area_has_the_value_of_its_cell(kernel_device):
    cells = torch.arange(6.0, device=kernel_device).view(2, 3, 1)
    boxes = torch.tensor([[1.5, 1.5, 1.5, 1.5]], device=kernel_device)
    assert grid_average_pool(cells, boxes, (0, 1)).item() == pytest.approx(4)
