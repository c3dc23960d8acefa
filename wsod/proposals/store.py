"""The settings of the proposals, and their place on disk."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field, PositiveInt

from wsod.data.images import Picture
from wsod.data.split import Problem, refuse
from wsod.data.store import ArrayStore, cache_folder
from wsod.proposals import search
from wsod.settings import Settings

STORE_FORMAT = 1


class ProposalSettings(Settings):
    max_side: Annotated[int, Field(ge=32)] = search.MAX_SIDE  # of the copy that is searched
    max_boxes: PositiveInt = search.MAX_BOXES
    imported: Annotated[str, Field(pattern=r"^[\w-]+$")] | None = None  # in place of a search

    def propose(self, image: np.ndarray | Path) -> np.ndarray:
        """Selective Search's boxes, in the image's own pixels."""
        picture = Picture.of(image, self.max_side)
        limits = {"max_side": self.max_side, "max_boxes": self.max_boxes}
        boxes = search.selective_search(picture.pixels, **limits)
        return np.rint(boxes * picture.to_original).astype(np.float32)


class ProposalStore(ArrayStore):
    """Each image's float32 boxes [R, 4], best first."""

    def __init__(self, cache_dir: Path | None, settings: ProposalSettings) -> None:
        self.imported = settings.imported
        searched = f"search{search.VERSION}-side{settings.max_side}-boxes{settings.max_boxes}"
        method = f"imported-{self.imported}" if self.imported else searched
        folder = cache_folder(cache_dir) / f"proposals-v{STORE_FORMAT}" / method
        super().__init__("proposals", folder, settings.propose, typical_bytes=16 * search.MAX_BOXES)

    def files_for(self, images: Sequence[Path]) -> list[Path]:
        if not self.imported:
            return super().files_for(images)
        files = self.places(images)
        missing = [image for image, file in zip(images, files, strict=True) if not file.exists()]
        advice = "Import them with `wsod propose --from`, or set proposals.imported=null."
        refuse([Problem(f"These images have no proposals named {self.imported}", missing, advice)])
        return files
