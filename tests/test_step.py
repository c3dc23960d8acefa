"""A training step never makes the host wait for the device."""

import copy
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from inputs import CLASSES, random_batch, tiny_config
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision.ops import roi_pool

from wsod.config_files import SHIPPED, load_config
from wsod.engine.trainer import Trainer
from wsod.errors import UserError
from wsod.model_settings import DropBlockSettings
from wsod.models import Network
from wsod.models.layers import DropBlock
from wsod.ops import kernels

META = torch.device("meta")
CONFIGS = sorted(str(path.relative_to(SHIPPED)) for path in SHIPPED.rglob("*.yaml"))


def trainer_for(config, device):
    torch.manual_seed(0)
    with torch.device("meta" if device == META else "cpu"):
        network = Network(config, len(CLASSES))
    return Trainer(config, network, device, steps_per_epoch=1)


def test_the_cuda_launchers_read_no_value_either(monkeypatch):
    """Only the launches themselves are left out."""
    triton = pytest.importorskip("triton")
    launched = []
    monkeypatch.setitem(kernels.PACKAGES, "meta", kernels.PACKAGES["cuda"])
    monkeypatch.setattr(
        triton.runtime.KernelInterface,
        "__getitem__",
        lambda kernel, grid: lambda *_, **__: launched.append(kernel.fn.__name__),
    )
    trainer_for(load_config("voc07/slv_vgg16"), META).update(random_batch(0), step=3)
    assert {"_forward", "_choose_centres", "_sum_rows", "_write_largest", "_backward"} < {*launched}


@pytest.mark.parametrize("name", [name for name in CONFIGS if "slsvm" not in name])
def test_every_shipped_config_steps_on_the_meta_device(name):
    """A meta tensor has no values, so any look at one raises. test_slsvm.py runs the SVMs'."""
    batch = random_batch(0, counts=(2000, 1500), sizes=((896, 1200), (688, 512)))
    batch = replace(batch, given=torch.zeros(2, 3, 5, 4))
    figures = trainer_for(load_config(name), META).update(batch, step=3)
    assert figures["loss/total"].is_meta
    for stage, own in load_config(name).stages.items():
        assert (f"loss/{stage}_offset" in figures) == own.regress


