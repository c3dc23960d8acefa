"""The cells' votes: their targets, their loss, and what they do to scores and teachers."""

import math
from dataclasses import replace

import literal
import numpy as np
import pytest
import torch
from inputs import CLASSES, random_batch, random_boxes

from wsod.config_files import load_config
from wsod.data.views import FeatureMaps, boxes_in_view, collate, make_view
from wsod.engine.objective import label_stages, total_loss
from wsod.engine.scoring import combine_heads, support
from wsod.labelling import Peaks
from wsod.labelling.cell_assignment import assign_cells
from wsod.losses import image_log_odds, vote_loss
from wsod.models import Network
from wsod.ops import decode_offsets
from wsod.ops.boxes import paired_iou
from wsod.structures import CellVotes

ROWS, COLUMNS, STRIDE = 6, 8, 10


def problem(seed):
    random = np.random.default_rng(seed)
    masks = random.random((2, ROWS, COLUMNS)) < 0.5
    boxes = np.stack([random_boxes(random, 3, (60, 80)) for _ in range(2)])
    valid, tags = [[True, True, False], [True, False, True]], [1, 3]
    return [torch.tensor(part) for part in (masks, boxes, valid, tags)]


def random_votes(seed):
    random = np.random.default_rng(seed)
    logits = torch.tensor(random.normal(size=(ROWS * COLUMNS, 5)), dtype=torch.float32)
    boxes = torch.tensor(random_boxes(random, ROWS * COLUMNS, (60, 80)))
    return CellVotes(boxes, logits.log_softmax(dim=1), STRIDE)


@pytest.mark.parametrize("seed", range(4))
def test_the_loss_follows_its_description(device, seed):
    (masks, boxes, valid, tags), votes = problem(seed), random_votes(seed)
    cells = [(y, x) for y in range(ROWS) for x in range(COLUMNS)]

    def holds(k, m, y, x):
        x1, y1, x2, y2 = boxes[k, m] / STRIDE
        return masks[k, y, x] and x1 <= x + 0.5 <= x2 and y1 <= y + 0.5 <= y2

    expected = 0
    for (y, x), box, log_probs in zip(cells, votes.boxes.tolist(), votes.log_probs, strict=True):
        if owners := [(k, m) for k, m in valid.nonzero().tolist() if holds(k, m, y, x)]:
            k, m = min(owners, key=lambda owner: math.prod(boxes[owner][2:] - boxes[owner][:2]))
            size = sum(bool(holds(k, m, *cell)) for cell in cells)
            wrong_box = 1 - literal.iou(box, boxes[k, m].tolist())
            expected += (4 * wrong_box - log_probs[tags[k]]) / size**0.75
        elif not masks[:, y, x].any():
            expected -= 7 * log_probs[4] / len(cells)

    targets = assign_cells(*(part.to(device) for part in (masks, boxes, valid, tags)), 4, STRIDE)
    votes = CellVotes(votes.boxes.to(device), votes.log_probs.to(device), STRIDE)
    assert targets.foreground.any()
    assert vote_loss(votes, targets).item() == pytest.approx(float(expected), rel=1e-4)


def test_a_mirrored_maps_votes_are_the_mirror_of_its_votes():
    """Else a cell is taught both left and right, and learns to sit in the middle of its box."""
    config = load_config("voc07/slv_dinov2s", ["model.backbone=vgg_tiny"])
    torch.manual_seed(0)
    network = Network(config, len(CLASSES)).eval()
    network.voter.layers[-1].bias.detach()[:4] = torch.tensor([1, 0, -1, 0.5])
    cells = np.random.default_rng(0).normal(size=(ROWS, COLUMNS, network.body.channels))
    maps = FeatureMaps({80: cells.astype(np.float16)}, network.body.stride, (60, 80))
    views = [make_view(maps, np.float32([[0, 0, 9, 9]]), 80, flip, config.views) for flip in (0, 1)]
    votes = network(collate(views, [[0], [0]], CLASSES, ["a", "b"])).votes
    plain, mirrored = (own.boxes.detach().view(ROWS, COLUMNS, 4).numpy() for own in votes)
    size = views[0].size
    expected = boxes_in_view(plain[:, ::-1].reshape(-1, 4), size, size, flip=True)
    np.testing.assert_allclose(mirrored.reshape(-1, 4), expected, atol=1e-3)


def test_caution_prefers_the_smaller_of_two_equally_wrong_boxes():
    target = torch.tensor([0.0, 0, 10, 10])
    boxes = torch.tensor([[0.0, 0, 5, 10], [0, 0, 20, 10]])
    assert paired_iou(boxes, target).tolist() == [0.5, 0.5]
    assert paired_iou(boxes, target, 2).tolist() == pytest.approx([2 / 3, 1 / 3])


