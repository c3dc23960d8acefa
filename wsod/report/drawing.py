"""Boxes drawn on images."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import cv2
import matplotlib
import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from wsod.data.images import Picture, read_picture

THUMBNAIL_SIDE = 280


def draw_detections(
    pixels: np.ndarray,
    boxes: np.ndarray,
    labels: np.ndarray,
    scores: np.ndarray,
    classes: Sequence[str],
    zoom: float = 1,
) -> Image.Image:
    """A copy of the image, `zoom` times the size, with each box, its class and its score."""
    image = _zoomed(pixels, zoom)
    pen = ImageDraw.Draw(image)
    text_size = max(12, max(image.size) // 44)
    font = _font(text_size)
    for index in np.argsort(scores):  # the best on top
        x1, y1, x2, y2 = (boxes[index] * zoom).tolist()
        colour = ImageColor.getrgb(f"hsv({labels[index] * 137 % 360}, 90%, 55%)")
        pen.rectangle((x1, y1, x2, y2), outline=colour, width=text_size // 6)
        caption = f" {classes[labels[index]]} {scores[index]:.2f} "
        width, height = pen.textlength(caption, font), text_size * 1.2
        left, top = max(min(x1, image.width - width), 0), max(y1 - height, 0)
        pen.rectangle((left, top, left + width, top + height), fill=colour)
        pen.text((left, top), caption, fill="white", font=font)
    return image


def thumbnail(path: Path, box: np.ndarray, is_right: bool, true_boxes: np.ndarray) -> Image.Image:
    picture = read_picture(path, THUMBNAIL_SIDE)
    zoom = zoom_to(picture, THUMBNAIL_SIDE)
    image, factor = _zoomed(picture.pixels, zoom), zoom / picture.to_original
    pen = ImageDraw.Draw(image)
    for true_box in true_boxes:
        pen.rectangle((true_box * factor).tolist(), outline="white", width=2)
    pen.rectangle((box * factor).tolist(), outline="#1fd14b" if is_right else "#ff2a1f", width=3)
    return image


def zoom_to(picture: Picture, long_side: int) -> float:
    return long_side / max(picture.pixels.shape[:2])


def with_heat(pixels: np.ndarray, heat: np.ndarray) -> np.ndarray:
    """The image under a map of values from 0 to 1, of any size."""
    levels = (255 * cv2.resize(heat, pixels.shape[1::-1]).clip(0, 1)).astype(np.uint8)
    return pixels // 2 + cv2.applyColorMap(levels, cv2.COLORMAP_TURBO)[..., ::-1] // 2


def contact_sheet(images: Sequence[Image.Image], columns: int, gap: int = 4) -> Image.Image:
    width, height = (max(sides) + gap for sides in zip(*(i.size for i in images), strict=True))
    rows = -(-len(images) // columns)
    sheet = Image.new(
        "RGB", (min(columns, len(images)) * width - gap, rows * height - gap), "white"
    )
    for index, image in enumerate(images):
        sheet.paste(image, (index % columns * width, index // columns * height))
    return sheet


def _zoomed(pixels: np.ndarray, zoom: float) -> Image.Image:
    height, width = (max(round(side * zoom), 1) for side in pixels.shape[:2])
    return Image.fromarray(pixels).resize((width, height), reducing_gap=2)


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """Pillow's own has no accents. This has Latin, Greek and Cyrillic."""
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size)
