"""Tells a camera that has frozen from an aircraft that has stopped."""

import math

import numpy as np

from ...engines.arrays import Image
from .odometry import Motion

_SAME_SHARE = 0.9  # of the pixels; a clock drawn on a frozen picture changes the rest
_SAMPLES_ACROSS = 160
_STILL_RAD = 0.0006
_HARDEST_BRAKING_M_S2 = 8.0
_SPEED_NOISE_M_S = 3.0


def repeats(before: Image, grey: Image) -> bool:
    """A live sensor's noise never repeats, except where it is black or saturated."""
    step = max(grey.shape[1] // _SAMPLES_ACROSS, 1)
    first, second = before[::step, ::step], grey[::step, ::step]
    lit = (second > 0) & (second < 255)
    return bool(np.count_nonzero((first == second) & lit) > _SAME_SHARE * np.count_nonzero(lit))


class FreezeWatch:
    """For a frozen picture with fresh noise on it, as an analogue grabber gives."""

    def __init__(self) -> None:
        self._frozen = False

    def is_frozen(
        self, motion: Motion | None, speed_m_s: float, height_m: float, dt_s: float
    ) -> bool:
        """From when the picture stops faster than an aircraft can, until it moves again."""
        if motion is None:
            self._frozen = False
            return False
        before, after = (ray / np.linalg.norm(ray) for ray in (motion.ray_before, motion.ray_after))
        moved_rad = math.dist(before, after)
        if self._frozen:
            self._frozen = moved_rad < 2 * _STILL_RAD
        elif speed_m_s > _SPEED_NOISE_M_S + _HARDEST_BRAKING_M_S2 * dt_s:
            self._frozen = moved_rad < min(_STILL_RAD, 0.1 * speed_m_s * dt_s / height_m)
        return self._frozen
