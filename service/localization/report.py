"""Turns a filter's state, which is in the map's grid, into what the user reads."""

import math

import numpy as np

from ...engines.arrays import Floats
from ...maps.pack import MapPack
from .dynamics import COMPASS_BIAS, LOG_HEIGHT_SCALE, MOUNT, VELOCITY
from .filter import Filter
from .pose import HEADING, SLOPE, TILT, clockwise, end_from_camera
from .records import Attitude, Calibration, Place, Velocity


def largest_sigma(covariance: Floats) -> float:
    """Along the worst axis of a (2, 2) covariance, so that one figure never understates."""
    (xx, xy), (_, yy) = covariance
    return math.sqrt((xx + yy) / 2 + math.hypot((xx - yy) / 2, xy))


def to_true_north(covariance: Floats, track: Filter) -> Floats:
    turn = clockwise(track.north_rad)
    return np.asarray(turn @ covariance @ turn.T)


def place_of(position_m: Floats, covariance: Floats, pack: MapPack) -> Place:
    lat_deg, lon_deg = pack.frame.to_geodetic(*position_m)
    return Place(float(lat_deg), float(lon_deg), largest_sigma(covariance))


def velocity_of(track: Filter) -> Velocity | None:
    if not (track.moved and track.oriented):
        return None
    east_m_s, north_m_s = clockwise(track.north_rad) @ track.mean[VELOCITY]
    sigma_m_s = largest_sigma(track.covariance[VELOCITY, VELOCITY])
    return Velocity(float(north_m_s), float(east_m_s), sigma_m_s)


def heading_of(track: Filter) -> float | None:
    return math.degrees(track.mean[HEADING] + track.north_rad) % 360 if track.oriented else None


def lean_of(track: Filter, attitude: Attitude) -> float:
    fitted, reported = track.pose, track.pose
    reported[TILT] = 0.0
    normal = np.append(fitted[SLOPE], 1.0) @ end_from_camera(fitted, attitude)
    along = normal @ end_from_camera(reported, attitude)[2] / math.hypot(*normal)
    return math.degrees(math.acos(min(along, 1.0)))


def calibration_of(track: Filter) -> Calibration:
    roll_deg, pitch_deg = np.degrees(track.mean[MOUNT]).tolist()
    compass_deg = math.degrees(track.mean[COMPASS_BIAS]) if track.has_compass else 0.0
    return Calibration(compass_deg, math.exp(track.mean[LOG_HEIGHT_SCALE]), roll_deg, pitch_deg)
