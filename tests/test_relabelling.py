"""A run that learns from its own boxes, and the variations on them that it sees."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import wsod
from wsod.cli import main
from wsod.config_files import load_config
from wsod.data.partition import training_split
from wsod.data.scenes import write_scenes
from wsod.data.views import jittered
from wsod.engine import ahead, passes, trainer
from wsod.engine.device import one_thread_each
from wsod.engine.exporting import label_images
from wsod.engine.retraining import boxes_in_state
from wsod.errors import UserError
from wsod.models import Network
from wsod.models.roi_heads import _shrunk
from wsod.ops import box_iou

# Ten steps, in rounds of four, three and three.
SMALL = (
    *("data.root=scenes", "device=cpu", "precision=float32", "train.watch_images=0"),
    *("model.backbone=test_vit", "model.weights=null", "proposals={max_side: 64, max_boxes: 30}"),
    *("train.scales=[96]", "test.scales=[96]", "train.epochs=2.5", "relabel.at=[0.4, 0.7]"),
    *("train.images_per_update=4", "patches.images_per_step=6"),
)


@pytest.fixture
def scenes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_scenes(tmp_path / "scenes", {"trainval": 8})
    (tmp_path / "scenes/Annotations/trainval_0003.xml").write_text("<annotation/>")  # no tag


def train(run, *overrides):
    assert main(["train", "voc07/slv_dinov2s", *SMALL, f"output_dir={run}", *overrides]) == 0
    return load_file(f"{run}/model.safetensors")


@pytest.mark.parametrize("stops", [(3, 4, 5), (7,), (8,)])
def test_a_run_resumes_to_the_same_bits_in_and_between_its_rounds(scenes, stops):
    whole = train("whole")
    for stop in stops:
        train("broken", f"train.max_steps={stop}")
    broken = train("broken")
    assert whole.keys() == broken.keys() and not any("trainer" in name for name in whole)
    assert all(torch.equal(whole[name], broken[name]) for name in whole)


def test_passes_in_other_processes_give_the_same_run(scenes, monkeypatch):
    monkeypatch.setattr(passes, "IMAGES_PER_PROCESS", 1)
    monkeypatch.setattr(passes, "IMAGES_PER_TASK", 3)
    with one_thread_each(torch.get_num_threads()):
        alone, shared = (train(f"run{count}", f"data.workers={count}") for count in (0, 2))
    assert all(torch.equal(alone[name], shared[name]) for name in alone)


def test_the_first_stage_learns_the_boxes_that_the_last_round_ended_with(scenes, monkeypatch):
    train("run", "train.max_steps=4")
    strict = ["test.nms_iou=0.35", "test.part_discount=1"]
    detector = wsod.Detector.load("run", ["precision=float32", "device=cpu", *strict])
    data = training_split(detector.config.data).tagged(None)
    paths, tags = zip(*((image.path, image.tags) for image in data.images), strict=True)
    expected = label_images(detector, paths, tags, min_share=0.4)

    seen, real = [], trainer.label_stages
    monkeypatch.setattr(trainer, "label_stages", lambda *a: seen.append(real(*a)) or seen[-1])
    saved = train("run", "train.max_steps=6")
    given = boxes_in_state({name.removeprefix("trainer."): own for name, own in saved.items()})
    np.testing.assert_array_equal(given.box, expected.box)
    pairs = {(image, tag) for image, own in enumerate(tags) for tag in own}
    assert set(zip(given.image.tolist(), given.label.tolist(), strict=True)) == pairs
    assert len(seen) == 2
    for labels in seen:
        assert torch.equal(labels["seed"].pseudo.boxes, labels["seed"].batch.given)
        assert not torch.equal(labels["slv"].pseudo.boxes, labels["slv"].batch.given)


def test_the_first_round_learns_the_regions_as_they_were_split(scenes, monkeypatch):
    seen, real = [], trainer.label_stages
    monkeypatch.setattr(trainer, "label_stages", lambda *a: seen.append(real(*a)) or seen[-1])
    plain = ["train.max_steps=1", "train.flip=false", "relabel=null"]
    monkeypatch.setattr(ahead, "split_regions", lambda boxes, *_: boxes / 2)
    train("halved", *plain)
    train("online", *plain, "cell_votes.splitting=null")
    halved, online = (labels["seed"].pseudo for labels in seen)
    assert online.valid.any()
    torch.testing.assert_close(halved.boxes[halved.valid] * 2, online.boxes[online.valid])


def test_the_votes_learn_the_regions_and_then_each_rounds_boxes(scenes, monkeypatch):
    fits, real = [], ahead.vote_loss

    def noted(votes, targets, caution):
        fits.append((real(votes, targets, caution), targets.boxes[targets.foreground], caution))
        return fits[-1][0]

    monkeypatch.setattr(ahead, "vote_loss", noted)
    monkeypatch.setattr(ahead, "split_regions", lambda boxes, *_: boxes[:0])
    steps = "cell_votes.splitting.steps=30"
    train("run", "train.max_steps=2", "train.epochs=40", "relabel.at=[0.006]", steps)
    losses, boxes, cautions = zip(*fits, strict=True)
    assert cautions == (1.15,) * 90 and losses[29] < 0.6 * losses[0]
    assert [len(own) > 0 for own in boxes[::30]] == [True, False, True]


def test_the_votes_stay_fixed_within_a_round(scenes):
    first, last, next_round = (train("run", f"train.max_steps={stop}") for stop in (1, 4, 5))
    name = "network.voter.layers.1.weight"
    assert torch.equal(first[name], last[name]) and not torch.equal(last[name], next_round[name])


def test_a_stage_that_learns_alone_leaves_the_votes(scenes):
    base = train("base", "stages.slv=null")
    added = train("added", "train.start_from=base", "train.only_stage=slv")
    assert all(torch.equal(own, added[name]) for name, own in base.items() if "voter" in name)


def test_without_splitting_the_votes_learn_in_every_step(scenes):
    settings = "cell_votes.splitting=null"
    first, second = (train("run", settings, f"train.max_steps={stop}") for stop in (5, 6))
    name = "network.voter.layers.1.weight"
    assert not torch.equal(first[name], second[name])


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_the_whole_recipe_runs_in_half_precision(scenes, device, precision):
    saved = train("run", f"device={device}", f"precision={precision}", "train.epochs=1")
    assert all(own.isfinite().all() for own in saved.values())
    assert saved["network.patches.linear.weight"].any()


def test_another_runs_boxes_are_not_split():
    assert load_config("voc07/slv_dinov2s").splitting
    assert load_config("voc07/frcnn_dinov2s").splitting is None


def test_each_round_has_its_own_cosine():
    config = load_config("voc07/slv_dinov2s", [*SMALL, "train.warmup_steps=0", "train.lr=1"])
    own = trainer.Trainer(config, Network(config, 2), torch.device("cpu"), steps_per_epoch=4)
    expected = [1, 0.854, 0.5, 0.146, 1, 0.75, 0.25, 1, 0.75, 0.25]
    assert [own.learning_rate(step) for step in range(10)] == pytest.approx(expected, abs=1e-3)


def test_a_trained_backbone_relabels_too(scenes):
    saved = train("run", "model.frozen_blocks=0", "train.max_steps=5")
    assert len(saved["trainer.boxes.box"])


def test_relabelling_needs_a_stage():
    with pytest.raises(UserError, match="set relabel=null"):
        load_config("voc07/wsddn_dinov2s", ["relabel={}"])


def test_jittered_proposals_lie_near_their_boxes_and_in_the_image():
    random, boxes = np.random.default_rng(0), np.float32([[0, 10, 60, 90], [150, 40, 190, 100]])
    near = jittered(boxes, 200, (100, 200), random)
    overlaps, nearest = box_iou(torch.tensor(boxes), torch.tensor(near)).max(dim=0)
    assert len(near) == 200 and 0.5 < overlaps.mean() < 0.7 and 0.3 < nearest.float().mean() < 0.7
    assert (near >= 0).all() and (near[:, 2:] <= [200, 100]).all()
    assert jittered(boxes[:0], 5, (100, 200), random).shape == (0, 4)


@pytest.mark.parametrize("seed", range(4))
def test_a_shrunk_map_keeps_boxes_on_their_cells(seed):
    torch.manual_seed(seed)
    painted = torch.zeros(24, 32, 1)
    painted[5:17, 9:16] = 1
    cells, boxes = _shrunk(painted, torch.tensor([[9.0, 5, 16, 17]]), 0.5)
    ys, xs = cells[..., 0].nonzero().T
    found = torch.stack([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1])
    assert cells.shape != painted.shape and (found - boxes).abs().max() <= 0.501
