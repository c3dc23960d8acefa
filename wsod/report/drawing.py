"""Boxes drawn on images."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont


def draw_detections(
    pixels: np.ndarray,
    boxes: np.ndarray,
    labels: np.ndarray,
    scores: np.ndarray,
    classes: Sequence[str],
    zoom: int = 1,
) -> Image.Image:
    """A copy of the image, `zoom` times the size, with each box, its class and its score."""
    image = Image.fromarray(pixels).resize((pixels.shape[1] * zoom, pixels.shape[0] * zoom))
    pen = ImageDraw.Draw(image)
    text_size = max(13, max(image.size) // 40)
    font = ImageFont.load_default(text_size)
    for index in np.argsort(scores):  # the best on top
        x1, y1, x2, y2 = (boxes[index] * zoom).tolist()
        colour = ImageColor.getrgb(f"hsv({labels[index] * 137 % 360}, 90%, 55%)")
        pen.rectangle((x1, y1, x2, y2), outline=colour, width=text_size // 6)
        caption = f" {classes[labels[index]]} {scores[index]:.2f} "
        width, height = pen.textlength(caption, font), text_size + 3
        left, top = max(min(x1, image.width - width), 0), max(y1 - height, 0)
        pen.rectangle((left, top, left + width, top + height), fill=colour)
        pen.text((left, top), caption, fill="white", font=font)
    return image


def contact_sheet(images: Sequence[Image.Image], columns: int, gap: int = 4) -> Image.Image:
    """Images of one size, in a grid."""
    width, height = images[0].width + gap, images[0].height + gap
    rows = -(-len(images) // columns)
    sheet = Image.new("RGB", (columns * width - gap, rows * height - gap), "white")
    for index, image in enumerate(images):
        sheet.paste(image, (index % columns * width, index // columns * height))
    return sheet
