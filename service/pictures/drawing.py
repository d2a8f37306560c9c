"""Smooth lines and text on a BGR picture, and its encoding for a web page."""

import base64
from collections.abc import Sequence

import cv2
import numpy as np

from ...engines.arrays import Floats, Image, Mask

Colour = tuple[int, int, int]  # blue, green, red

PAPER, INK, FAINT, WHITE = (250, 249, 248), (45, 38, 33), (125, 116, 110), (255, 255, 255)
LANDMARK = (40, 214, 255)

PANEL_PX = 480

_MARGIN_PX, _CAPTION_PX = 10, 30
_SUBPIXEL_BITS = 4
_CORNERS = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1), (-1, -1)]) / 2


def line(image: Image, points_px: Floats | Sequence[object], colour: Colour, width_px: int) -> None:
    fixed = np.round(np.asarray(points_px, float) * 2**_SUBPIXEL_BITS).astype(np.int32)
    cv2.polylines(image, [fixed], False, colour, width_px, cv2.LINE_AA, _SUBPIXEL_BITS)


def outline(centre: Floats | Sequence[float], size: Floats | float) -> Floats:
    """The (5, 2) corners of a box, as a closed line."""
    return np.asarray(centre + size * _CORNERS)


def dot(image: Image, point_px: Floats, colour: Colour, diameter_px: int) -> None:
    line(image, [point_px, point_px], colour, diameter_px)


def text(image: Image, words: str, at_px: tuple[int, int], size: float, colour: Colour) -> None:
    cv2.putText(image, words, at_px, cv2.FONT_HERSHEY_SIMPLEX, size, colour, 1, cv2.LINE_AA)


def paste(page: Image, picture: Image, x_px: int, y_px: int) -> None:
    page[y_px : y_px + picture.shape[0], x_px : x_px + picture.shape[1]] = picture


def stretched(grey: Image, valid: Mask) -> Image:
    """A hazy or thermal frame would otherwise be a grey blur beside the map."""
    low, high = np.percentile(grey[valid], (0.5, 99.5)) if valid.any() else (0, 255)
    gain = 215 / max(high - low, 50)
    return np.asarray(np.clip(128 + gain * (grey - (low + high) / 2), 0, 255), np.uint8)


def captioned(panels: Sequence[tuple[Image, str]]) -> Image:
    """Pictures of one size two abreast, each above its caption."""
    height_px, width_px = panels[0][0].shape[:2]
    across_px, down_px = width_px + _MARGIN_PX, height_px + _MARGIN_PX + _CAPTION_PX
    shape = (len(panels) + 1) // 2 * down_px, 2 * across_px + _MARGIN_PX, 3
    page = np.full(shape, PAPER, np.uint8)
    for number, (picture, caption) in enumerate(panels):
        left_px, top_px = _MARGIN_PX + number % 2 * across_px, _MARGIN_PX + number // 2 * down_px
        paste(page, picture, left_px, top_px)
        text(page, caption, (left_px, top_px + height_px + 20), 0.5, INK)
    return page


def jpeg_base64(image: Image, quality: int = 80) -> str:
    content = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return base64.b64encode(content.tobytes()).decode()
