"""Seeded inputs that several test files share."""

import numpy as np

from wsod.config_files import load_config
from wsod.data.views import View, collate

CLASSES = ("bird", "cat", "dog", "person")
TINY = (
    "precision=float32",
    "model.backbone=vgg_tiny",
    "model.weights=null",
    "model.frozen_blocks=0",
    "model.roi_head={size: 4, width: 128}",
    "train.lr_factors={}",
)


def tiny_config(method, *overrides):
    """A shipped method on the small backbone."""
    return load_config(f"voc07/{method}_vgg16", [*TINY, *overrides])


def random_boxes(random, count, size):
    """Jittered copies of a few boxes, so that many overlap, inside an image of `size`."""
    limits = np.array(size[::-1] * 2)
    near = random.uniform(0, 0.6, (max(count // 8, 1), 2))
    bases = np.hstack([near, near + random.uniform(0.15, 0.4, near.shape)])
    boxes = bases[random.integers(len(bases), size=count)] + random.uniform(-0.07, 0.07, (count, 4))
    return (boxes.clip(0, 1) * limits).astype(np.float32)


def random_batch(seed, counts=(40, 25), tags=((0, 1, 3), (2,)), sizes=((48, 64), (56, 40))):
    random = np.random.default_rng(seed)
    views = [
        View(
            random.integers(256, size=(*size, 3), dtype=np.uint8),
            size,
            random_boxes(random, count, size),
            np.arange(count),
        )
        for count, size in zip(counts, sizes, strict=True)
    ]
    return collate(views, tags, CLASSES, [f"image{index}" for index in range(len(views))])


def unpadded(batch, image):
    """One image's boxes, tags and size, as plain values."""
    boxes = batch.boxes[image, : batch.counts[image]].tolist()
    tags = batch.tags[image][batch.tag_valid[image]].tolist()
    return boxes, tags, batch.sizes[image]
