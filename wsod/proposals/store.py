"""The settings of the proposals, and their place on disk."""

from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveInt

from wsod.data.store import ArrayStore, cache_folder
from wsod.proposals import search
from wsod.settings import Settings

STORE_FORMAT = 1


class ProposalSettings(Settings):
    max_side: Annotated[int, Field(ge=32)] = search.MAX_SIDE  # of the copy that is searched
    max_boxes: PositiveInt = search.MAX_BOXES

    def propose(self, image: np.ndarray) -> np.ndarray:
        return search.selective_search(image, max_side=self.max_side, max_boxes=self.max_boxes)


class ProposalStore(ArrayStore):
    """Each image's float32 boxes [R, 4], best first."""

    def __init__(self, cache_dir: Path | None, settings: ProposalSettings) -> None:
        method = f"search{search.VERSION}-side{settings.max_side}-boxes{settings.max_boxes}"
        folder = cache_folder(cache_dir) / f"proposals-v{STORE_FORMAT}" / method
        super().__init__("proposals", folder, settings.propose, typical_bytes=16 * search.MAX_BOXES)
