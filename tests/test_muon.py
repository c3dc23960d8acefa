"""Our Muon against PyTorch's, and the weights that it is given."""

import pytest
import torch

from wsod.config_files import load_config
from wsod.engine.muon import Muon
from wsod.engine.optimiser import make_optimisers
from wsod.models import Network


@pytest.mark.parametrize("shape", [(8, 20), (20, 8)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 2e-3), (torch.float32, 2e-2)])
def test_it_takes_the_steps_of_pytorchs(device, shape, dtype, tolerance):
    torch.manual_seed(0)
    start = torch.randn(shape, device=device)
    ours, theirs = (start.clone().requires_grad_() for _ in range(2))
    optimisers = [
        Muon([{"params": [ours], "weight_decay": 0.5}], 0.1, dtype),
        torch.optim.Muon([theirs], 0.1, weight_decay=0.5, adjust_lr_fn="match_rms_adamw"),
    ]
    for _ in range(4):
        ours.grad = theirs.grad = torch.randn(shape, device=device)
        for optimiser in optimisers:
            optimiser.step()
    assert (ours - start * 0.95**4).abs().max() > 0.1
    torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance)


@pytest.mark.parametrize(
    ("head", "expected"), [("grid", ["project.0", "project.2", "fc6", "fc7"]), ("fc", [])]
)
def test_it_has_the_grid_heads_matrices_and_adamw_has_the_rest(head, expected):
    overrides = ["model.backbone=vgg_tiny", f"model.roi_head={{method: {head}, width: 8}}"]
    config = load_config("voc07/slv_dinov2s", overrides)
    network = Network(config, 3)
    names = {value: name for name, value in network.named_parameters() if value.requires_grad}
    rest, *matrices = (
        [names[parameter] for group in own.param_groups for parameter in group["params"]]
        for own in make_optimisers(network, config.train, torch.float32, fused=True)
    )
    matrices = [name for own in matrices for name in own]
    assert matrices == [f"roi_head.{name}.weight" for name in expected]
    assert sorted(rest + matrices) == sorted(names.values())
