"""Backbones from timm, and the cache of a frozen one's features."""

import shutil

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

import wsod
from wsod.cli import main
from wsod.config import ViewSettings
from wsod.config_files import load_config
from wsod.data.batches import image_views
from wsod.data.scenes import write_scenes
from wsod.data.views import FeatureMaps, make_view
from wsod.engine.features import FrozenBackbone, image_source
from wsod.errors import UserError
from wsod.models import Network
from wsod.models.pretrained import load_pretrained

VIT, RESNET = "test_vit", "test_resnet"  # timm's smallest
SMALL = (
    *(f"model.backbone={VIT}", "model.weights=null", "proposals={max_side: 64, max_boxes: 30}"),
    *("train.scales=[96]", "test.scales=[96]", "train.max_steps=3", "device=cpu"),
    *("train.images_per_update=4", "patches.images_per_step=4"),
)


def small_config(*overrides):
    return load_config("voc07/slv_dinov2s", [*SMALL, *overrides])


def seeded_network(config, seed=0):
    torch.manual_seed(seed)
    return Network(config, 4)


@pytest.fixture
def images(tmp_path):
    write_scenes(tmp_path / "scenes", {"trainval": 8, "test": 3})
    return sorted((tmp_path / "scenes/JPEGImages").iterdir())


@pytest.fixture
def passes(monkeypatch):
    """Grows by one with each image that a frozen backbone sees."""
    calls, real = [], FrozenBackbone.cells
    monkeypatch.setattr(FrozenBackbone, "cells", lambda *a, **k: calls.append(1) or real(*a, **k))
    return calls


def train(tmp_path, run, *overrides):
    places = [f"data.root={tmp_path / 'scenes'}", f"output_dir={tmp_path / run}"]
    assert main(["train", "voc07/slv_dinov2s", *SMALL, *places, *overrides]) == 0
    return load_file(tmp_path / run / "model.safetensors")


def cache(images, *overrides, seed=0):
    config = small_config(*overrides)
    return image_source(images, config, seeded_network(config, seed), config.train.scales)


def test_features_are_made_once_and_a_stopped_pass_resumes(images, passes):
    cache(images[:2])
    source = cache(images[:3], "train.lr=1", "model.roi_head.width=8", "proposals.max_boxes=5")
    assert len(passes) == 3
    cells = source.image(2).by_scale[96]
    assert isinstance(cells, np.memmap) and cells.shape == (5, 6, 64)

    file = source.feature_files[96][0]
    whole = file.read_bytes()
    file.write_bytes(whole[:-2])
    cache(images[:3])
    assert len(passes) == 4 and file.read_bytes() == whole


def test_other_pixels_weights_or_settings_get_their_own_features(images):
    def file(*overrides, seed=0):
        (files,) = cache(
            images[:1], "precision=float32", *overrides, seed=seed
        ).feature_files.values()
        return files[0]

    changes = ["train.scales=[64]", "views.scale_side=short", "views.max_side=80"]
    files = [file(), file(seed=1), file("precision=bfloat16"), *map(file, changes)]
    shutil.copy(images[1], images[0])
    assert len({np.load(each).tobytes() for each in [*files, file()]}) == 7


def test_a_disk_too_small_is_refused_before_the_pass(images, passes, monkeypatch):
    cache(images)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: type("Usage", (), {"free": 1000}))
    with pytest.raises(UserError, match=r"features of 11 images need about .* Set cache_dir"):
        cache(images, seed=1)
    assert len(passes) == len(images)


def test_runs_share_the_cache_and_predict_agrees_with_it(tmp_path, images, passes, device):
    train(tmp_path, "one", f"device={device}")
    train(tmp_path, "two", f"device={device}", "train.lr=1e-4")
    assert main(["test", str(tmp_path / "two"), f"device={device}"]) == 0
    assert len(passes) == len(images)

    detector = wsod.Detector.load(tmp_path / "two", [f"device={device}"])
    source = image_source(images, detector.config, detector.network, [96])
    views = image_views(source.image(0), source.proposals(0), detector.config)
    expected = detector.select(*detector.score(views))
    shutil.rmtree(tmp_path / "user-cache")
    assert len(expected.boxes)
    for found, wanted in zip(detector.predict(images[0]), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-2, atol=1e-3)


@pytest.mark.parametrize("backbone", [VIT, RESNET, "vgg_tiny"])
def test_cached_features_score_as_the_pixels_do(images, backbone):
    common = [f"model.backbone={backbone}", "precision=float32", "test.flip=false"]
    config = small_config(*common)
    network = seeded_network(config).eval()
    config = small_config(*common, f"views.size_step={network.body.stride}")
    source = image_source(images[:1], config, network, [96])
    pixels = wsod.data.images.read_image(images[0])
    cached, direct = (
        network(image_views(image, source.proposals(0), config).batches[0]).stages["seed"].offsets
        for image in (source.image(0), pixels)
    )
    assert (cached - direct).norm() < 2e-3 * direct.norm()


def test_a_mirrored_map_keeps_boxes_on_their_cells():
    cells = np.zeros((3, 5, 2), np.float16)
    cells[1, 1] = 1
    maps = FeatureMaps({70: cells}, 14, (300, 500))
    view = make_view(maps, np.float32([[100, 100, 200, 200]]), 70, True, ViewSettings())
    assert view.size == (42, 70) and view.boxes.tolist() == [[42, 14, 56, 28]]
    assert view.image[1, 3].all() and view.image.sum() == 2


