"""Regions, joined and cut apart by their cells' votes."""

from itertools import combinations

import literal
import numpy as np
import pytest
import torch

from wsod.labelling import PatchMaps, splitting
from wsod.labelling.splitting import CUTS, split_regions
from wsod.structures import CellVotes

ROWS, COLUMNS, STRIDE = 10, 16, 14


def scene(objects, noise=0.0, seed=0):
    """A mask of `objects`, given in cells, whose cells each vote for their own."""
    mask, voted = np.zeros((ROWS, COLUMNS), bool), np.zeros((ROWS, COLUMNS, 4), np.float32)
    for x1, y1, x2, y2 in objects:
        mask[y1:y2, x1:x2], voted[y1:y2, x1:x2] = True, (x1, y1, x2, y2)
    voted += np.random.default_rng(seed).normal(0, noise, voted.shape)
    return mask, voted


def split(boxes, mask, voted, margin=0.13, **settings):
    votes = CellVotes(torch.tensor(voted).flatten(0, 1) * STRIDE, None, STRIDE)
    boxes = torch.tensor(boxes, dtype=torch.float32).view(-1, 4) * STRIDE
    found = split_regions(boxes, torch.tensor(mask), votes, margin, PatchMaps(**settings))
    return sorted((found / STRIDE).tolist())


def around(cells):
    ys, xs = zip(*cells, strict=True)
    return [min(xs), min(ys), max(xs) + 1, max(ys) + 1]


def slow_split(cells, voted, margin, depth=3):
    def fit(groups):
        ious = [literal.iou(voted[cell], around(own)) for own in groups for cell in own]
        return np.mean(ious)

    cuts = []
    for axis in (0, 1):
        middles = [(voted[cell][axis] + voted[cell][axis + 2]) / 2 for cell in cells]
        for place in np.quantile(middles, CUTS):
            before = [cell for cell, middle in zip(cells, middles, strict=True) if middle < place]
            if 2 <= len(before) <= len(cells) - 2:
                cuts.append([before, [cell for cell in cells if cell not in before]])
    if len(cells) < 6 or not depth or not cuts or fit(max(cuts, key=fit)) <= fit([cells]) + margin:
        return [around(cells)]
    return [box for own in max(cuts, key=fit) for box in slow_split(own, voted, margin, depth - 1)]


@pytest.mark.parametrize("seed", range(8))
def test_splitting_follows_its_description(seed):
    random = np.random.default_rng(seed)
    edges = np.sort(random.choice(np.arange(0, COLUMNS, 2), 4, replace=False))
    objects = [
        (edges[i], random.integers(4), edges[i + 1], random.integers(6, 11)) for i in range(3)
    ]
    mask, voted = scene(objects, noise=0.3, seed=seed)
    cells = [tuple(cell) for cell in np.argwhere(mask).tolist()]
    expected = sorted(slow_split(cells, voted, 0.1))
    assert len(expected) > 1
    assert split([around(cells)], mask, voted, 0.1, halo=0, min_area=0) == expected


def slow_join(groups, voted, margin):
    def gain(pair):
        both = pair[0] + pair[1]
        apart = [literal.iou(voted[cell], around(own)) for own in pair for cell in own]
        return np.mean(apart) - np.mean([literal.iou(voted[cell], around(both)) for cell in both])

    pair = min(combinations(groups, 2), key=gain, default=None)
    if pair is None or gain(pair) > margin:
        return [around(own) for own in groups]
    others = [own for own in groups if own not in pair]
    return slow_join([*others, pair[0] + pair[1]], voted, margin)


@pytest.mark.parametrize("seed", range(8))
def test_joining_follows_its_description(seed, monkeypatch):
    monkeypatch.setattr(splitting, "MAX_DEPTH", 0)
    edge = np.random.default_rng(seed).choice([4, 8, 12])
    mask, voted = scene([(0, 1, edge, 7), (edge, 3, 16, 10)], noise=0.5, seed=seed)
    mask[:, 3::4] = False
    cells = [tuple(cell) for cell in np.argwhere(mask).tolist()]
    groups = [[cell for cell in cells if cell[1] // 4 == strip] for strip in range(4)]
    expected = sorted(slow_join(groups, voted, 0.1))
    assert 1 < len(expected) < 4
    assert split([around(own) for own in groups], mask, voted, 0.1, min_area=0) == expected


def test_an_object_is_whole_behind_what_hides_its_middle():
    mask, voted = scene([(1, 2, 13, 8)])
    mask[:, 5:9] = False
    assert split([(1, 2, 5, 8), (9, 2, 13, 8)], mask, voted) == [[1, 2, 13, 8]]


def test_rectangles_too_small_to_hold_a_cell_stay_as_they_are():
    boxes = [[0, 0, 0.25, 0.25], [5, 5, 5.25, 5.25]]
    assert split(boxes, *scene([(0, 0, 1, 1), (5, 5, 6, 6)])) == boxes


def test_neighbours_come_apart_and_lose_their_halo():
    mask, voted = scene([(1, 2, 6, 8), (6, 1, 11, 7)])
    assert split([(1, 1, 11, 8)], mask, voted) == [
        [1.25, 2.25, 5.75, 7.75],
        [6.25, 1.25, 10.75, 6.75],
    ]


def test_one_object_keeps_its_box_however_noisy_its_votes():
    assert split([(2.25, 1.5, 12, 9)], *scene([(2, 1, 12, 9)], noise=1)) == [[2.25, 1.5, 12, 9]]


def test_a_region_inside_anothers_rectangle_keeps_its_cells():
    mask, voted = scene([(0, 0, 16, 10), (8, 0, 16, 6)])
    mask[:7, 7], mask[6, 7:] = False, False
    boxes = [[0, 0, 16, 10], [8, 0, 16, 6]]
    assert split(boxes, mask, voted, margin=0.05) == boxes


def test_small_parts_are_dropped_and_no_region_gives_no_box():
    mask, voted = scene([(0, 0, 8, 8), (8, 0, 13, 7)])
    assert split([(0, 0, 13, 8)], mask, voted, halo=0, min_area=0.6) == [[0, 0, 8, 8]]
    assert split([], mask, voted) == []
