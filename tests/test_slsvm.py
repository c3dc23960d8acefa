"""The latent SVM and its suppressions, against the paper's equations and through the commands."""

import json
import tempfile
from types import SimpleNamespace

import literal
import numpy as np
import pytest
import scipy.optimize
import torch
from inputs import random_batch, random_boxes
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import wsod
from wsod.cli import main
from wsod.config_files import load_config
from wsod.data.batches import TrainingBatches
from wsod.data.scenes import write_scenes
from wsod.data.split import Annotation, Object, Split
from wsod.data.voc import VocSplit
from wsod.engine.features import image_source
from wsod.errors import UserError
from wsod.method_settings import PartSettings
from wsod.model_settings import ContrastHeadSettings
from wsod.models import Network
from wsod.models.roi_heads import ContrastHead
from wsod.slsvm import correlation, features, latent, parts
from wsod.slsvm.mining import HardNegatives

LAMBDA = 0.7
SMALL = (
    *("model.backbone=vgg_tiny", "model.weights=null", "proposals={max_side: 64, max_boxes: 60}"),
    *("train.scales=[96]", "test.scales=[96]", "train.drawn_proposals=40", "precision=float32"),
)


@pytest.fixture
def problem(monkeypatch):
    """Images with unequal numbers of regions, streamed in several chunks; and y for 3 classes."""
    monkeypatch.setattr(features, "CHUNK_VALUES", 60)
    torch.manual_seed(0)
    bags = [torch.randn(count, 5).half().float() for count in (7, 1, 4, 9, 3, 6, 2, 8)]
    regions = SimpleNamespace(
        images=len(bags), device="cpu", view=lambda image, drawn: image, features=bags.__getitem__
    )
    with tempfile.TemporaryFile() as file:
        stream = features.StoredBags(regions, file)
        assert len(stream.chunks) > 2
        yield bags, stream, torch.randint(-1, 2, (len(bags), 3)).float()


def joint_feature(region, y):
    """Eq. 1"""
    return torch.cat([region.double(), torch.ones(1)]) * (y == 1)


def literal_objective(model, bags, labels, tangent_at=None):
    """Eq. 3 and 4 or, with `tangent_at`, the bound in which the concave part is made linear."""
    total = 0
    for c, w in enumerate(model.T):
        total = total + w @ w / 2
        for regions, own in zip(bags, labels[:, c].tolist(), strict=True):
            if own == 0:
                continue
            any_label = [w @ joint_feature(h, y) + (y != own) for y in (1, -1) for h in regions]
            true = torch.stack([joint_feature(h, own) for h in regions])
            concave = (true @ w).exp().sum().log()
            if tangent_at is not None:
                concave = (true @ tangent_at[:, c]).softmax(dim=0) @ true @ w
            total = total + LAMBDA * (torch.stack(any_label).exp().sum().log() - concave)
    return total


def test_the_objective_and_its_gradient_are_the_papers(problem):
    bags, stream, labels = problem
    model = torch.randn(6, 3, requires_grad=True)
    exact = model.detach().double().requires_grad_()
    ours = latent.objective(model, stream, labels, LAMBDA)
    theirs = literal_objective(exact, bags, labels)
    ours.backward(), theirs.backward()
    torch.testing.assert_close(ours, theirs.float())
    torch.testing.assert_close(model.grad, exact.grad.float())


def test_a_round_minimises_the_papers_convex_bound(problem):
    bags, stream, labels = problem
    start = torch.randn(6, 3)
    model = latent.improve(start, stream, labels, LAMBDA, steps=100).double().requires_grad_()
    literal_objective(model, bags, labels, tangent_at=start.double()).backward()
    assert model.grad.abs().max() < 5e-3


def test_every_round_lowers_the_objective(problem):
    _, stream, labels = problem
    models = [torch.zeros(6, 3)]
    for _ in range(4):
        models.append(latent.improve(models[-1], stream, labels, LAMBDA, steps=5))
    values = [latent.objective(model, stream, labels, LAMBDA) for model in models]
    assert (torch.stack(values).diff() < 0).all()


def test_a_class_leaves_out_its_difficult_images(tmp_path):
    cat, dog, hidden_cat = Object("cat"), Object("dog"), Object("cat", difficult=True)
    shown = {"a": [cat, hidden_cat], "b": [dog, hidden_cat], "c": [dog], "d": []}
    annotations = {id_: Annotation(own) for id_, own in shown.items()}
    split = Split(tmp_path, "all", tuple(shown), dict.fromkeys(shown, tmp_path), annotations)
    assert correlation.image_labels(split.tagged()).tolist() == [[1, -1], [0, 1], [-1, 1], [-1, -1]]


