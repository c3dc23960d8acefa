"""Progress bars with the time left."""

import os
import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress_bar(items: Iterable[Any] | None, title: str, unit: str, **options: Any) -> tqdm:
    """Redraws seldom when it writes to a job's log file instead of a terminal."""
    interval = 0.1 if sys.stderr.isatty() else 30
    if os.environ.get("RANK", "0") != "0":  # of torchrun's processes, the first speaks
        options["disable"] = True
    return tqdm(
        items, title, unit=unit, mininterval=interval, miniters=1, smoothing=0.05, **options
    )
