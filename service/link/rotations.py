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


def euler_rad(rotation: Floats) -> tuple[float, float, float]:
    """Roll, pitch and yaw: the inverse of `ned_from_camera`."""
    return (
        math.atan2(rotation[2, 1], rotation[2, 2]),
        math.atan2(-rotation[2, 0], math.hypot(rotation[2, 1], rotation[2, 2])),
        math.atan2(rotation[1, 0], rotation[0, 0]),
    )
