"""The patch classifier's loss, and the labeller that reads its maps."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from inputs import random_batch

from wsod.labelling import PatchMaps
from wsod.losses import image_log_odds, patch_loss
from wsod.structures import Patches


def random_patches(seed, height=5, width=8, magnitude=2.0):
    generator = torch.Generator().manual_seed(seed)
    logits = torch.randn(height, width, 5, generator=generator) * magnitude
    return Patches(torch.randn(height, width, 6, generator=generator), logits.log_softmax(2), 8)


@pytest.mark.parametrize("seed", range(3))
def test_the_loss_follows_its_description(seed):
    patches, present = random_patches(seed), [True, False, False, True]
    probs, expected = patches.log_probs.double().exp().numpy(), 0
    for c, tagged in enumerate(present):
        own = probs[..., c]
        best = np.sort(own, axis=None)[-4:]  # a tenth of the cells
        score = 1 / (1 + np.exp(-np.log(best / (1 - best)).mean()))
        rim = np.concatenate([own[0], own[-1], own[:, 0], own[:, -1]])
        expected -= np.log(score) + 0.5 * np.log(1 - rim).mean() if tagged else np.log(1 - score)
    assert patch_loss(patches, torch.tensor(present), 0.1, 0.5) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("size", [(1, 1), (4, 6)])
@pytest.mark.parametrize("magnitude", [0, 1e4])
def test_the_loss_and_the_maps_stay_finite(size, magnitude):
    patches = random_patches(0, *size, magnitude)
    patches.log_probs.requires_grad_()
    loss = patch_loss(patches, torch.tensor([True, False, True, False]), 0.03, 1)
    loss.backward()
    assert loss.isfinite() and patches.log_probs.grad.isfinite().all()
    assert image_log_odds(patches, 0.03).isfinite().all()
    blank = replace(patches, features=patches.features * 0)
    for each in (patches, blank):
        assert PatchMaps().maps(each, torch.tensor([0, 2])).isfinite().all()


def test_a_map_is_the_mean_score_of_like_cells():
    patches = random_patches(1)
    cells, probs = patches.features.flatten(0, 1).numpy(), patches.log_probs.exp().flatten(0, 1)
    expected = []
    for cell in cells:
        cosines = cells @ cell / np.linalg.norm(cells, axis=1) / np.linalg.norm(cell)
        expected.append(np.average(probs[:, 3], weights=cosines.clip(0) ** 3))
    found = PatchMaps().maps(patches, torch.tensor([1, 3]))[1].flatten()
    np.testing.assert_allclose(found, np.array(expected) / max(expected), rtol=1e-4)


def test_a_part_grows_to_its_object_and_specks_are_dropped(kernel_device):
    """The classifier fires on one row of an object, whose other cells merely look alike."""
    kinds = torch.zeros(8, 12, dtype=torch.long)
    kinds[1:6, 2:5] = kinds[4:7, 8:11] = kinds[0, 10] = 1
    logits = torch.zeros(8, 12, 5)
    logits[..., 2] = -9
    logits[1, 2:5, 2] = 9
    parts = torch.eye(2)[kinds], logits.log_softmax(2)
    patches = Patches(*(part.to(kernel_device) for part in parts), stride=10)
    batch = random_batch(0, (5, 5), ((2,), ()), [(80, 120)] * 2).to(kernel_device)

    pseudo = PatchMaps()(replace(batch, patches=[patches] * 2), torch.empty(0))
    assert pseudo.boxes[pseudo.valid].tolist() == [
        [22.5, 12.5, 47.5, 57.5],
        [82.5, 42.5, 107.5, 67.5],
    ]
    assert pseudo.scores.sum() == 2 and not pseudo.valid[1].any()
    assert torch.equal(pseudo.masks[0][0].cpu(), kinds == 1) and not pseudo.masks[1].any()
