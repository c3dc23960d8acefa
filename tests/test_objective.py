"""Algorithm 2 against the literal version: each loss, and the gradient of their sum."""

from functools import partial

import literal
import pytest
import torch
from inputs import CLASSES, random_batch, tiny_config, unpadded

from wsod.config_files import load_config
from wsod.engine.objective import label_stages, total_loss
from wsod.models.heads import Heads
from wsod.structures import Batch, Outputs


def literal_losses(method, logits, boxes, tags, size):
    """One image's terms in the order of the log, from the heads' raw outputs [R, columns]."""
    which, where, rest = logits[:, :4], logits[:, 4:8], logits[:, 8:]
    phi = [which.softmax(dim=1) * where.softmax(dim=0)]
    terms = [literal.image_loss(phi[0], tags)]
    if method == "wsddn":
        return terms
    labeller, loss = literal.cluster_centres, literal.cluster_loss
    if method == "oicr":
        labeller, loss = literal.top_boxes, literal.proposal_loss
    for k in range(3):
        phi.append(rest[:, 5 * k : 5 * k + 5].softmax(dim=1))
        seeds = labeller(boxes, phi[k].tolist(), tags)
        terms.append(loss(phi[-1], literal.assign(boxes, seeds, 4)))
    if method == "slv":
        mean = (sum(phi[1:]) / 3).tolist()
        seeds = literal.voted_boxes(boxes, mean, tags, size, [0.5, 0.5, 0.5, 0.2])
        targets = literal.assign(boxes, seeds, 4)
        terms.append(literal.proposal_loss(rest[:, 15:20].softmax(dim=1), targets))
        terms.append(literal.offset_loss(rest[:, 20:], boxes, seeds, targets))
    return terms


def losses(config, batch, device, magnitude=1.0, progress=0.2):
    """Heads whose weights are the identity, so that the features are the logits."""
    with torch.device("meta"):
        width = Heads(1, len(CLASSES), config.stages).linear.out_features
    heads = Heads(width, len(CLASSES), config.stages).to(device)
    torch.nn.init.eye_(heads.linear.weight)
    torch.nn.init.zeros_(heads.linear.bias)
    logits = torch.randn(sum(batch.counts), width, generator=torch.Generator().manual_seed(0))
    logits = (logits * magnitude).to(device).requires_grad_()
    batch = batch.to(device)
    outputs = heads(logits, batch)
    total, terms = total_loss(
        config, batch, outputs, label_stages(config, batch, outputs), progress
    )
    total.backward()
    return total.detach().cpu(), torch.hstack(list(terms.values())).detach().cpu(), logits


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("method", ["wsddn", "oicr", "pcl", "slv"])
def test_losses_and_gradients_follow_the_papers(device, method, seed):
    batch = random_batch(seed)
    total, terms, logits = losses(tiny_config(method), batch, device)

    exact = logits.detach().cpu().double().requires_grad_()
    per_image = [
        torch.stack(literal_losses(method, rows, *unpadded(batch, image)))
        for image, rows in enumerate(exact.split(batch.counts))
    ]
    expected = torch.stack(per_image).mean(dim=0)
    assert (expected > 0).all()
    expected_total = expected[:4].sum() + 0.4 * expected[4:].sum()  # 0.4 of the way up the ramp
    expected_total.backward()

    close = partial(torch.testing.assert_close, rtol=1e-4, atol=1e-7, check_dtype=False)
    close(terms, expected.detach())
    close(total, expected_total.detach())
    close(logits.grad.cpu(), exact.grad)


def literal_mist(logits, boxes, tags, _size):
    phi = logits[:, :4].softmax(dim=1) * logits[:, 4:8].softmax(dim=0)
    total = literal.image_loss(phi, tags)
    for scores, offsets in zip(
        logits[:, 8:23].split(5, 1), logits[:, 23:].split(4, 1), strict=True
    ):
        seeds, phi = literal.mist(boxes, phi.tolist(), tags), scores.softmax(dim=1)
        targets = literal.assign(boxes, seeds, 4, ignore_iou=0)
        total = total + literal.proposal_loss(phi, targets)
        total = total + literal.offset_loss(offsets, boxes, seeds, targets)
    return total