@pytest.mark.parametrize(
    ("backbone", "frozen_blocks", "fixed", "trained"),
    [
        (VIT, 0, [], ["patch_embed.proj.weight", "blocks.0.mlp.fc1.weight"]),
        (VIT, 2, ["pos_embed", "blocks.1.mlp.fc1.weight"], ["blocks.2.mlp.fc1.weight"]),
        (RESNET, 2, ["layer2.0.conv1.weight", "layer4.0.bn1.running_mean"], ["layer3.0.bn1.bias"]),
        (RESNET, "all", ["layer4.0.conv1.weight"], []),
    ],
)
def test_only_unfrozen_blocks_learn(tmp_path, images, backbone, frozen_blocks, fixed, trained):
    overrides = [f"model.backbone={backbone}", f"model.frozen_blocks={frozen_blocks}"]
    before = seeded_network(small_config(*overrides)).body.model.state_dict()
    after = train(tmp_path, "run", *overrides)
    for name in fixed + trained:
        assert torch.equal(before[name], after[f"network.body.model.{name}"]) == (name in fixed)
    assert any(tmp_path.rglob("features-v*")) == (frozen_blocks == "all")
    detector = wsod.Detector.load(tmp_path / "run", ["cell_votes.score_power=0"])
    assert len(detector.predict(np.zeros((3, 200, 3), np.uint8)).boxes)


def test_a_frozen_run_resumes_to_the_same_bits(tmp_path, images):
    whole = train(tmp_path, "whole", "train.max_steps=5")
    train(tmp_path, "broken", "train.max_steps=2")
    broken = train(tmp_path, "broken", "train.max_steps=5")
    assert all(torch.equal(whole[name], broken[name]) for name in whole)


@pytest.mark.parametrize(
    ("settings", "learned_by"),
    [("patches={steps: 2, ahead: false}", 2), ("patches={steps: 3, ahead: true}", 1)],
)
def test_the_patch_classifier_stops_learning_and_the_rest_goes_on(
    tmp_path, images, settings, learned_by
):
    early = train(tmp_path, "run", settings, f"train.max_steps={learned_by}")
    late = train(tmp_path, "run", settings, "train.max_steps=4")
    patches, heads = "network.patches.linear.weight", "network.heads.linear.weight"
    assert early[patches].any() and torch.equal(early[patches], late[patches])
    assert not torch.equal(early[heads], late[heads])


def test_the_patch_classifier_learns_the_same_ahead_as_alongside(tmp_path, images):
    ahead, alongside = (
        train(tmp_path, flag, "relabel=null", "patches.steps=3", f"patches.ahead={flag}")
        for flag in ("true", "false")
    )
    for name in ("network.patches.linear.weight", "network.patches.linear.bias"):
        torch.testing.assert_close(ahead[name], alongside[name])


def test_the_standardiser_is_fitted_to_the_training_images(tmp_path, images):
    saved = train(tmp_path, "run")
    source = cache(images[3:])
    cells = torch.tensor(np.stack([source.image(i).by_scale[96] for i in range(8)])).flatten(0, 2)
    standard = (cells - saved["network.standardiser.mean"]) / saved[
        "network.standardiser.deviation"
    ]
    assert standard.mean(dim=0).abs().max() < 0.5 and (standard.std(dim=0) - 1).abs().max() < 0.5


@pytest.mark.parametrize("backbone", [VIT, RESNET])
def test_a_file_of_timms_weights_gives_timms_features(tmp_path, backbone):
    options = {"output_stride": 16} if backbone == RESNET else {}
    original = timm.create_model(backbone, **options).eval()
    save_file(original.state_dict(), path := tmp_path / "model.safetensors")
    config = small_config(f"model.backbone=timm/{backbone}", f"model.weights={path}")
    network = Network(config, 2)
    load_pretrained(network, config.model)

    image = torch.randint(256, (1, 160, 160, 3), dtype=torch.uint8)
    mean, deviation = (torch.tensor(original.pretrained_cfg[key]) for key in ("mean", "std"))
    expected = original.forward_features(((image / 255 - mean) / deviation).permute(0, 3, 1, 2))
    if backbone == VIT:
        expected = expected[:, 1:].mT.unflatten(2, (10, 10))
    torch.testing.assert_close(network.body([image])[0], expected, atol=1e-4, rtol=1e-4)

    other = small_config(f"model.backbone={VIT if options else RESNET}", f"model.weights={path}")
    with pytest.raises(UserError, match="as timm names it"):
        load_pretrained(Network(other, 2), other.model)


@pytest.mark.parametrize(
    ("name", "nearest"),
    [("resnet_50", "resnet50"), ("resnet50.a1_in1", r"resnet50\.a1_in1k"), ("convnext_tiny", "")],
)
def test_an_unknown_backbone_suggests_the_nearest(name, nearest):
    with pytest.raises(UserError, match=f"ViTs and ResNets. Did you mean .*{nearest}"):
        Network(small_config(f"model.backbone={name}"), 2)
