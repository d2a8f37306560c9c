"""Reads the rendered frames back. The sweep goes to and fro, so it can be flown for ever."""

import math

import numpy as np

from ...engines.arrays import Image
from ..localization.camera import Camera
from .records import Scene

RATE_HZ = 30

_HFOV_DEG = 75.0


def camera_of(size_px: tuple[int, int]) -> Camera:
    return Camera.from_hfov(*size_px, _HFOV_DEG)


def sweep_index(scene: Scene, count: int) -> int:
    """Which of the sweep's frames the camera's `count`th is."""
    last = len(scene.sweep) - 1
    return last - abs(count % (2 * last) - last)


def read_frame(scene: Scene, index: int) -> Image:
    """Read, not mapped, or the frames would count as the daemon's own memory."""
    size = math.prod(scene.size_px)
    grey = np.fromfile(scene.frames, np.uint8, size, offset=index * size)
    return grey.reshape(scene.size_px[::-1])
