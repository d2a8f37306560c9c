"""How a multirotor flies a list of waypoints, and where its camera points meanwhile."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ...engines.arrays import Floats
from ...engines.errors import InputError
from ..localization.camera import angles_deg, ned_from_camera
from . import defaults
from .folder import LatLon
from .ground import Ground
from .raycast import Relief, ground_height_m
from .render import Pose

Waypoint = tuple[float, float]  # east and north, in grid metres

MAX_DURATION_S = 4 * 3600.0
PARKED_HEIGHT_M = 0.3  # of the camera, on the landing gear
_STEP_S = 0.05
_GRAVITY_M_S2 = 9.81
_DRAG_PER_S = 0.14  # rotor drag: about 10 degrees of tilt at 12 m/s
_TILT_RESPONSE_S = 1.0
_YAW_RATE_DEG_S = 60.0
_HOVER_M_S = 0.2  # slower than this there is no course to turn toward


@dataclass(frozen=True)
class Plan:
    waypoints: Sequence[Waypoint]
    height_m: float = defaults.HEIGHT_M  # above the first waypoint's ground, and level from there
    speed_m_s: float = defaults.SPEED_M_S
    acceleration_m_s2: float = defaults.ACCELERATION_M_S2  # never exceeded, so corners are cut
    climb_m_s: float = 3.0
    take_off: bool = False  # otherwise the flight starts at height and at speed
    land: bool = False
    gimbal: bool = True  # otherwise the camera tilts with the airframe
    camera_pitch_deg: float = 0.0  # from straight down toward the nose
    heading_deg: float | None = None  # true; None turns the nose along the track


@dataclass(frozen=True)
class Truth:
    time_s: float
    pose: Pose
    reference: LatLon | None  # None over ground with no georeference
    above_ground_m: float
    north_m_s: float  # true, not grid
    east_m_s: float
    up_m_s: float


class Trajectory:
    """A plan, flown. It can be asked for any moment, so a live simulation can follow a clock."""

    def __init__(self, plan: Plan, ground: Ground, terrain: Relief | None = None) -> None:
        self._plan, self._ground, self._terrain = plan, ground, terrain
        self.takeoff_altitude_m = ground_height_m(terrain, *plan.waypoints[0])
        positions_m = _rounded(plan, *self._corners())
        self._times_s = np.arange(len(positions_m)) * _STEP_S
        self.duration_s = float(self._times_s[-1])
        if terrain is not None:
            self._require_clearance(positions_m, terrain)
        velocities = np.gradient(positions_m, _STEP_S, axis=0)
        thrusts = np.gradient(velocities, _STEP_S, axis=0) + _DRAG_PER_S * velocities
        thrusts[:, 2] += _GRAVITY_M_S2
        self._states = np.column_stack([positions_m, velocities, thrusts, _courses_deg(velocities)])

    def at(self, time_s: float) -> Truth:
        """Before the start and after the end, the aircraft is where it starts and ends."""
        place = min(max(time_s, 0.0), self.duration_s) / _STEP_S
        step = min(int(place), len(self._states) - 2)
        before, after = self._states[step : step + 2]
        state = before + (place - step) * (after - before)
        east_m, north_m, altitude_m = state[:3].tolist()

        convergence_deg = self._ground.convergence_deg(east_m, north_m)
        heading_deg = self._plan.heading_deg
        if heading_deg is None:
            heading_deg = float(state[9]) + convergence_deg
        true_from_grid = ned_from_camera(0.0, 0.0, math.radians(convergence_deg))
        velocity_neu, thrust_neu = (true_from_grid @ state[[i + 1, i, i + 2]] for i in (3, 6))

        reference = None
        if self._ground.frame is not None:
            lat_deg, lon_deg = self._ground.frame.to_geodetic(east_m, north_m)
            reference = float(lat_deg), float(lon_deg)
        return Truth(
            time_s,
            Pose(east_m, north_m, altitude_m, *self._camera_angles_deg(heading_deg, thrust_neu)),
            reference,
            altitude_m - ground_height_m(self._terrain, east_m, north_m),
            *velocity_neu.tolist(),
        )

    def _corners(self) -> tuple[Floats, Floats]:
        """(N,) times and (N, 3) east, north and altitude, flown with instant turns."""
        plan = self._plan
        corners = [(*point, self.takeoff_altitude_m + plan.height_m) for point in plan.waypoints]
        if plan.take_off:
            corners.insert(0, (*plan.waypoints[0], self.takeoff_altitude_m + PARKED_HEIGHT_M))
        if plan.land:
            landing_m = ground_height_m(self._terrain, *plan.waypoints[-1])
            corners.append((*plan.waypoints[-1], landing_m + PARKED_HEIGHT_M))
        legs_m = np.diff(corners, axis=0)
        legs_s = np.hypot(*legs_m.T[:2]) / plan.speed_m_s + np.abs(legs_m[:, 2]) / plan.climb_m_s
        if not 2 * _STEP_S <= legs_s.sum() <= MAX_DURATION_S:
            raise InputError(
                f"The flight would last {legs_s.sum():.0f} s. Give waypoints that are apart, and "
                f"that take at most {MAX_DURATION_S / 3600:g} hours at this speed."
            )
        moves = np.append(True, legs_s > 0)
        return np.append(0.0, np.cumsum(legs_s))[moves], np.array(corners, float)[moves]

    def _require_clearance(self, positions_m: Floats, terrain: Relief) -> None:
        clearances_m = positions_m[:, 2] - terrain.heights_m(positions_m[:, 0], positions_m[:, 1])
        if clearances_m.min() < PARKED_HEIGHT_M / 2:
            raise InputError(
                f"The flight meets the ground, which rises {-clearances_m.min():.0f} m above it. "
                "Fly higher, or start on higher ground."
            )

    def _camera_angles_deg(self, heading_deg: float, thrust_neu: Floats) -> tuple[float, ...]:
        if self._plan.gimbal:
            return 0.0, self._plan.camera_pitch_deg, heading_deg % 360.0
        heading_rad = math.radians(heading_deg)
        forward, right, up = thrust_neu @ ned_from_camera(0.0, 0.0, heading_rad)
        roll_rad, pitch_rad = math.atan2(right, math.hypot(forward, up)), math.atan2(-forward, up)
        body_from_camera = ned_from_camera(0.0, math.radians(self._plan.camera_pitch_deg), 0.0)
        return angles_deg(ned_from_camera(roll_rad, pitch_rad, heading_rad) @ body_from_camera)


def _rounded(plan: Plan, times_s: Floats, corners_m: Floats) -> Floats:
    """(N, 3) positions, one a step: the path through the corners under a moving average.

    The velocity can change by at most twice the speed, and an average over a time T spreads that
    change over T. So T alone bounds the acceleration, whatever the path.
    """
    turn_s = 2 * max(plan.speed_m_s, plan.climb_m_s) / plan.acceleration_m_s2
    reach_s = (turn_s + _TILT_RESPONSE_S) / 2 + 2 * _STEP_S
    # An end on the ground is at rest; an end in the air carries straight on.
    first_m_s, last_m_s = (np.diff(corners_m, axis=0) / np.diff(times_s)[:, None])[[0, -1]]
    before_m = corners_m[0] - (0.0 if plan.take_off else 3 * reach_s) * first_m_s
    after_m = corners_m[-1] + (0.0 if plan.land else 3 * reach_s) * last_m_s
    end_s = times_s[-1]
    knots_s = np.concatenate([[-3 * reach_s], times_s, [end_s + 3 * reach_s]])
    knots_m = np.vstack([before_m, corners_m, after_m])

    margin = math.ceil(2 * reach_s / _STEP_S)
    steps_s = np.arange(-margin, end_s / _STEP_S + margin) * _STEP_S
    sharp_m = np.column_stack([np.interp(steps_s, knots_s, axis_m) for axis_m in knots_m.T])
    smooth_m = _averaged(_averaged(sharp_m, turn_s), _TILT_RESPONSE_S)
    first_s = -reach_s if plan.take_off else 0.0
    last_s = end_s + (reach_s if plan.land else 0.0)
    return np.asarray(smooth_m[(steps_s >= first_s) & (steps_s <= last_s + 1e-9)])


def _averaged(values: Floats, window_s: float) -> Floats:
    steps = 2 * math.ceil(window_s / _STEP_S / 2) + 1
    return cv2.blur(values, (1, steps), borderType=cv2.BORDER_REPLICATE)


def _courses_deg(velocities: Floats) -> Floats:
    """(N, 1) grid bearings of a nose that follows the track as fast as it can turn."""
    moving = np.hypot(velocities[:, 0], velocities[:, 1]) > _HOVER_M_S
    tracks_deg = np.degrees(np.arctan2(velocities[:, 0], velocities[:, 1]))
    course_deg = float(tracks_deg[moving][0]) if moving.any() else 0.0
    most_deg = _YAW_RATE_DEG_S * _STEP_S
    courses_deg = []
    for track_deg, moves in zip(tracks_deg.tolist(), moving.tolist(), strict=True):
        if moves:
            course_deg += min(max(math.remainder(track_deg - course_deg, 360), -most_deg), most_deg)
        courses_deg.append(course_deg)
    return _averaged(np.array(courses_deg)[:, None], _TILT_RESPONSE_S)
