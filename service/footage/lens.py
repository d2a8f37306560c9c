"""Cameras from the focal lengths that makers state, and at the size that is worth decoding."""

import math
from dataclasses import replace

from ..localization.camera import Camera

Size = tuple[int, int]  # width and height in pixels

# The localizer warps a frame to 320 pixels; an oblique view needs a few times that for its far end.
_LONGEST_USEFUL_PX = 1400
_SHAPE_TOLERANCE = 0.015
_FILM_DIAGONAL_MM = math.hypot(36, 24)


def same_shape(one_px: Size, other_px: Size) -> bool:
    return abs(one_px[0] * other_px[1] / (one_px[1] * other_px[0]) - 1) < _SHAPE_TOLERANCE


def with_focal(size_px: Size, focal_px: float) -> Camera:
    width_px, height_px = size_px
    return Camera(width_px, height_px, focal_px, focal_px, (width_px - 1) / 2, (height_px - 1) / 2)


def from_equivalent(size_px: Size, equivalent_mm: float) -> Camera:
    """By its 35 mm equivalent, which is the whole sensor's: 16:9 is a strip of a 4:3 one."""
    long_px, short_px = max(size_px), min(size_px)
    if long_px > 1.55 * short_px:
        short_px = round(0.75 * long_px)
    return with_focal(size_px, equivalent_mm / _FILM_DIAGONAL_MM * math.hypot(long_px, short_px))


def resized(camera: Camera, size_px: Size) -> Camera:
    across, down = size_px[0] / camera.width_px, size_px[1] / camera.height_px
    return replace(
        camera,
        width_px=size_px[0],
        height_px=size_px[1],
        fx_px=camera.fx_px * across,
        fy_px=camera.fy_px * down,
        cx_px=(camera.cx_px + 0.5) * across - 0.5,
        cy_px=(camera.cy_px + 0.5) * down - 0.5,
    )


def reduced(camera: Camera) -> Camera:
    """Halved until it is small, because JPEG decodes to those sizes directly."""
    size_px = camera.width_px, camera.height_px
    factor = 2 ** max(math.ceil(math.log2(max(size_px) / _LONGEST_USEFUL_PX)), 0)
    return resized(camera, (max(size_px[0] // factor, 1), max(size_px[1] // factor, 1)))