def test_operations_do_not_grow_with_proposals_or_tags():
    class Counting(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            self.count += 1
            return operation(*args, **(kwargs or {}))

    def operations(counts, tags):
        trainer = trainer_for(load_config("voc07/slv_vgg16"), META)
        with Counting() as counting:
            trainer.update(random_batch(0, counts, tags), step=3)
        return counting.count

    assert 0 < operations((30, 20), ((0, 1), (2,))) == operations((4096, 900), ((0, 1, 2, 3), (2,)))


@pytest.mark.cuda
@pytest.mark.parametrize("precision", ["bfloat16", "float16", "float32"])
@pytest.mark.parametrize("method", ["oicr", "slv", "mist"])
def test_no_synchronisation_on_cuda(method, precision):
    trainer = trainer_for(tiny_config(method, f"precision={precision}"), torch.device("cuda"))
    trainer.update(random_batch(0), step=0)
    batch = random_batch(1, counts=(300, 200)).pin_memory()
    torch.cuda.set_sync_debug_mode("error")
    try:
        figures = trainer.update(batch, step=1)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(values.is_cuda and values.isfinite().all() for values in figures.values())


@pytest.mark.cuda
def test_cuda_takes_the_step_that_the_cpu_takes():
    config = tiny_config("slv", "precision=float32", "train.lr=0.1")
    changes = []
    for device in ("cpu", "cuda"):
        trainer = trainer_for(config, torch.device(device))
        before = copy.deepcopy(trainer.network.state_dict())
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            trainer.update(random_batch(0), step=5)
        after = trainer.network.state_dict()
        changes.append(torch.cat([(after[key] - before[key]).flatten().cpu() for key in before]))
    assert (changes[0] - changes[1]).norm() < 1e-3 * changes[0].norm()


@pytest.mark.parametrize("precision", ["bfloat16", pytest.param("float16", marks=pytest.mark.cuda)])
def test_half_precision_lowers_the_loss(device, precision):
    config = tiny_config("slv", f"precision={precision}", "train.warmup_steps=0", "train.lr=2e-3")
    trainer, batch = trainer_for(config, device), random_batch(0)
    losses = [trainer.update(batch, step=1)["loss/image"].item() for _ in range(40)]
    assert losses[-1] < 0.9 * losses[0]


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_half_precision_bears_one_proposal_and_no_tags(device, precision):
    trainer = trainer_for(tiny_config("slv", f"precision={precision}"), device)
    for step, tags in enumerate([((0, 1), (2,)), ((), ())] * 2):
        figures = trainer.update(random_batch(step, (1, 30), tags), step)
        assert all(values.isfinite().all() for values in figures.values())
    assert all(weights.isfinite().all() for weights in trainer.network.parameters())


def test_drop_block_drops_whole_blocks_in_training_only():
    torch.manual_seed(0)
    layer, bins = DropBlock(DropBlockSettings(share=0.2, size=3)), torch.ones(500, 7, 7, 2)
    dropped = layer(bins)
    assert (
        dropped.mean() == pytest.approx(1, abs=1e-3) and 0.15 < (dropped == 0).float().mean() < 0.2
    )
    holes = (dropped == 0).permute(0, 3, 1, 2).float()
    centres = F.avg_pool2d(holes, 3, 1, 1) == 1
    assert torch.equal(F.max_pool2d(centres.float(), 3, 1, 1), holes)
    assert torch.equal(holes[:, 0], holes[:, 1]) and layer.eval()(bins) is bins


@pytest.mark.parametrize("head", ["{size: 4}", "{method: grid, dropout: 0}"])
def test_both_roi_heads_take_drop_block(device, head):
    batch, scores = random_batch(0).to(device), []
    for setting in ("null", "{}"):
        config = tiny_config(
            "slv", f"model.roi_head={head}", f"model.roi_head.drop_block={setting}"
        )
        scores.append(trainer_for(config, device).network(batch).wsddn)
    assert not torch.allclose(*scores)


def test_an_image_scores_the_same_alone_and_in_a_batch(device):
    network = trainer_for(tiny_config("slv"), device).network
    together = random_batch(0, (40, 25, 9), [(0,)] * 3, ((48, 64), (48, 64), (56, 40)))
    alone = random_batch(0, (25,), [(0,)], ((48, 64),))
    alone.images[0], alone.boxes[0] = together.images[1], together.boxes[1, :25]
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        scores = [network(batch.to(device)).wsddn for batch in (together, alone)]
    torch.testing.assert_close(scores[0][1, :25], scores[1][0])
    assert not scores[0][1, 25:].any()


def test_the_network_pools_from_a_boxs_first_pixel_to_its_last():
    network = trainer_for(tiny_config("wsddn"), torch.device("cpu")).network
    batch = random_batch(0, (60,), [(0,)], ((48, 64),))
    (features,) = network.body([batch.images[0][None]])
    inclusive = batch.boxes[0] - torch.tensor([0, 0, 1, 1])
    pooled = roi_pool(features, [inclusive], 4, spatial_scale=1 / 4)
    expected = network.heads(network.roi_head.describe(pooled), batch).wsddn
    torch.testing.assert_close(network(batch).wsddn, expected)


def test_schedule():
    trainer = trainer_for(load_config("voc07/slv_vgg16"), META)
    trainer.steps_per_epoch = 1000
    rates = [trainer.learning_rate(step) for step in (0, 250, 500, 8999, 9000, 12000, 15000)]
    assert rates == pytest.approx([5e-4 * x for x in (1 / 3, 2 / 3, 1, 1, 0.1, 0.01, 0.001)])

    trainer.update(random_batch(0), step=600)
    names = {value: name for name, value in trainer.network.named_parameters()}
    used = {
        names[parameter]: (group["lr"], group["lr"] * group["weight_decay"])
        for group in trainer.optimisers[0].param_groups
        for parameter in group["params"]
    }
    assert len(used) == 2 * (9 + 2 + 1)  # conv3 to conv5, fc6 and fc7, the heads
    assert used["heads.linear.weight"] == (5e-4, 5e-4**2)
    assert used["heads.linear.bias"] == (1e-3, 0)
    assert used["body.convs.4.weight"] == pytest.approx((4 * 5e-4, 5e-4**2))
    assert used["roi_head.fc6.weight"] == pytest.approx((7 * 5e-4, 5e-4**2))


def test_cosine_schedule():
    trainer = trainer_for(tiny_config("slv", "train.lr_decay=cosine", "train.epochs=3000"), META)
    rates = [trainer.learning_rate(step) for step in (0, 1000, 1500, 3000)]
    assert rates == pytest.approx([5e-4 * x for x in (1 / 3, 0.75, 0.5, 0)])


def test_a_rate_for_a_part_that_is_not_there_is_refused():
    with pytest.raises(UserError, match="names fc8"):
        trainer_for(tiny_config("slv", "train.lr_factors.fc8=2"), META)


def test_fresh_heads_call_every_box_background():
    network = trainer_for(tiny_config("slv"), torch.device("cpu")).network
    for said in network(random_batch(0)).stages.values():
        assert said.log_probs[:, 0, :, -1].exp().min() > 0.8
