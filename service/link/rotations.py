"""Quaternions (w, x, y, z), Euler angles and rotation matrices."""

import math
from collections.abc import Sequence

import numpy as np

from ...engines.arrays import Floats


def matrix_of(quaternion: Floats | Sequence[float]) -> Floats:
    """The (3, 3) rotation of a quaternion of any length but zero."""
    w, x, y, z = np.asarray(quaternion, float) / np.linalg.norm(quaternion)
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    return np.asarray(np.eye(3) + 2 * w * cross + 2 * cross @ cross)


def quaternion_of(roll_rad: float, pitch_rad: float, yaw_rad: float) -> tuple[float, ...]:
    halves = roll_rad / 2, pitch_rad / 2, yaw_rad / 2
    (sr, sp, sy), (cr, cp, cy) = map(math.sin, halves), map(math.cos, halves)
    return (
        cr * cp * cy + sr * sp * sy,
        sr * cp * cy - cr * sp * sy,
        cr * sp * cy + sr * cp * sy,
        cr * cp * sy - sr * sp * cy,
    )
