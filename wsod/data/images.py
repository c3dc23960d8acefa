"""The one image reader, so that proposals, training and drawings all see the same pixels."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from wsod.errors import UserError

MAX_PIXELS = 80_000_000

# By EXIF orientation. `ImageOps.exif_transpose` rewrites the other tags, and fails on odd ones.
_TURN_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)


def read_image(path: Path | str) -> np.ndarray:
    """The upright picture as RGB uint8 [H, W, 3], writable and contiguous."""
    with _opened(path) as (image, orientation):
        if orientation in _TURN_UPRIGHT:
            image = image.transpose(_TURN_UPRIGHT[orientation])
        if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def image_size(path: Path | str) -> tuple[int, int]:
    """Height and width of the upright picture, from the file's header alone."""
    with _opened(path) as (image, orientation):
        if orientation in _SIDEWAYS:
            return image.width, image.height
        return image.height, image.width


@contextmanager
def _opened(path: Path | str) -> Iterator[tuple[Image.Image, int]]:
    """Yield the image, not yet decoded, and the EXIF orientation still to be applied."""
    try:
        with Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            # The base class looks at the header only; PNG's override decodes the pixels.
            orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
            yield image, 1 if image.format == "TIFF" else orientation  # Pillow turns a TIFF itself.
    except Image.DecompressionBombError:
        raise UserError(
            f"{path} is over the limit of {MAX_PIXELS // 10**6} megapixels. Shrink it."
        ) from None
    except (OSError, SyntaxError, ValueError) as error:
        raise UserError(f"Cannot read the image {path}: {error}. Replace or remove it.") from error
