"""Starting a run from another's weights."""

from wsod.config import Config
from wsod.config_files import differences, make_config
from wsod.engine.checkpoint import Checkpoint
from wsod.errors import UserError
from wsod.models import Network


def continued_network(base: Checkpoint, config: Config, classes: tuple[str, ...]) -> Network:
    """The base's network, with fresh heads for the stages that `config` adds after its own."""
    before = make_config(base.config)
    if changes := _structural_changes(before, config):
        heading = f"train.start_from: {base.path} is another kind of network. What differs:"
        raise UserError("\n".join([heading, *changes]))
    if base.classes != classes:
        raise UserError(f"train.start_from: {base.path} has the classes {', '.join(base.classes)}")

    network = Network(config, len(classes))
    fresh = network.state_dict()
    for name, values in base.network(before).state_dict().items():
        (fresh[name][: len(values)] if name.startswith("heads.") else fresh[name]).copy_(values)
    return network


def _structural_changes(before: Config, now: Config) -> list[str]:
    free = ("model.weights", "model.frozen_blocks", "*.dropout", "*.drop_block*", "*.shrink_to")
    changes = [line for line in differences(before, now, free) if line.startswith("  model.")]
    for part in ("patches", "cell_votes"):
        was, is_now = (getattr(config, part) for config in (before, now))
        if bool(was) != bool(is_now) or getattr(was, "width", 0) != getattr(is_now, "width", 0):
            changes.append(f"  {part}")
    old, new = (
        [(name, own.heads, bool(own.loss), own.regress) for name, own in config.stages.items()]
        for config in (before, now)
    )
    if old != new[: len(old)]:
        changes.append(f"  stages: {', '.join(before.stages)} must come first, with the same heads")
    return changes
