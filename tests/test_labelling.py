import literal
import numpy as np
import pytest
import torch
from inputs import CLASSES, random_batch, unpadded

from wsod.labelling import ClusterCentres, Mist, Peaks, TopBox, Voting, assign


def random_scores(batch, seed, power):
    """[B, R, C]. The classes favour the same boxes, so that tags compete for them."""
    random = np.random.default_rng(seed)
    shape = (*batch.valid.shape, len(CLASSES))
    scores = (random.random((*shape[:2], 1)) * random.uniform(0.8, 1, shape)) ** power
    return torch.tensor(scores, dtype=torch.float32) * batch.valid[..., None]


def label(labeller, batch, scores, device):
    for_tags = torch.stack([own.T[tags] for own, tags in zip(scores, batch.tags, strict=True)])
    return labeller(batch.to(device), for_tags.to(device))


def seeds_of(pseudo, batch, image):
    return [
        (
            pseudo.boxes[image, k, m].tolist(),
            int(batch.tags[image, k]),
            float(pseudo.scores[image, k, m]),
        )
        for k, m in pseudo.valid[image].nonzero().tolist()
    ]


def check(labeller, oracle, batch, scores, device):
    pseudo = label(labeller, batch, scores, device)
    for image in range(len(batch.images)):
        boxes, tags, size = unpadded(batch, image)
        assert seeds_of(pseudo, batch, image) == oracle(boxes, scores[image].tolist(), tags, size)


def oicr(boxes, scores, tags, _size):
    return literal.top_boxes(boxes, scores, tags)


def pcl(boxes, scores, tags, _size):
    return literal.cluster_centres(boxes, scores, tags)


def slv(boxes, scores, tags, size, scaling="max"):
    return literal.voted_boxes(boxes, scores, tags, size, [0.5, 0.5, 0.5, 0.2], scaling=scaling)


def peaks(boxes, scores, tags, _size):
    return literal.peaks(boxes, scores, tags)


def mist(boxes, scores, tags, _size):
    return literal.mist(boxes, scores, tags, top_share=0.4)


VOTING = Voting(class_thresholds={"person": 0.2}, max_regions=40)
LABELLERS = [(TopBox(), oicr), (ClusterCentres(), pcl), (VOTING, slv), (Peaks(), peaks)]
LABELLERS.append((Mist(top_share=0.4), mist))
each_labeller = pytest.mark.parametrize(
    ("labeller", "oracle"), LABELLERS, ids=["oicr", "pcl", "slv", "peaks", "mist"]
)


@each_labeller
def test_every_kernel_follows_the_paper(kernel_device, labeller, oracle):
    batch = random_batch(0, sizes=((20, 30), (24, 16)))
    check(labeller, oracle, batch, random_scores(batch, 0, 1), kernel_device)


@each_labeller
@pytest.mark.parametrize("seed", range(6))
def test_follows_the_paper_on_flat_and_peaked_scores(device, labeller, oracle, seed):
    batch = random_batch(seed, counts=(70, 45))
    check(labeller, oracle, batch, random_scores(batch, seed, [0.3, 1, 6][seed % 3]), device)


@each_labeller
def test_fewer_proposals_than_tags_and_no_tags(kernel_device, labeller, oracle):
    batch = random_batch(1, (1, 2, 9), ((0, 2), (0, 1, 2), ()), [(16, 16)] * 3)
    check(labeller, oracle, batch, random_scores(batch, 1, 1), kernel_device)


@pytest.mark.parametrize("levels", [[0.0], [0.25], [0.0, 1.0]])
def test_centres_when_scores_tie(kernel_device, levels):
    batch = random_batch(2, counts=(20, 12))
    scores = np.random.default_rng(2).choice(levels, (2, 20, 4)).astype(np.float32)
    check(ClusterCentres(), pcl, batch, torch.tensor(scores), kernel_device)


def test_centres_of_tiny_scores(kernel_device):
    batch = random_batch(3, counts=(20, 12))
    check(ClusterCentres(), pcl, batch, random_scores(batch, 3, 2) * 1e-22, kernel_device)


def test_centre_settings(kernel_device):
    def oracle(boxes, scores, tags, _size):
        return literal.cluster_centres(boxes, scores, tags, 0.7, max_centres=2, leftovers=0)

    batch, labeller = random_batch(4), ClusterCentres(link_iou=0.7, max_centres=2, leftovers=0)
    check(labeller, oracle, batch, random_scores(batch, 4, 1), kernel_device)


