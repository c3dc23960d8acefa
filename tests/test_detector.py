import literal
import numpy as np
import pytest
import torch
from inputs import CLASSES, random_boxes, tiny_config

from wsod.data.batches import image_views
from wsod.data.views import collate, make_view
from wsod.engine.detector import Detector
from wsod.models import Network
from wsod.ops import decode_offsets, encode_offsets
from wsod.ops.nms import best_detections, insideness, merged_boxes


def detector_for(method, device, *overrides):
    own = [f"device={device}", "precision=float32", "test.scales=[48, 96]"]
    config = tiny_config(method, *own, *overrides)
    torch.manual_seed(0)
    network = Network(config, len(CLASSES))
    network.heads.linear.weight.detach().normal_(std=0.03)
    return Detector(network, config, CLASSES)


@pytest.mark.parametrize("method", ["wsddn", "pcl", "slv"])
@torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
def test_scores_and_offsets_are_means_over_views(device, method):
    random = np.random.default_rng(0)
    image = random.integers(256, size=(60, 80, 3), dtype=np.uint8)
    proposals = random_boxes(random, 60, (60, 80))
    detector = detector_for(method, device)
    boxes, scores = detector.score(image_views(image, proposals, detector.config))

    all_scores, all_offsets = [], []
    for scale, flip in [(48, False), (48, True), (96, False), (96, True)]:
        view = make_view(image, proposals, scale, flip, detector.config.views)
        outputs = detector.network(collate([view], [()], CLASSES, [""]).to(device))
        heads = [
            head[0, :, :4].exp() for said in outputs.stages.values() for head in said.log_probs
        ]
        all_scores.append(
            (sum(heads) / len(heads) if heads else outputs.wsddn[0])[view.merged_into]
        )
        offsets = torch.zeros(60, 4)
        if method == "slv":
            offsets = outputs.stages["slv"].offsets[0, 0, view.merged_into].cpu()
        all_offsets.append(offsets * torch.tensor([-1 if flip else 1, 1, 1, 1]))

    moved = decode_offsets(torch.tensor(proposals), sum(all_offsets) / 4, (10, 5))
    torch.testing.assert_close(scores, sum(all_scores) / 4)
    torch.testing.assert_close(boxes.cpu(), moved.clamp(min=0).minimum(torch.tensor([80, 60] * 2)))
    assert np.allclose(boxes.cpu(), proposals, atol=1e-3) == (method != "slv")


def test_a_mirrored_image_gives_mirrored_boxes():
    random = np.random.default_rng(1)
    image = random.integers(256, size=(48, 96, 3), dtype=np.uint8)
    proposals = random_boxes(random, 30, (48, 96)).round()
    detector = detector_for("slv", "cpu", "test.scales=[96]")

    def mirrored(boxes):
        return np.float32([96, 0, 96, 0] + np.asarray(boxes)[:, [2, 1, 0, 3]] * [-1, 1, -1, 1])

    boxes, scores = detector.score(image_views(image, proposals, detector.config))
    other = detector.score(image_views(image[:, ::-1], mirrored(proposals), detector.config))
    np.testing.assert_allclose(mirrored(other[0]), boxes, atol=1e-3)
    torch.testing.assert_close(other[1], scores)


def test_score_weights_mix_the_stages():
    random = np.random.default_rng(4)
    image = random.integers(256, size=(48, 64, 3), dtype=np.uint8)
    proposals = random_boxes(random, 20, (48, 64))

    def scores(*overrides):
        detector = detector_for("slv", "cpu", *overrides)
        return detector.score(image_views(image, proposals, detector.config))[1]

    refine, slv = scores("stages.slv.score_weight=0"), scores("stages.refine.score_weight=0")
    assert not torch.allclose(refine, slv)
    torch.testing.assert_close(scores("stages.slv.score_weight=3"), (refine + slv) / 2)


def test_offsets_decode_to_their_targets():
    random = np.random.default_rng(2)
    boxes, targets = (torch.tensor(random_boxes(random, 20, (90, 70))) for _ in range(2))
    offsets = encode_offsets(boxes, targets, (10, 5))
    expected = list(map(literal.offsets_between, boxes.tolist(), targets.tolist()))
    np.testing.assert_allclose(offsets, expected, atol=1e-4)
    np.testing.assert_allclose(decode_offsets(boxes, offsets, (10, 5)), targets, atol=1e-3)


@pytest.mark.parametrize(("min_score", "limit"), [(0, 1), (0, 6), (0.4, 1000), (1, 5)])
def test_nms_on_the_top_of_the_ranking_equals_nms_on_all(device, min_score, limit):
    random = np.random.default_rng(3)
    boxes, scores = random_boxes(random, 300, (90, 70)), random.random((300, 3), np.float32)
    boxes[:200], scores[200:] = boxes[0], scores[200:] / 2  # the best mostly suppress each other
    on_device = torch.tensor(boxes).to(device), torch.tensor(scores).to(device)
    rows, labels = best_detections(*on_device, min_score, 0.3, limit)
    expected = literal.detections(boxes.tolist(), scores.tolist(), min_score, 0.3, limit)
    assert list(zip(rows.tolist(), labels.tolist(), strict=True)) == expected


def test_equal_scores_at_the_end_of_the_ranking_keep_their_order(device):
    boxes = (
        torch.tensor([[0.0, 0, 10, 10]], device=device) + 20 * torch.arange(99).to(device)[:, None]
    )
    scores = torch.full((99, 1), 0.5, device=device)
    scores[70] = 0.6
    assert best_detections(boxes, scores, 0, 0.3, 3)[0].tolist() == [70, 0, 1]
    assert best_detections(boxes, scores[:, :0], 0, 0.3, 3)[0].tolist() == []


def test_merging_and_insideness():
    boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 14], [5, 0, 15, 2], [3, 3, 3, 3]])
    scores = torch.tensor([[0.75, 0.25, 0.5, 0.5]] * 2)
    assert merged_boxes(boxes[[0, 3]], boxes, scores, 0.6).tolist() == [[0, 0, 10, 11], [3] * 4]
    assert insideness(boxes, torch.tensor([1, 0, 1, 1])).tolist() == [0, 0, 0.5, 0]


@pytest.mark.parametrize("min_score", [0, 1])
def test_a_part_falls_behind_a_separate_object(device, min_score):
    settings = ["test.merge_iou=0.6", "test.part_discount=0.5", f"test.min_score={min_score}"]
    boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 13], [1, 1, 4, 4], [20, 0, 30, 9]])
    scores = torch.tensor([[0.8], [0.4], [0.6], [0.5]])
    found = detector_for("slv", device, *settings).select(boxes.to(device), scores.to(device))
    kept = 0 if min_score else 3
    expected = np.array([[0, 0, 10, 11], [20, 0, 30, 9], [1, 1, 4, 4]])
    np.testing.assert_allclose(found.boxes, expected[:kept], atol=1e-5)
    assert found.scores.tolist() == pytest.approx([0.8, 0.5, 0.3][:kept])


@pytest.mark.parametrize("size", [(1, 1), (2, 300), (1500, 2000)])
def test_predicts_inside_blank_images_of_any_size(device, size):
    boxes, labels, scores = detector_for("slv", device).predict(np.zeros((*size, 3), np.uint8))
    assert sorted(labels) == [0, 1, 2, 3] and (np.diff(scores) <= 0).all()
    assert (boxes >= 0).all() and (boxes <= size[::-1] * 2).all()
