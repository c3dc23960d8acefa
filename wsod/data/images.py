"""The one image reader, so that proposals, training and drawings all see the same pixels."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image

from wsod.errors import UserError

MAX_PIXELS = 80_000_000
MAX_FILE_BYTES = 500_000_000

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
# Not all of Pillow's: for EPS it would start Ghostscript.
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM", "AVIF")


class Picture(NamedTuple):
    """An upright image, of which a smaller copy may stand in for the pixels."""

    pixels: np.ndarray  # RGB uint8 [h, w, 3]
    shape: tuple[int, int]  # H and W of the original, to which all boxes refer

    @classmethod
    def of(cls, image: "Picture | np.ndarray | Path", least_side: int | None = None) -> "Picture":
        """A file is read as by `read_picture`."""
        if isinstance(image, Path):
            return read_picture(image, least_side)
        return image if isinstance(image, Picture) else cls(image, (image.shape[0], image.shape[1]))

    @property
    def to_original(self) -> np.ndarray:
        """Multiplies a box in `pixels`."""
        height, width = self.pixels.shape[:2]
        return np.array([self.shape[1] / width, self.shape[0] / height] * 2)


def read_image(path: Path | str) -> np.ndarray:
    """The upright picture as RGB uint8 [H, W, 3], writable and contiguous."""
    return read_picture(path).pixels


def read_picture(path: Path | str, least_side: int | None = None) -> Picture:
    """A large JPEG is decoded at down to an eighth, while both sides stay `least_side` or more."""
    with _opened(path) as (image, orientation):
        shape = _upright_shape(image, orientation)
        if least_side:
            image.draft(None, (least_side, least_side))
        if orientation in _TURN_UPRIGHT:
            image = image.transpose(_TURN_UPRIGHT[orientation])
        if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white.
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        return Picture(np.array(image if image.mode == "RGB" else image.convert("RGB")), shape)


def image_size(path: Path | str) -> tuple[int, int]:
    """Height and width of the upright picture, from the file's header alone."""
    with _opened(path) as (image, orientation):
        return _upright_shape(image, orientation)


def is_plain(path: Path, file_format: str) -> bool:
    """Whether every reader sees the same pixels in it: RGB, in that format and stored upright."""
    with _opened(path) as (image, orientation):
        is_upright = orientation not in _TURN_UPRIGHT
        return is_upright and image.format == file_format and image.mode == "RGB"


def check_file_size(path: Path | str) -> None:
    try:
        size = Path(path).stat().st_size
    except OSError as error:
        raise UserError(f"Cannot read the image {path}: {error.strerror}.") from None
    if size > MAX_FILE_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_FILE_BYTES // 10**6} MB. Shrink it.")


def _upright_shape(image: Image.Image, orientation: int) -> tuple[int, int]:
    return image.size if orientation in _SIDEWAYS else (image.height, image.width)


@contextmanager
def _opened(path: Path | str) -> Iterator[tuple[Image.Image, int]]:
    """Yield the image, not yet decoded, and the EXIF orientation still to be applied."""
    check_file_size(path)
    try:
        with Image.open(path, formats=_FORMATS) as image:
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
