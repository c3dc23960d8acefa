"""Passes that give each core an image."""

import threading
import time

import pytest
import torch

from wsod.config_files import load_config
from wsod.engine import passes

ITEMS = [f"image {index}" for index in range(200)]


@pytest.fixture(autouse=True)
def three_threads(monkeypatch):
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    monkeypatch.setattr(passes, "usable_cores", lambda: 8)
    yield
    torch.set_num_threads(before)


def run(work, indices, *overrides):
    config = load_config("voc07/slv_dinov2s", ["device=cpu", *overrides])
    with passes.results_of(work, ITEMS, indices, config, "a pass") as results:
        return list(results)


def test_each_of_torchs_threads_takes_an_image_and_the_order_stays():
    together = threading.Barrier(3, timeout=30)

    def work(index, item):
        together.wait()
        time.sleep(index / 500)
        return item, torch.get_num_threads(), threading.get_ident()

    indices = [5, 3, 1, 4, 2, 0]
    items, threads, workers = zip(*run(work, indices), strict=True)
    assert list(items) == [ITEMS[index] for index in indices]
    assert set(threads) == {1} and len(set(workers)) == 3 == torch.get_num_threads()


def test_a_trained_backbone_sees_one_image_at_a_time():
    found = run(lambda *pair: (*pair, threading.get_ident()), [2, 0], "model.frozen_blocks=0")
    assert found == [(index, ITEMS[index], threading.get_ident()) for index in (2, 0)]


def test_an_error_ends_the_pass_early():
    started = []

    def work(index, item):
        started.append(index)
        if index == 1:
            raise ValueError(item)
        time.sleep(0.1)

    with pytest.raises(ValueError, match="image 1"):
        run(work, range(200))
    assert len(started) < 100 and torch.get_num_threads() == 3
