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
    return ned_from_camera(roll_rad, pitch_rad, pose[HEADING])[[1, 0, 2]]


def rays_to(pose: Floats, attitude: Attitude, points_m: Floats, relief_m: Floats | float) -> Floats:
    """(..., 3) rays in camera axes, not of unit length, toward (..., 2) ground points."""
    offsets_m = points_m - pose[POSITION]
    depth_m = math.exp(pose[LOG_HEIGHT]) - relief_m - offsets_m @ pose[SLOPE]
    toward = np.concatenate([offsets_m, depth_m[..., None]], axis=-1)
    return np.asarray(toward @ end_from_camera(pose, attitude))


def ground_points(
    pose: Floats, attitude: Attitude, rays: Floats, relief_m: Floats | float = 0.0
) -> tuple[Floats, Floats]:
    """Where (N, 3) rays land, as (N, 2) points, and their (N, 2, 8) derivative by the pose."""
    rotation = end_from_camera(pose, attitude)
    toward = rays @ rotation.T
    normal = np.array([pose[SLOPE_EAST], pose[SLOPE_NORTH], 1.0])
    descent = np.maximum(toward @ normal, _LEAST_DESCENT * np.linalg.norm(rays, axis=1))
    height_m = math.exp(pose[LOG_HEIGHT])
    reach = ((height_m - relief_m) / descent)[:, None]
    lean = toward[:, :2] / descent[:, None]
    offsets_m = reach * toward[:, :2]

    jacobian = np.zeros((len(rays), 2, POSE_SIZE))
    jacobian[:, 0, EAST] = jacobian[:, 1, NORTH] = 1.0
    jacobian[:, :, LOG_HEIGHT] = lean * height_m
    jacobian[:, :, SLOPE] = -lean[:, :, None] * offsets_m[:, None, :]
    heading_rad = pose[HEADING]
    axes = {
        HEADING: (0.0, 0.0, 1.0),
        PITCH_ERROR: (math.cos(heading_rad), -math.sin(heading_rad), 0.0),
        ROLL_ERROR: tuple(rotation[:, 0]),
    }
    for index, (x, y, z) in axes.items():
        # East, north, down is left-handed, so this is the cross product turned round.
        swing = toward @ np.array([[0.0, -z, y], [z, 0.0, -x], [-y, x, 0.0]])
        jacobian[:, :, index] = reach * (swing[:, :2] - lean * (swing @ normal)[:, None])
    return pose[POSITION] + offsets_m, jacobian
