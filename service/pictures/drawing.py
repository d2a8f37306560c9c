"""Smooth lines and text on a BGR picture, and its encoding for a web page."""

import base64
from collections.abc import Sequence

import cv2
import numpy as np

from ...engines.arrays import Floats, Image

Colour = tuple[int, int, int]  # blue, green, red

PAPER, INK, FAINT, WHITE = (250, 249, 248), (45, 38, 33), (125, 116, 110), (255, 255, 255)

_SUBPIXEL_BITS = 4


def line(image: Image, points_px: Floats | Sequence[object], colour: Colour, width_px: int) -> None:
    fixed = np.round(np.asarray(points_px, float) * 2**_SUBPIXEL_BITS).astype(np.int32)
    cv2.polylines(image, [fixed], False, colour, width_px, cv2.LINE_AA, _SUBPIXEL_BITS)


def dot(image: Image, point_px: Floats, colour: Colour, diameter_px: int) -> None:
    line(image, [point_px, point_px], colour, diameter_px)


def text(image: Image, words: str, at_px: tuple[int, int], size: float, colour: Colour) -> None:
    cv2.putText(image, words, at_px, cv2.FONT_HERSHEY_SIMPLEX, size, colour, 1, cv2.LINE_AA)


def paste(page: Image, picture: Image, x_px: int, y_px: int) -> None:
    page[y_px : y_px + picture.shape[0], x_px : x_px + picture.shape[1]] = picture


def jpeg_base64(image: Image, quality: int = 80) -> str:
    content = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return base64.b64encode(content.tobytes()).decode()
