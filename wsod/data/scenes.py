"""Generated scenes in VOC's layout: toy shapes among clutter. For the demo and the tests."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

HEIGHT, WIDTH = 128, 160

# Each class's usual colour, and the number of corners of its outline.
SHAPES = {
    "ball": ((215, 60, 55), 32),
    "cone": ((235, 190, 50), 3),
    "kite": ((60, 110, 220), 4),
    "nut": ((70, 175, 80), 6),
}

type Box = tuple[int, int, int, int]


def write_scenes(folder: Path, splits: dict[str, int], seed: int = 0) -> None:
    """`splits` gives each split's name and number of images."""
    for part in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(seed)
    for split, count in splits.items():
        ids = [f"{split}_{number:04d}" for number in range(count)]
        (folder / f"ImageSets/Main/{split}.txt").write_text("\n".join(ids) + "\n")
        for id_ in ids:
            pixels, objects = draw_scene(random)
            Image.fromarray(pixels).save(folder / f"JPEGImages/{id_}.jpg", quality=92)
            (folder / f"Annotations/{id_}.xml").write_text(_annotation(objects))


def draw_scene(random: np.random.Generator) -> tuple[np.ndarray, list[tuple[str, Box]]]:
    """One to three objects that do not overlap, and their names and boxes."""
    pixels = _clutter(random)
    taken = np.zeros((HEIGHT, WIDTH), bool)
    objects = []
    for name in random.choice(list(SHAPES), random.integers(1, 4)).tolist():
        colour, corners = SHAPES[name]
        angles = 2 * np.pi * np.arange(corners) / corners + random.normal(0, 0.15)
        radii = random.uniform(16, 30) * random.uniform(0.85, 1.15, 2)
        centre = random.uniform(radii, [WIDTH, HEIGHT] - radii)
        outline = (centre + radii * np.stack([np.sin(angles), -np.cos(angles)], 1)).astype(np.int32)
        x, y, width, height = cv2.boundingRect(outline)
        if taken[y : y + height, x : x + width].any():
            continue
        taken[y : y + height, x : x + width] = True
        cv2.fillPoly(pixels, [outline], (colour + random.normal(0, 15, 3)).tolist(), cv2.LINE_AA)
        objects.append((name, (x, y, x + width, y + height)))
    noisy = pixels + random.normal(0, 4, pixels.shape)
    return noisy.clip(0, 255).astype(np.uint8), objects


def _clutter(random: np.random.Generator) -> np.ndarray:
    """A dull, cloudy ground with dull blotches on it."""
    clouds = random.uniform(90, 190, (4, 5, 1)) + random.normal(0, 8, (4, 5, 3))
    pixels = cv2.resize(clouds.astype(np.uint8), (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)
    for _ in range(10):
        centre, axes = random.uniform(0, [WIDTH, HEIGHT]), random.uniform(6, 45, 2)
        colour = random.uniform(60, 220) + random.normal(0, 10, 3)
        ellipse = (centre.tolist(), axes.tolist(), random.uniform(0, 180))
        cv2.ellipse(pixels, ellipse, colour.tolist(), cv2.FILLED, cv2.LINE_AA)
    return pixels


def _annotation(objects: list[tuple[str, Box]]) -> str:
    size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
    entries = [
        f"<object><name>{name}</name><bndbox><xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>"
        for name, (x1, y1, x2, y2) in objects
    ]
    return "\n".join(["<annotation>", size, *entries, "</annotation>\n"])
