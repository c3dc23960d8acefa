import itertools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

from wsod.proposals import cues, selective_search
from wsod.proposals.grouping import HISTOGRAM_TOTAL, Weights, group
from wsod.proposals.ranking import Sweep, choose, top_down
from wsod.proposals.regions import measure_borders, measure_regions
from wsod.proposals.search import MAX_BOXES
from wsod.proposals.segmentation import STEPS_PER_LEVEL, segment


def noise(height, width, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def scene(seed, height=240, width=320):
    """Six two-coloured ellipses on a mottled, noisy background, and their boxes."""
    rng = np.random.default_rng(seed)
    image = cv2.resize(noise(9, 12, seed) // 3 + 85, (width, height))
    cell_height, cell_width = height // 2, width // 3
    boxes = []
    for row, column in itertools.product(range(2), range(3)):
        radius_x = int(rng.integers(cell_width // 8, cell_width // 2))
        radius_y = int(rng.integers(cell_height // 8, cell_height // 2))
        x = column * cell_width + int(rng.integers(radius_x, cell_width - radius_x))
        y = row * cell_height + int(rng.integers(radius_y, cell_height - radius_y))
        for start in (0, 180):
            colour = rng.integers(0, 256, 3).tolist()
            cv2.ellipse(image, (x, y), (radius_x, radius_y), 0, start, start + 180, colour, -1)
        boxes.append([x - radius_x, y - radius_y, x + radius_x + 1, y + radius_y + 1])
    image = (image + rng.normal(0, 4, image.shape)).clip(0, 255).astype(np.uint8)
    return image, np.array(boxes)


def iou(first, second):
    first, second = first[:, None].astype(float), second[None].astype(float)
    near = np.maximum(first[..., :2], second[..., :2])
    far = np.minimum(first[..., 2:], second[..., 2:])
    overlap = (far - near).clip(0).prod(-1)
    areas = [(boxes[..., 2:] - boxes[..., :2]).prod(-1) for boxes in (first, second)]
    return overlap / (sum(areas) - overlap)


def assert_well_formed(boxes, image):
    height, width = image.shape[:2]
    assert boxes.dtype == np.float32
    assert boxes[0].tolist() == [0, 0, width, height]
    assert len(np.unique(boxes, axis=0)) == len(boxes) <= MAX_BOXES
    assert (boxes == boxes.round()).all()
    assert (boxes >= 0).all() and (boxes[:, 2:] <= [width, height]).all()
    assert (boxes[:, 2:] - boxes[:, :2] > 2).all()


def adjacent_pixels(height, width):
    for y, x in np.ndindex(height, width):
        if x + 1 < width:
            yield (y, x), (y, x + 1)
        if y + 1 < height:
            yield (y, x), (y + 1, x)


def literal_segment(image, coarseness, min_size):
    height, width = image.shape[:2]
    edges = [
        (int(np.sqrt(np.square(image[p] - image[q]).sum()) * STEPS_PER_LEVEL), p, q)
        for p, q in adjacent_pixels(height, width)
    ]
    edges.sort(key=lambda edge: edge[0])
    labels = np.arange(height * width).reshape(height, width)
    heaviest_inside = np.zeros(height * width)

    def size(label):
        return (labels == label).sum()

    for weight, p, q in edges:
        low, high = sorted([labels[p], labels[q]])
        limits = [heaviest_inside[r] + coarseness * STEPS_PER_LEVEL / size(r) for r in (low, high)]
        if low != high and weight <= min(limits):
            labels[labels == high] = low
            heaviest_inside[low] = weight
    for _, p, q in edges:
        low, high = sorted([labels[p], labels[q]])
        if min(size(low), size(high)) < min_size:
            labels[labels == high] = low
    return np.unique(labels, return_inverse=True)[1]


def literal_group(labels, bins, bin_count, contrast, weights):
    """Measures everything again from the pixels before each merge."""
    labels = labels.copy()

    def box(mask):
        ys, xs = np.nonzero(mask)
        return [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]

    def shares(label):
        counts = np.bincount(bins[labels == label].ravel(), minlength=bin_count)
        return np.floor(counts * (HISTOGRAM_TOTAL / counts.sum())) / HISTOGRAM_TOTAL

    def cost(pair, border):
        union = np.isin(labels, pair)
        x1, y1, x2, y2 = box(union)
        return (
            weights.appearance * (1 - np.minimum(*map(shares, pair)).sum())
            + weights.contrast * np.mean(border) / 255
            + weights.size * union.mean()
            + weights.fill * ((x2 - x1) * (y2 - y1) - union.sum()) / labels.size
        )

    boxes = [box(labels == label) for label in np.unique(labels)]
    while labels.min() < labels.max():
        borders = {}
        for p, q in adjacent_pixels(*labels.shape):
            if labels[p] != labels[q]:
                pair = tuple(sorted([labels[p], labels[q]]))
                borders.setdefault(pair, []).append(max(contrast[p], contrast[q]))
        first, second = min(borders.items(), key=lambda item: cost(*item))[0]
        labels[labels == second] = first
        boxes.append(box(labels == first))
    return np.array(boxes)


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (40, 1), (23, 31)])
@pytest.mark.parametrize(("coarseness", "min_size"), [(0, 1), (40, 1), (150, 1), (40, 9)])
def test_segmentation_matches_the_literal_version(shape, coarseness, min_size):
    image = cv2.blur(noise(*shape), (3, 3)).astype(np.float32)
    expected = literal_segment(image, coarseness, min_size)
    np.testing.assert_array_equal(segment(image, coarseness, min_size), expected)


def test_segmentation_takes_the_largest_colour_distance():
    image = np.array([[[0, 0, 0], [255, 255, 255]]], np.float32)
    assert segment(image, 441, 1).tolist() == [[0, 1]]
    assert segment(image, 442, 1).tolist() == [[0, 0]]


@pytest.mark.parametrize("seed", range(3))
def test_grouping_matches_the_literal_version(seed):
    image = cv2.blur(noise(20, 26, seed), (3, 3))
    labels = segment(image.astype(np.float32), 30, 8)
    count = int(labels.max()) + 1
    bins, contrast = cues.histogram_bins(image, image), cues.contrast(image)
    regions = measure_regions(labels, count, bins, cues.BIN_COUNT)
    borders = measure_borders(labels, count, contrast)
    assert count > 15
    for weights in (Weights(1, 1, 1, 1), Weights(1, 0, 3, 0), Weights(0, 1, 0.3, 2)):
        expected = literal_group(labels, bins, cues.BIN_COUNT, contrast, weights)
        np.testing.assert_array_equal(group(regions, borders, weights), expected)


def test_every_cue_has_its_own_bins():
    image = noise(60, 80) // np.arange(1, 81, dtype=np.uint8)[:, None]
    bins = cues.histogram_bins(image, image).reshape(-1, 4)
    assert (bins.max(axis=0)[:-1] < bins.min(axis=0)[1:]).all()
    assert bins.max() < cues.BIN_COUNT


def test_ranking_takes_the_last_merges_first():
    assert top_down([np.array([1, 2, 3]), np.array([4, 5])]).tolist() == [3, 5, 2, 4, 1]


def test_choosing_matches_the_literal_version():
    corners = np.random.default_rng(0).uniform(0, 100, (300, 2, 2))
    boxes = np.sort(corners, axis=1).reshape(-1, 4).astype(np.float32)
    overlaps = iou(boxes, boxes)
    sweeps = [Sweep(0.4, 20), Sweep(0.2, 35), Sweep(0.5, 1000)]
    chosen = []
    for max_iou, until in sweeps:
        for index in range(len(boxes)):
            if len(chosen) < until and (overlaps[index, chosen] <= max_iou).all():
                chosen.append(index)
    assert 35 < len(chosen) < len(boxes)
    np.testing.assert_array_equal(choose(boxes, sweeps, 1000), boxes[chosen])
    np.testing.assert_array_equal(choose(boxes, sweeps, 30), boxes[chosen[:30]])


def test_finds_the_objects_in_generated_scenes():
    best_overlaps = []
    for seed in range(8):
        image, objects = scene(seed)
        boxes = selective_search(image)
        assert_well_formed(boxes, image)
        best_overlaps += iou(objects, boxes).max(axis=1).tolist()
    assert min(best_overlaps) >= 0.7
    assert np.mean(best_overlaps) >= 0.9


def test_a_shrunk_image_gets_boxes_in_its_own_pixels():
    image, objects = scene(0)
    large = cv2.resize(image, None, fx=9, fy=7)
    boxes = selective_search(large, max_side=300)
    assert_well_formed(boxes, large)
    assert iou(objects * [9, 7, 9, 7], boxes).max(axis=1).min() >= 0.7


def test_max_boxes_keeps_the_best():
    image, _ = scene(0)
    boxes = selective_search(image)
    np.testing.assert_array_equal(selective_search(image, max_boxes=50), boxes[:50])


def test_threads_give_the_same_boxes_as_a_loop():
    images = [scene(seed)[0] for seed in range(4)]
    with ThreadPoolExecutor(4) as pool:
        threaded = list(pool.map(selective_search, images))
    for image, boxes in zip(images, threaded, strict=True):
        np.testing.assert_array_equal(boxes, selective_search(image))


@pytest.mark.parametrize("max_side", [40, 500])
def test_memory_layout_does_not_matter(max_side):
    image, _ = scene(0, 60, 90)
    read_only = image.copy()
    read_only.flags.writeable = False
    reversed_channels = image[..., ::-1].copy()[..., ::-1]
    strided = image.repeat(2, axis=1)[:, ::2]
    expected = selective_search(image, max_side=max_side)
    for variant in (read_only, reversed_channels, strided, np.asfortranarray(image)):
        np.testing.assert_array_equal(selective_search(variant, max_side=max_side), expected)
        np.testing.assert_array_equal(variant, image)


@pytest.mark.parametrize("level", [0, 128, 255])
@pytest.mark.parametrize("shape", [(3, 3), (50, 70), (601, 777)])
def test_a_blank_image_is_its_own_proposal(shape, level):
    image = np.full((*shape, 3), level, np.uint8)
    assert selective_search(image).tolist() == [[0, 0, shape[1], shape[0]]]


@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (3, 3), (1, 900), (900, 2)])
def test_a_tiny_image_is_its_own_proposal(shape):
    assert selective_search(noise(*shape)).tolist() == [[0, 0, shape[1], shape[0]]]


@pytest.mark.parametrize("shape", [(4, 5), (45, 44), (300, 400), (3, 50_000), (50_000, 4)])
def test_noise_of_any_shape_gives_well_formed_boxes(shape):
    image = noise(*shape)
    assert_well_formed(selective_search(image), image)


@pytest.mark.parametrize(
    "image",
    [
        np.zeros((8, 8, 3), np.float32),
        np.zeros((8, 8), np.uint8),
        np.zeros((8, 8, 4), np.uint8),
        np.zeros((3, 8, 8), np.uint8),
        np.zeros((0, 8, 3), np.uint8),
        None,
    ],
)
def test_rejects_anything_but_an_rgb_uint8_array(image):
    with pytest.raises(ValueError, match="image must be"):
        selective_search(image)


@pytest.mark.parametrize("setting", ["max_side", "max_boxes"])
def test_settings_must_be_positive(setting):
    assert selective_search(noise(8, 8), **{setting: 1}).tolist() == [[0, 0, 8, 8]]
    with pytest.raises(ValueError, match=setting):
        selective_search(noise(8, 8), **{setting: 0})


def test_does_not_import_torch():
    code = "import sys, wsod.proposals; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
