from collections import Counter

import numpy as np
import pytest
import torch
from inputs import random_boxes, tiny_config

from wsod.config import ViewSettings
from wsod.data.batches import TrainingBatches, prefetch
from wsod.data.scenes import write_scenes
from wsod.data.sources import ImageSource
from wsod.data.views import make_view, view_size
from wsod.data.voc import VocSplit
from wsod.proposals.store import ProposalStore


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("scale", [120, 480, 1200])
def test_boxes_move_with_the_pixels(scale, flip):
    image = np.zeros((333, 500, 3), np.uint8)
    image[40:200, 60:170] = 255
    view = make_view(image, np.float32([[60, 40, 170, 200]]), scale, flip, ViewSettings())
    rows, columns = np.nonzero(view.image[..., 0] > 127)
    lit = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    np.testing.assert_allclose(view.boxes[0], lit, atol=0.6)


def test_sizes():
    exact = ViewSettings(size_step=1)
    assert view_size(375, 500, 688, exact) == (516, 688)
    assert view_size(375, 500, 688, ViewSettings()) == (512, 688)
    assert view_size(375, 500, 600, ViewSettings(size_step=1, scale_side="short")) == (600, 800)
    assert view_size(100, 500, 600, ViewSettings(size_step=1, scale_side="short")) == (400, 2000)
    assert view_size(1, 500, 480, exact) == (16, 480)


def test_merging_keeps_the_first_box_on_each_set_of_cells():
    boxes = random_boxes(np.random.default_rng(0), 400, (64, 64)).round()
    view = make_view(np.zeros((64, 64, 3), np.uint8), boxes, 64, False, ViewSettings())
    first = {}
    for box in boxes.tolist():
        first.setdefault(cells(box), box)
    assert view.boxes.tolist() == list(first.values()) and len(first) < 400
    assert view.boxes[view.merged_into].tolist() == [first[cells(box)] for box in boxes.tolist()]


def cells(box):
    return tuple(int(edge / 8 + 0.5) for edge in (box[0], box[1], box[2] - 1, box[3] - 1))


def test_drawn_proposals_change_with_the_step_and_nothing_else(tmp_path):
    write_scenes(tmp_path, {"train": 1})
    config = tiny_config("slv", "train={scales: [160], flip: false, drawn_proposals: 5}")
    data = VocSplit(tmp_path, "train").tagged()
    paths = [data.images[0].path]
    source = ImageSource(paths, ProposalStore(None, config.proposals).files_for(paths))
    first, again, second = (TrainingBatches(data, source, config)[step] for step in (0, 0, 1))
    assert torch.equal(first.boxes, again.boxes) and not torch.equal(first.boxes, second.boxes)
    drawn = first.boxes[first.valid].tolist()
    assert len(drawn) <= 10 and all(box in source.proposals(0).tolist() for box in drawn)


@pytest.fixture
def batches(tmp_path):
    write_scenes(tmp_path, {"train": 6})
    config = tiny_config("slv", "train.scales=[64, 96]", "train.max_proposals=9")
    data = VocSplit(tmp_path, "train").tagged()
    paths = [image.path for image in data.images]
    files = ProposalStore(None, config.proposals).files_for(paths)
    return TrainingBatches(data, ImageSource(paths, files), config)


def test_an_epoch_shows_each_image_and_its_mirror(batches):
    assert batches.steps_per_epoch == 6
    first, second = ([batches[step] for step in steps] for steps in (range(6), range(6, 12)))
    assert set(Counter(id_ for batch in first for id_ in batch.ids).values()) == {2}
    assert [batch.ids for batch in first] != [batch.ids for batch in second]
    assert {image.shape[1] for batch in first for image in batch.images} == {64, 96}
    assert max(count for batch in first for count in batch.counts) == 9

    lean = Counter()  # a picture and its mirror are brighter on opposite sides
    for batch in first:
        for id_, image in zip(batch.ids, batch.images, strict=True):
            left, right = image.float().chunk(2, dim=1)
            lean[id_] += int((left - right).mean().sign())
    assert set(lean.values()) == {0}


def test_workers_change_nothing(batches):
    loaded = list(prefetch(batches, range(2, 5), torch.device("cpu"), workers=1))
    for step, batch in zip(range(2, 5), loaded, strict=True):
        assert batch.ids == batches[step].ids
        assert torch.equal(batch.boxes, batches[step].boxes)
