"""A run's folder, which belongs to one config and to one command at a time."""

from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from wsod.config import Config
from wsod.config_files import config_yaml, differences, load_config, make_config
from wsod.engine import ranks
from wsod.engine.checkpoint import FILE_NAME, Checkpoint
from wsod.errors import UserError
from wsod.files import replacing
from wsod.settings import PACING, PLACES

CONFIG_NAME = "config.resolved.yaml"
LOCK_SECONDS = 8  # the loader processes of a killed run hold its lock for up to five

# The settings that may differ when a run resumes.
FREE_ON_RESUME = (
    *(*PLACES, *PACING, "precision", "model.weights"),
    *("train.images_per_pass", "data.test_split", "test.*"),
)


@contextmanager
def claimed(config: Config, data_digest: str) -> Iterator[Checkpoint | None]:
    """Hold `output_dir`, unless it has another run. Yields its checkpoint, if it has one."""
    _own_checkpoint(config, data_digest)  # to name the difference also while that run goes on
    lock = FileLock(config.output_dir / ".lock", timeout=LOCK_SECONDS)
    try:
        if ranks.is_first():
            lock.acquire()
    except Timeout:
        raise UserError(f"another `wsod train` is at work in {config.output_dir}") from None
    try:
        ranks.wait()
        saved = _own_checkpoint(config, data_digest)
        if len(set(ranks.gathered(saved and saved.step))) > 1:
            raise UserError(f"the nodes see different runs in {config.output_dir}. Share that disk")
        yield saved
    finally:
        lock.release()


@ranks.first_only
def write_config(config: Config) -> None:
    with replacing(config.output_dir / CONFIG_NAME) as scratch:
        scratch.write_text(config_yaml(config), encoding="utf-8")


def _own_checkpoint(config: Config, data_digest: str) -> Checkpoint | None:
    folder, saved, changes = config.output_dir, None, []
    if (folder / FILE_NAME).exists():
        saved = Checkpoint.open(folder)
        changes = differences(make_config(saved.config), config, FREE_ON_RESUME)
        if saved.data_digest != data_digest:
            changes.append("  the training images or their tags")
    elif (folder / CONFIG_NAME).exists():  # a run that has not reached its first checkpoint
        changes = differences(load_config(folder / CONFIG_NAME), config, FREE_ON_RESUME)
    if changes:
        heading = f"{folder} holds another run. Choose a new output_dir. What differs:"
        advice = f"To go on with that run, give {folder / CONFIG_NAME} as the config."
        raise UserError("\n".join([heading, *changes, advice]))
    return saved
