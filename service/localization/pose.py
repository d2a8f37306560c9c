"""Where a camera's rays meet the ground.

A pose is eight numbers, indexed by the names below. Positions are map-grid metres, east then
north. The ground is a plane, `height` below the camera and tilted by `slope`, plus any relief
that an elevation model adds.
"""

import math

import numpy as np

from ...engines.arrays import Floats
from .camera import ned_from_camera
from .records import Attitude

EAST, NORTH = 0, 1
HEADING = 2  # radians clockwise from grid north
LOG_HEIGHT = 3
ROLL_ERROR, PITCH_ERROR = 4, 5  # radians to add to the reported angles
SLOPE_EAST, SLOPE_NORTH = 6, 7  # rise of the ground a metre
POSE_SIZE = 8
POSITION = slice(EAST, NORTH + 1)
TILT = slice(ROLL_ERROR, PITCH_ERROR + 1)
SLOPE = slice(SLOPE_EAST, SLOPE_NORTH + 1)

_END_FROM_NED = np.array([[0.0, 1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 0.0, 1.0]])
_LEAST_DESCENT = 0.05  # keeps a ray near the horizon from meeting the ground at infinity


def wrap_rad(angle_rad: float) -> float:
    return (angle_rad + math.pi) % math.tau - math.pi


def clockwise(angle_rad: float) -> Floats:
    """The (2, 2) matrix that turns an east, north vector clockwise, as a heading does."""
    cos, sin = math.cos(angle_rad), math.sin(angle_rad)
    return np.array([[cos, sin], [-sin, cos]])


def end_from_camera(pose: Floats, attitude: Attitude) -> Floats:
    """The (3, 3) matrix that takes camera axes to east, north, down."""
    roll_rad = math.radians(attitude.roll_deg) + pose[ROLL_ERROR]
    pitch_rad = math.radians(attitude.pitch_deg) + pose[PITCH_ERROR]
    rotation: Floats = _END_FROM_NED @ ned_from_camera(roll_rad, pitch_rad, pose[HEADING])
    return rotation


def rays_to(pose: Floats, attitude: Attitude, points_m: Floats, relief_m: Floats | float) -> Floats:
    """(..., 3) rays in camera axes, not of unit length, toward (..., 2) ground points."""
    east_m, north_m, _, log_height, _, _, rise_east, rise_north = pose.tolist()
    # In planes, since NumPy is slow over rows of two or three.
    toward = np.empty((3, *points_m.shape[:-1]))
    toward[0], toward[1] = points_m[..., 0] - east_m, points_m[..., 1] - north_m
    toward[2] = math.exp(log_height) - relief_m - rise_east * toward[0] - rise_north * toward[1]
    rays = end_from_camera(pose, attitude).T @ toward.reshape(3, -1)
    return np.asarray(rays.T.reshape(*toward.shape[1:], 3))


def ground_points(
    pose: Floats, attitude: Attitude, rays: Floats, relief_m: Floats | float = 0.0
) -> Floats:
    """Where (N, 3) rays land, as (N, 2) points."""
    toward = _to_plane(pose) @ end_from_camera(pose, attitude) @ rays.T
    reach = (math.exp(pose[LOG_HEIGHT]) - relief_m) / _descent(toward[2], rays)
    return np.asarray(pose[POSITION] + (toward[:2] * reach).T)


def linearise(
    pose: Floats, attitude: Attitude, rays: Floats, relief_m: Floats | float = 0.0
) -> tuple[Floats, Floats]:
    """As `ground_points`, with the points' (N, 2, 8) derivative by the pose."""
    rotation = end_from_camera(pose, attitude)
    (x, y, z), cos, sin = rotation[:, 0].tolist(), math.cos(pose[HEADING]), math.sin(pose[HEADING])
    # The ray itself, then how it swings with the heading, the roll and the pitch. East, north,
    # down is left-handed, so each swing is the cross product with its axis turned round.
    swings = np.array(
        [
            [[1, 0, 0], [0, 1, 0], [0, 0, 1]],
            [[0, 1, 0], [-1, 0, 0], [0, 0, 0]],
            [[0, z, -y], [-z, 0, x], [y, -x, 0]],
            [[0, 0, sin], [0, 0, cos], [-sin, -cos, 0]],
        ]
    )
    swung = ((_to_plane(pose) @ swings @ rotation).reshape(-1, 3) @ rays.T).reshape(4, 3, -1)
    descent, height_m = _descent(swung[0, 2], rays), math.exp(pose[LOG_HEIGHT])
    reach = (height_m - relief_m) / descent
    lean, offsets_m = swung[0, :2] / descent, swung[0, :2] * reach
    by_angle = reach * (swung[1:, :2] - lean * swung[1:, 2:])

    jacobian = np.zeros((POSE_SIZE, 2, len(rays)))
    jacobian[EAST, 0] = jacobian[NORTH, 1] = 1.0
    jacobian[HEADING], jacobian[TILT] = by_angle[0], by_angle[1:]
    jacobian[LOG_HEIGHT] = lean * height_m
    jacobian[SLOPE] = -lean * offsets_m[:, None]
    return pose[POSITION] + offsets_m.T, np.ascontiguousarray(jacobian.T)


def _to_plane(pose: Floats) -> Floats:
    """Takes east, north, down to east, north, and how fast the sloping ground is neared."""
    return np.array([[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [*pose[SLOPE].tolist(), 1.0]])


def _descent(nearing: Floats, rays: Floats) -> Floats:
    return np.asarray(
        np.maximum(nearing, _LEAST_DESCENT * np.sqrt((rays * rays) @ (1.0, 1.0, 1.0)))
    )
