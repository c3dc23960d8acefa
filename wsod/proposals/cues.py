"""What Selective Search sees in each pixel: colour, texture and contrast."""

import cv2
import numpy as np

_COLOUR_LEVELS = 32  # per channel
_TEXTURE_DIRECTIONS = 4
_TEXTURE_LEVELS = 8  # per direction
BIN_COUNT = 3 * _COLOUR_LEVELS + _TEXTURE_DIRECTIONS * _TEXTURE_LEVELS

_BLACK_LEVEL = 8  # keeps noise in dark areas from counting as colour
_GREY_SHARE = 160  # the value of a channel's share in a grey pixel

_CONTRAST_WINDOW = (15, 15)
_NOISE_GRADIENT = 20  # keeps noise in flat areas from counting as contrast
_CONTRAST_GAIN = 120


def lab(rgb: np.ndarray, chroma_gain: float) -> np.ndarray:
    """Lab with its two colour axes stretched about grey, as they span little of their range."""
    offset = 128 * (1 - chroma_gain)
    stretch = np.array([[1, 0, 0, 0], [0, chroma_gain, 0, offset], [0, 0, chroma_gain, offset]])
    return cv2.transform(cv2.cvtColor(rgb, cv2.COLOR_RGB2Lab), stretch)


def hsv(rgb: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2HSV)


def rgi(rgb: np.ndarray) -> np.ndarray:
    """The shares of red and of green, which shading leaves alone, and intensity."""
    lifted = cv2.convertScaleAbs(rgb, beta=_BLACK_LEVEL)
    red, green, _ = cv2.split(lifted)
    intensity = cv2.transform(lifted, np.full((1, 3), 1 / 3))
    shares = [cv2.divide(channel, intensity, scale=_GREY_SHARE) for channel in (red, green)]
    return cv2.merge([*shares, intensity])


def histogram_bins(colours: np.ndarray, rgb: np.ndarray) -> np.ndarray:
    """Each pixel's uint8 [H, W, 4] bins: one for each channel of `colours`, one for texture."""
    levels = [channel // (256 // _COLOUR_LEVELS) for channel in cv2.split(colours)]
    levels.append(_texture(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)))
    return cv2.merge([level + index * _COLOUR_LEVELS for index, level in enumerate(levels)])


def contrast(colours: np.ndarray) -> np.ndarray:
    """The uint8 [H, W] gradient relative to that around it: high on outlines, lower in texture."""
    dx, dy = _gradients(colours)
    gradient = np.sqrt(cv2.transform(dx * dx + dy * dy, np.ones((1, 3))))
    relative = gradient / (cv2.blur(gradient, _CONTRAST_WINDOW) + _NOISE_GRADIENT)
    return cv2.convertScaleAbs(np.sqrt(relative), alpha=_CONTRAST_GAIN)


def _texture(grey: np.ndarray) -> np.ndarray:
    """Bin the gradient by its direction and by its magnitude, on a square-root scale."""
    magnitude, angle = cv2.cartToPolar(*_gradients(grey))
    direction = np.rint(angle * (_TEXTURE_DIRECTIONS / np.pi)).astype(np.uint8)
    level = np.minimum(np.sqrt(magnitude) / 2, _TEXTURE_LEVELS - 1).astype(np.uint8)
    return direction % _TEXTURE_DIRECTIONS * _TEXTURE_LEVELS + level


def _gradients(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return cv2.Sobel(image, cv2.CV_32F, 1, 0), cv2.Sobel(image, cv2.CV_32F, 0, 1)