def test_centres_of_a_top_cluster_of_hundreds(kernel_device):
    batch = random_batch(5, counts=(600,), tags=((0,),), sizes=((900, 1200),))
    boxes, _, _ = unpadded(batch, 0)
    pseudo = label(ClusterCentres(), batch, torch.ones(1, 600, 4), kernel_device)
    linked = np.array([[literal.iou(one, two) > 0.4 for two in boxes] for one in boxes])
    found = [boxes.index(box) for box, _, _ in seeds_of(pseudo, batch, 0)]
    assert len(found) == 5 and linked[found[0], 0]  # ties rank in the proposals' order
    assert np.array_equal(linked[np.ix_(found, found)], np.eye(5))


@pytest.mark.cuda
@pytest.mark.parametrize("count", [900, 2000, 4096])
def test_thousands_of_proposals_give_the_cpus_centres(count):
    batch = random_batch(count, counts=(count, count // 2), sizes=((900, 1200), (600, 400)))
    scores = random_scores(batch, count, 30)
    on_cpu, on_gpu = (label(ClusterCentres(), batch, scores, device) for device in ("cpu", "cuda"))
    for image in range(2):
        assert seeds_of(on_gpu, batch, image) == seeds_of(on_cpu, batch, image)


def test_min_max_scaling_looks_inside_each_image_only(device):
    batch = random_batch(5)
    for image, pixels in enumerate(batch.images):
        batch.boxes[image, :6] = torch.tensor([0, 0, pixels.shape[1], pixels.shape[0]])
    labeller, scores = VOTING.model_copy(update={"scaling": "min_max"}), random_scores(batch, 5, 1)
    check(labeller, lambda *args: slv(*args, scaling="min_max"), batch, scores, device)


def test_no_voter_gives_no_box_and_no_weight(device):
    batch = random_batch(6)
    pseudo = label(VOTING, batch, random_scores(batch, 6, 1) * 1e-3, device)
    assert not pseudo.valid.any()
    assert not assign(batch.to(device), pseudo, 0.5, 0.1, 1).weights.any()


def test_top_score_weighting():
    batch = random_batch(7)
    scores = random_scores(batch, 7, 1)
    seeds = seeds_of(label(Voting(weighting="top_score"), batch, scores, "cpu"), batch, 0)
    assert {tag for _, tag, _ in seeds} == {0, 1, 3}
    assert all(weight == scores[0, :, tag].max() for _, tag, weight in seeds)


@each_labeller
def test_assignment(device, labeller, oracle):
    batch = random_batch(8, counts=(70, 45))
    pseudo = label(labeller, batch, random_scores(batch, 8, 2), device)
    targets = assign(batch.to(device), pseudo, 0.5, 0.1, 1)
    for image, count in enumerate(batch.counts):
        seeds = seeds_of(pseudo, batch, image)
        labels, weights, _ = zip(*literal.assign(unpadded(batch, image)[0], seeds, 4), strict=True)
        assert targets.labels[image, :count].tolist() == list(labels)
        assert targets.weights[image, :count].tolist() == list(weights)
        assert not targets.weights[image, count:].any()


def test_usual_foreground_evens_out_the_pseudo_boxes():
    batch = random_batch(8, counts=(70, 45))
    pseudo = label(Peaks(), batch, random_scores(batch, 8, 2), "cpu")
    plain, even = (assign(batch, pseudo, 0.5, 0.1, 1, usual) for usual in (None, 9))
    assert torch.equal(plain.weights[~plain.foreground], even.weights[~plain.foreground])
    places = plain.nearest[0, plain.foreground[0]].tolist()
    expected = [(9 / places.count(place)) ** 0.5 for place in places]
    assert len(set(expected)) > 1
    assert even.weights[0, plain.foreground[0]].tolist() == pytest.approx(expected)


def test_an_untagged_image_is_all_background():
    batch = random_batch(9, tags=((1,), ()))
    pseudo = label(TopBox(), batch, random_scores(batch, 9, 1), "cpu")
    targets = assign(batch, pseudo, 0.5, 0.1, negative_weight=0.5)
    assert (targets.labels[1] == 4).all()
    assert torch.equal(targets.weights[1], batch.valid[1] * 0.5)