def literal_tuned_oicr(logits, boxes, tags, size):
    image, first, *others = literal_losses("oicr", logits, boxes, tags, size)
    seeds = literal.top_boxes(boxes, logits[:, 18:23].softmax(dim=1).tolist(), tags)
    targets = literal.assign(boxes, seeds, 4)
    branch = literal.proposal_loss(logits[:, 23:28].softmax(dim=1), targets)
    offsets = literal.offset_loss(logits[:, 28:], boxes, seeds, targets)
    return image + 3 * first + sum(others) + branch + offsets


@pytest.mark.parametrize(
    ("method", "oracle"), [("mist", literal_mist), ("oicr_tuned", literal_tuned_oicr)]
)
def test_the_peers_methods(device, method, oracle):
    batch = random_batch(0, counts=(80, 50))
    total, _, logits = losses(tiny_config(method), batch, device)
    exact = logits.detach().cpu().double().requires_grad_()
    rows = enumerate(exact.split(batch.counts))
    expected = sum(oracle(own, *unpadded(batch, image)) for image, own in rows) / 2
    expected.backward()
    close = partial(torch.testing.assert_close, rtol=1e-4, atol=1e-7, check_dtype=False)
    close(total, expected.detach())
    close(logits.grad.cpu(), exact.grad)


def test_cocos_image_loss_does_not_weaken_with_the_class_count():
    def pull(name, classes):
        """The gradient on one tag's score."""
        config = load_config(name, ["stages={}"])
        batch = Batch.of(torch.zeros(1, 4), [0], (8, 8), [str(c) for c in range(classes)])
        scores = torch.full((1, 1, classes), 0.1, requires_grad=True)
        total_loss(config, batch, Outputs(scores, {}), {}, 1)[0].backward()
        return float(scores.grad[0, 0, 0])

    assert pull("coco/slv_vgg16", 80) == pytest.approx(pull("voc07/slv_vgg16", 20))
    assert pull("coco/slv_vgg16", 80) == pytest.approx(pull("coco/slv_vgg16", 1000))


def test_first_head_weight():
    config = tiny_config("oicr", "stages.refine.first_head_weight=3")
    total, terms, _ = losses(config, random_batch(0), "cpu")
    torch.testing.assert_close(total, terms.sum() + 2 * terms[1])


def test_the_assignment_settings_take_effect():
    batch = random_batch(0, tags=((0, 1), ()))
    _, usual, _ = losses(tiny_config("slv"), batch, "cpu")
    for setting in ("foreground_iou=0.2", "ignore_iou=0", "negative_weight=0"):
        _, terms, _ = losses(tiny_config("slv", f"stages.slv.{setting}"), batch, "cpu")
        assert torch.equal(terms[:4], usual[:4]) and terms[4] != usual[4]


def test_each_slv_branch_alone():
    for override, columns in [("stages.slv.loss=null", 4), ("stages.slv.regress=false", 5)]:
        _, terms, logits = losses(tiny_config("slv", override), random_batch(0), "cpu")
        assert len(terms) == 5 and logits.shape[1] == 23 + columns
        assert logits.grad[:, 23:].any()


def test_a_ramp_at_zero_sends_no_gradient():
    _, _, logits = losses(tiny_config("slv"), random_batch(0), "cpu", progress=0)
    assert logits.grad[:, :23].any() and not logits.grad[:, 23:].any()


@pytest.mark.parametrize("magnitude", [0, 1, 1e4])
@pytest.mark.parametrize(
    ("counts", "tags"),
    [((1, 1), ((0, 1), (2,))), ((30, 3), ((), ())), ((4096, 9), ((1, 3), ()))],
)
@pytest.mark.parametrize("method", ["slv", "mist", "oicr_tuned"])
def test_stays_finite(device, method, counts, tags, magnitude):
    batch = random_batch(0, counts, tags)
    total, terms, logits = losses(tiny_config(method), batch, device, magnitude)
    assert total.isfinite() and terms.isfinite().all() and logits.grad.isfinite().all()


def test_without_a_voter_slv_adds_nothing(device):
    config = tiny_config("slv", "stages.slv.labeller.min_score=1")
    _, terms, logits = losses(config, random_batch(0), device)
    assert not terms[4:].any() and not logits.grad[:, 23:].any() and logits.grad.isfinite().all()