def test_the_votes_learn_given_boxes_without_caution():
    config, batch, outputs = recipe()
    regions = label_stages(config, batch, outputs)["seed"].pseudo

    def loss(caution, given=None):
        settings = f"cell_votes.caution={caution}", "cell_votes.splitting=null"
        own = load_config("voc07/slv_dinov2s", settings)
        seen = replace(batch, given=given)
        terms = total_loss(own, seen, outputs, label_stages(own, seen, outputs), 1)[1]
        return terms["cell_votes"].item()

    same = regions.boxes * regions.valid[..., None]
    assert loss(2) != loss(1) == loss(2, same) != loss(2, same * 0.8)


def test_support_follows_its_description():
    votes = random_votes(0)
    boxes = votes.boxes[:10] * torch.tensor([1, 1, 1.1, 1.2])
    for box, found in zip(boxes.tolist(), support(boxes[None], [votes])[0], strict=True):
        shares = [max(literal.iou(box, vote) - 0.3, 0) / 0.7 for vote in votes.boxes.tolist()]
        cells = (box[2] - box[0]) * (box[3] - box[1]) / STRIDE**2
        expected = torch.tensor(shares) @ votes.log_probs.exp()[:, :4] / (cells + 2)
        torch.testing.assert_close(found, expected.clamp(max=1))


def recipe(*overrides):
    """The frozen recipe's heads on a small backbone, with offsets large enough to matter."""
    config = load_config("voc07/slv_dinov2s", ["model.backbone=vgg_tiny", *overrides])
    torch.manual_seed(0)
    network, batch = Network(config, len(CLASSES)).eval(), random_batch(0)
    network.heads.linear.weight.detach().normal_(std=1)
    return config, batch, network(batch)


def test_detections_teach_on_moved_boxes_with_their_support():
    config, batch, outputs = recipe(
        "stages.slv=null",
        "stages.refine={labeller: {method: peaks}, heads: 2, regress: true, taught_by: detections}",
        "cell_votes.score_power=0.5",
    )
    labels = label_stages(config, batch, outputs)["refine"]
    for head, teacher in enumerate([outputs.stages["seed"], outputs.stages["refine"]]):
        moved = decode_offsets(batch.boxes, teacher.offsets[0], (10, 5)).detach()
        scores = teacher.log_probs[0, ..., :4].exp() * support(moved, outputs.votes).sqrt()
        of_tags = torch.stack([own.T[tags] for own, tags in zip(scores, batch.tags, strict=True)])
        expected = Peaks()(replace(batch, boxes=moved), of_tags)
        own = slice(2 * head, 2 * head + 2)
        assert not torch.allclose(moved, batch.boxes, atol=0.1)
        assert torch.equal(labels.pseudo.valid[own], expected.valid)
        torch.testing.assert_close(
            labels.pseudo.boxes[own][expected.valid], expected.boxes[expected.valid]
        )


def test_scores_are_multiplied_by_the_images_score_and_the_support():
    config, batch, outputs = recipe("patches.score_power=1", "cell_votes.score_power=2")
    bare = config.model_copy(update={"patches": None, "cell_votes": None})
    offsets, scores = combine_heads(bare, batch, outputs).split(4, dim=2)
    image = torch.stack([image_log_odds(own, 0.03).sigmoid() for own in outputs.patches])
    shares = support(decode_offsets(batch.boxes, offsets, (10, 5)), outputs.votes)
    expected = scores * image[:, None] * shares.clamp(min=1e-6) ** 2
    assert expected.any()
    found = combine_heads(config, batch, outputs)[..., 4:]
    torch.testing.assert_close(found, expected, atol=1e-12, rtol=1e-4)


def test_where_no_cell_sees_an_object_the_heads_still_rank_the_boxes():
    config, batch, outputs = recipe()
    sure = torch.tensor([0, 0, 0, 0, 9.0]).log_softmax(dim=0)
    votes = [replace(own, log_probs=sure.expand_as(own.log_probs)) for own in outputs.votes]
    found = combine_heads(config, batch, replace(outputs, votes=votes))[..., 4:]
    bare = combine_heads(config.model_copy(update={"cell_votes": None}), batch, outputs)[..., 4:]
    assert found.any() and torch.equal(found.argmax(dim=1), bare.argmax(dim=1))


def test_at_test_only_the_cells_that_may_be_on_an_object_vote():
    config, batch, outputs = recipe("cell_votes.score_power=1")

    def scores(background):
        """Every other cell gives the background this much."""
        row = torch.tensor([*[(1 - background) / 4] * 4, background]).log()
        votes = [replace(own, log_probs=own.log_probs.detach().clone()) for own in outputs.votes]
        for own in votes:
            own.log_probs[::2] = row
        return combine_heads(config, batch, replace(outputs, votes=votes))[..., 4:]

    assert torch.equal(scores(0.98), scores(1)) and not torch.equal(scores(0.96), scores(1))
