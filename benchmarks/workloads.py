"""What the benchmarks run on: a VOC split if one is given, else generated photos of VOC's size."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from wsod.config import Config
from wsod.config_files import load_config
from wsod.data.dataset import TaggedImage, TaggedSet
from wsod.data.scenes import draw_scene
from wsod.data.sources import ImageSource
from wsod.data.split import VOC_CLASSES
from wsod.data.views import View, collate
from wsod.data.voc import VocSplit
from wsod.proposals.store import ProposalStore
from wsod.structures import Batch


@dataclass
class Workload:
    device: torch.device
    scratch: Path
    split: VocSplit | None
    image_count: int

    def config(self, *overrides: str, method: str = "slv") -> Config:
        """A shipped VGG16 config with random weights, and a rate that they can bear."""
        places = [f"output_dir={self.scratch}", f"cache_dir={self.scratch}"]
        own = [f"device={self.device}", "model.weights=null", "train.lr=1e-5"]
        return load_config(f"voc07/{method}_vgg16", [*places, *own, *overrides])

    @cached_property
    def photos(self) -> TaggedSet:
        if self.split is None:
            random = np.random.default_rng(0)
            photos = [self._generate(random, number) for number in range(self.image_count)]
            return TaggedSet(VOC_CLASSES, tuple(photos))
        tagged = self.split.tagged()
        return TaggedSet(tagged.classes, tagged.images[: self.image_count])

    @cached_property
    def source(self) -> ImageSource:
        store = ProposalStore(self.scratch, self.config().proposals)
        paths = [photo.path for photo in self.photos.images]
        return ImageSource(paths, store.files_for(paths))

    def _generate(self, random: np.random.Generator, number: int) -> TaggedImage:
        mosaic = np.vstack([np.hstack([draw_scene(random)[0] for _ in range(4)]) for _ in range(4)])
        short = random.choice([375, 333, int(random.integers(250, 500))])
        path = self.scratch / f"{number}.jpg"
        Image.fromarray(mosaic[:short, :500] if number % 5 else mosaic[:500, :short]).save(path)
        tags = random.choice(20, random.choice([1, 2, 3], p=[0.6, 0.3, 0.1]), replace=False)
        return TaggedImage(str(number), path, tuple(sorted(tags.tolist())))


def one_image(width: int, height: int, proposals: int, tags: int = 2) -> Batch:
    """Noise, with boxes of all sizes that cover a seventh of it on average."""
    random = np.random.default_rng(0)
    extent = np.array([width, height])
    scale = random.uniform(0.05, 0.65, (proposals, 1)) * random.uniform(0.6, 1.4, (proposals, 2))
    near = random.random((proposals, 2)) * (1 - scale) * extent
    boxes = np.hstack([near, near + scale * extent]).round().astype(np.float32)
    pixels = random.integers(256, size=(height, width, 3), dtype=np.uint8)
    view = View(pixels, (height, width), boxes, np.arange(proposals))
    return collate([view], [range(tags)], VOC_CLASSES, ["noise"])