def test_negatives_are_drawn_by_correlation():
    horse, person, car, cat = range(4)
    tags = [[horse, person]] * 9 + [[horse, car]] + [[person]] * 40 + [[car]] * 40 + [[cat]] * 20
    labels = np.array([[1 if c in own else -1 for c in range(4)] for own in tags], np.int8)
    labels[10, horse] = 0
    assert correlation.correlations(labels)[[horse, person]].tolist() == [
        [0, 0.9, 0.1, 0],
        [1, 0, 0, 0],
    ]

    sampled = correlation.with_correlated_negatives(labels, np.random.default_rng(0))
    assert ((sampled > 0) == (labels > 0)).all() and sampled[10, horse] == 0
    # Of 99 negatives, 89 should show a person, but 39 do; and 10 should show a car.
    assert (labels[sampled[:, horse] < 0] > 0).sum(axis=0).tolist() == [0, 39, 10, 0]
    assert (sampled[:, cat] == labels[:, cat]).all()  # nothing comes with a cat


@pytest.mark.parametrize("threshold", [0, 0.6, 1])
def test_voting_and_parts_are_the_papers(threshold):
    random = np.random.default_rng(0)
    boxes, scores = random_boxes(random, 51, (60, 80)), random.normal(size=(51, 2))
    voted = parts.voted_boxes(torch.tensor(boxes), torch.tensor(scores), threshold)
    found = parts.parts_of(voted, torch.tensor(boxes), 0.3)
    for own, box, are_parts in zip(scores.T, voted.tolist(), found.T.tolist(), strict=True):
        theta = np.median(own) + threshold * (own.max() - np.median(own))
        assert box == pytest.approx(boxes[own > theta - 1e-9].mean(axis=0))
        assert are_parts == [0 < literal.iou(h, box) <= 0.3 for h in boxes.tolist()]
    assert found.any()


def test_mining_reaches_the_svm_of_all_negatives():
    torch.manual_seed(0)
    positives, images = torch.randn(12, 4) + 2, torch.randn(30, 50, 4).half().float()
    settings = PartSettings(loss_weight=0.1, positive_weight=10)  # under 300 support vectors
    pool, weights = HardNegatives(limit=150), torch.zeros(5)
    for _ in range(5):
        for image, own in enumerate(images):
            pool.offer(image, own, own @ weights[:-1] + weights[-1], least=-1)
        negatives = pool.renewed(weights)
        assert len(negatives) == len(negatives.unique(dim=0)) <= 300
        weights = parts.fit_svm(positives, negatives, weights, settings)

    def whole(w):
        missed = np.maximum(1 - positives.numpy() @ w[:-1] - w[-1], 0) ** 2
        mistaken = np.maximum(1 + images.numpy() @ w[:-1] + w[-1], 0) ** 2
        errors = settings.positive_weight * missed.sum() + mistaken.sum()
        return w @ w / 2 + settings.loss_weight * errors

    assert weights.numpy() == pytest.approx(scipy.optimize.minimize(whole, np.zeros(5)).x, abs=5e-3)


def test_the_svm_gets_the_voted_box_its_parts_and_the_negative_images(monkeypatch):
    """A region's features are its corners, and the wider a box, the better it scores."""
    wide, narrow = [0.0, 0, 40, 20], [2.0, 0, 38, 20]
    part, half, apart = [0.0, 0, 8, 20], [0.0, 0, 20, 20], [50.0, 0, 52, 20]
    elsewhere, difficult = [1.0, 1, 5, 5], [2.0, 2, 6, 6]
    boxes = [[wide, narrow, part, half, apart], [elsewhere], [difficult]]
    images = [SimpleNamespace(tags=tags) for tags in [(0,), (), ()]]
    regions = SimpleNamespace(
        images=3,
        batches=SimpleNamespace(data=SimpleNamespace(images=images)),
        view=lambda image: SimpleNamespace(boxes=torch.tensor([boxes[image]])),
        features=lambda view, own=None: view.boxes[0] if own is None else own,
    )
    given = []
    monkeypatch.setattr(parts, "fit_svm", lambda *arguments: given.extend(arguments) or given[2])
    model, labels = torch.tensor([[-1.0], [0], [1], [0], [0]]), torch.tensor([[1], [-1], [0]])
    parts.suppress_parts(model, regions, labels, PartSettings(threshold=0.7, mining_passes=1))
    assert given[0].tolist() == [[1, 0, 39, 20]] and given[1].tolist() == [part, elsewhere]


