"""Runs that are killed, signalled, crowded or short of disk."""

import multiprocessing
import os
import resource
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock
from safetensors.torch import load_file

from wsod.cli import main
from wsod.data.scenes import write_scenes
from wsod.engine import checkpoint, run_folder
from wsod.engine.checkpoint import Checkpoint
from wsod.engine.trainer import Trainer

FROZEN = (
    *("voc07/slv_dinov2s", "data.root=scenes", "device=cpu", "precision=float32"),
    *("model.backbone=test_vit", "model.weights=null", "proposals={max_side: 64, max_boxes: 30}"),
    *("train.scales=[96]", "test.scales=[96]", "train.watch_images=0"),
    *("train.checkpoint_every=3", "train.epochs=2", "train.images_per_update=4"),
    "patches.images_per_step=4",
)

# Children fork from a process that has imported everything, and so start in no time.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["wsod.engine.training", "timm", "torch._dynamo"])


def train(run, *overrides):
    return main(["train", *FROZEN, f"output_dir={run}", f"cache_dir={run}_cache", *overrides])


def child(folder, run, overrides, fault):
    os.chdir(folder)
    os.setpgrp()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    torch.set_num_threads(1)
    if fault:
        fault[0](*fault[1:])
    sys.exit(train(run, *overrides))


def start(run, *overrides, fault=()):
    process = PROCESSES.Process(target=child, args=(Path.cwd(), run, overrides, fault))
    process.start()
    return process


def finish(process):
    process.join(200)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    return process.exitcode


def signal_after(owner, name, calls, number):
    """A fault: the whole process group gets a signal as that function returns for the nth time."""
    owner = sys.modules[owner] if isinstance(owner, str) else owner
    real, count = getattr(owner, name), iter(range(1, 10**9))

    def then_signal(*arguments, **keywords):
        result = real(*arguments, **keywords)
        if next(count) == calls:
            subprocess.run(["bash", "-c", f"kill -{number:d} -- -{os.getpid()}"], process_group=0)
            time.sleep(0.2)  # for the loader's workers to react
        return result

    setattr(owner, name, then_signal)


def limit_files(size):
    """A fault: as on a full disk, a write fails part of the way."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def assert_same_bits(one, two):
    one, two = (load_file(Path(run) / "model.safetensors") for run in (one, two))
    torch.testing.assert_close(one, two, rtol=0, atol=0)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        write_scenes(folder / "scenes", {"trainval": 12})
        assert finish(start("run")) == 0
    return folder / "run"


@pytest.fixture(autouse=True)
def scenes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_scenes(tmp_path / "scenes", {"trainval": 12})


def test_kills_in_every_phase_lose_nothing(unbroken):
    moments = [
        ("numpy", "save", 5),  # of a proposal file, before it has its name
        ("numpy", "save", 12),  # of a feature file
        (Trainer, "update", 2),  # before any checkpoint
        (checkpoint.__name__, "save_file", 2),  # while the second is written
        (Trainer, "update", 5),
    ]
    steps = []
    for moment in moments:
        assert finish(start("run", fault=(signal_after, *moment, signal.SIGKILL))) == -9
        steps.append(Checkpoint.open("run").step if Path("run/model.safetensors").exists() else 0)
    assert steps == [0, 0, 0, 3, 6]
    assert finish(start("run")) == 0
    assert_same_bits("run", unbroken)
    assert not Path("run", checkpoint.SCRATCH_NAME).exists()


@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, -15), (signal.SIGINT, 130)])
def test_a_signal_saves_first(unbroken, number, code):
    fault = signal_after, Trainer, "update", 4, number
    assert finish(start("run", "data.workers=1", fault=fault)) == code
    assert Checkpoint.open("run").step == 4
    assert finish(start("run")) == 0
    assert_same_bits("run", unbroken)


def test_an_error_in_a_worker_ends_the_command():
    """Workers sit out a scheduler's SIGTERM, but must obey their parent's."""
    script = (
        "import torch; from wsod.data.batches import prefetch; "
        "batches = iter(prefetch([1], range(9), torch.device('cpu'), workers=1)); list(batches)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=200)
    assert done.returncode == 1 and b"IndexError" in done.stderr


def test_a_full_disk_leaves_the_last_checkpoint(unbroken):
    assert finish(start("run", "train.max_steps=3")) == 0
    before = Path("run/model.safetensors").read_bytes()
    assert finish(start("run", fault=(limit_files, len(before) // 2))) == 1
    assert Path("run/model.safetensors").read_bytes() == before
    assert not Path("run", checkpoint.SCRATCH_NAME).exists()
    assert finish(start("run")) == 0
    assert_same_bits("run", unbroken)


def test_two_runs_fill_one_cache_at_once(unbroken):
    both = [start(run, "cache_dir=shared") for run in ("one", "two")]
    assert [finish(process) for process in both] == [0, 0]
    assert_same_bits("one", unbroken), assert_same_bits("two", unbroken)
    files = [path for path in Path("shared").rglob("*") if path.is_file()]
    assert len(files) == 2 * 12 and all(np.load(path).size for path in files)


def test_a_run_at_work_is_left_alone(monkeypatch, capsys):
    monkeypatch.setattr(run_folder, "LOCK_SECONDS", 0)
    assert finish(start("run", fault=(signal_after, Trainer, "update", 1, signal.SIGKILL))) == -9
    with FileLock("run/.lock"):
        assert train("run") == 1
        assert "another `wsod train` is at work" in capsys.readouterr().err
        assert train("run", "seed=1") == 1
        assert "seed: was 0, now 1" in capsys.readouterr().err
    assert not Path("run/model.safetensors").exists()


def test_weights_that_are_not_finite_are_never_saved(monkeypatch, capsys):
    """The loss is finite, and its gradient is not."""
    update = Trainer.update

    def spoiled(trainer, batch, step):
        if step == 5:
            trainer.network.heads.linear.bias.register_hook(lambda gradient: gradient / 0)
        return update(trainer, batch, step)

    monkeypatch.setattr(Trainer, "update", spoiled)
    assert train("run") == 1
    assert "heads.linear.bias is not finite at step 6, on images train" in capsys.readouterr().err
    assert Checkpoint.open("run").step == 3
