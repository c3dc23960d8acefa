"""Passes that give each core its own images."""

import multiprocessing
import os
import subprocess
import sys

import pytest
import torch

from wsod.config_files import load_config
from wsod.engine import passes
from wsod.errors import UserError

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="needs fork"),
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),
]

ITEMS = [f"image {index}" for index in range(300)]


@pytest.fixture(autouse=True)
def three_cores(monkeypatch):
    monkeypatch.setattr(passes, "usable_cores", lambda: 3)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)


def run(work, indices, *overrides):
    config = load_config("voc07/slv_dinov2s", ["device=cpu", *overrides])
    return list(passes.results_of(work, ITEMS, indices, config, "a pass"))


def test_each_core_takes_a_share_and_the_order_stays():
    indices = list(range(299, 0, -1))
    found = run(lambda index, item: (torch.tensor(index), item, os.getpid()), indices)
    numbers, items, processes = zip(*found, strict=True)
    assert list(numbers) == indices and list(items) == [ITEMS[index] for index in indices]
    assert len(set(processes) - {os.getpid()}) == 3


@pytest.mark.parametrize(
    ("images", "setting"), [(300, "model.frozen_blocks=0"), (300, "data.workers=0"), (99, "seed=0")]
)
def test_passes_that_stay_in_this_process(images, setting):
    found = run(lambda *pair: (*pair, os.getpid()), range(images), setting)
    assert found == [(index, ITEMS[index], os.getpid()) for index in range(images)]


def test_a_users_error_keeps_its_words_and_ends_the_pass():
    started = multiprocessing.Value("i")

    def work(index, item):
        started.value += 1
        if index == 1:
            raise UserError(item)

    with pytest.raises(UserError, match=r"^image 1$"):
        run(work, range(300))
    assert started.value < 100


def test_workers_with_results_to_send_end_with_a_killed_parent():
    program = (
        "import os; from wsod.engine.passes import _Tasks\n"
        "for _ in _Tasks(lambda _: bytes(99999), range(999)).results(2): os.kill(os.getpid(), 9)"
    )
    # This waits for all that hold the output's pipe.
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=90)
    assert ended.returncode == -9