def test_the_network_gives_the_models_scores(tmp_path):
    write_scenes(tmp_path, {"trainval": 8})
    config, split = load_config("voc07/slsvm", SMALL), VocSplit(tmp_path, "trainval")
    data = split.tagged()
    network = Network(config, len(data.classes))
    batches = TrainingBatches(data, image_source(split.paths, config, network, [96]), config)
    regions = features.Regions(network, batches, torch.device("cpu"), torch.float32)
    model, view = torch.randn(33, len(data.classes)), regions.view(0)
    regions.install(model)
    expected = features.scores_of(regions.features(view), model)
    torch.testing.assert_close(network(view).wsddn[0], (expected / 4).sigmoid())


def test_the_contrast_head_takes_the_ring_from_the_inside():
    head = ContrastHead(ContrastHeadSettings(ring=0.5, ring_weight=0.8, half_area=4), 3, stride=4)
    cells, batch = torch.randn(12, 16, 3), random_batch(0, (1,), [(0,)], [(48, 64)])
    batch.boxes[0, 0] = torch.tensor([16.0, 12, 32, 20])
    inside, around = cells[3:5, 4:8].sum(dim=(0, 1)), cells[2:6, 2:10].sum(dim=(0, 1))
    expected = (inside / 8 - 0.8 * (around - inside) / 24) * 8 / (8 + 4)
    torch.testing.assert_close(head([cells.permute(2, 0, 1)[None]], batch)[0], expected)


def train(tmp_path, name, run, *overrides):
    if not (tmp_path / "scenes").exists():
        write_scenes(tmp_path / "scenes", {"trainval": 60, "test": 20})
    places = [f"data.root={tmp_path / 'scenes'}", f"output_dir={tmp_path / run}"]
    assert main(["train", f"voc07/{name}", *SMALL, *places, *overrides]) == 0
    return load_file(tmp_path / run / "model.safetensors")


def test_the_three_configs_train_resume_test_and_predict(tmp_path, device):
    short = ["slsvm.rounds=3", f"device={device}"]
    plain, correlated, whole = (
        train(tmp_path, name, name, *short) for name in ("slsvm", "slsvm_c", "slsvm_cp")
    )
    for stop in (2, 3, 4):
        broken = train(tmp_path, "slsvm_cp", "broken", *short, f"train.max_steps={stop}")
        assert torch.equal(broken["trainer.slsvm"], correlated["trainer.slsvm"]) == (stop == 3)
    assert all(torch.equal(whole[name], broken[name]) for name in whole)
    assert not torch.equal(plain["trainer.slsvm"], correlated["trainer.slsvm"])
    logged = EventAccumulator(str(tmp_path / "slsvm/tensorboard")).Reload().Scalars("loss/total")
    assert logged[0].value > logged[1].value > logged[2].value

    assert main(["test", str(tmp_path / "slsvm_cp")]) == 0
    assert json.loads((tmp_path / "slsvm_cp/metrics.json").read_text())["corloc"] > 60
    image = tmp_path / "scenes/JPEGImages/test_0000.jpg"
    assert len(wsod.Detector.load(tmp_path / "slsvm_cp").predict(image).boxes)
    assert main(["predict", str(tmp_path / "slsvm"), str(image), "--out", str(tmp_path / "o")]) == 0


def test_an_fc_head_can_give_the_features(tmp_path):
    write_scenes(tmp_path / "scenes", {"trainval": 8})
    fc7 = ["model.backbone=vgg16", "model.roi_head={method: fc, size: 2, width: 64}"]
    saved = train(tmp_path, "slsvm_cp", "run", *fc7, "train.scales=[32]", "slsvm.rounds=1")
    assert saved["trainer.slsvm"].shape == (65, 4) and saved["trainer.slsvm"].any()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.frozen_blocks=2", "frozen_blocks=all"),
        ("model.roi_head.method=grid", "trains no RoI head"),
        ("model.roi_head.method=fc", "trains no RoI head"),
        ("train.scales=[224, 448]", "one of train.scales"),
    ],
)
def test_what_it_cannot_train_is_refused(override, message):
    with pytest.raises(UserError, match=message):
        load_config("voc07/slsvm", [override])
