"""A Kalman filter over the pose, the velocity and the sensors' errors."""

import copy
import math
from dataclasses import dataclass

import numpy as np

from ...engines.arrays import Floats
from .odometry import Motion
from .pose import (
    HEADING,
    LOG_HEIGHT,
    POSE_SIZE,
    POSITION,
    SLOPE,
    TILT,
    clockwise,
    ground_points,
    wrap_rad,
)
from .records import Attitude, Datum, Height
from .registration import Registration
from .settings import LocalizerSettings

# The state is the pose, then these.
VELOCITY = slice(8, 10)
COMPASS_BIAS = 10  # heading = compass + this
LOG_HEIGHT_SCALE = 11  # height = (sensor - ground) * exp(this)
GROUND_OFFSET = 12  # metres by which the ground lies above where the height sensor has it
MOUNT = slice(13, 15)
_SIZE = 15

_ACCELERATION = 2.5  # m/s a root second: covers a copter that brakes hard while blind
_FIRST_SPEED_SIGMA_M_S = 20.0
_TILT_MEMORY_S = 5.0
_SLOPE_MEMORY_M = 150.0
_SLOPE_SIGMA = {False: 0.08, True: 0.01}  # without and with an elevation model
_TERRAIN_M2_PER_M = {False: 0.3, True: 0.05}  # how fast the ground's height becomes unknown
_OFFSET_M2_PER_M = {Datum.GROUND: 0.05, Datum.RANGEFINDER: 0.0}
_LOWEST_M = 0.3
_MOTION_GATE = 30.0  # chi-squared; no aircraft changes its velocity faster
_BAROMETRIC = (Datum.TAKEOFF, Datum.SEA_LEVEL)


@dataclass(frozen=True)
class Step:
    """All that one frame tells a filter, short of the map."""

    dt_s: float
    attitude: Attitude | None
    height: Height | None
    motion: Motion | None


class Filter:
    """It runs before it has a position too, so that the first fix inherits a velocity."""

    def __init__(self, settings: LocalizerSettings, ground_m: float | None) -> None:
        """`ground_m` is the likely height of the ground above sea level, if terrain is known."""
        self._has_terrain = ground_m is not None
        self.slope_sigma = _SLOPE_SIGMA[self._has_terrain]
        self._wander_rad = math.radians(settings.attitude_sigma_deg)
        self.ground_m = ground_m or 0.0  # the level that the pose's height is measured from
        self.north_rad = 0.0  # true bearing of the grid's north
        self.oriented = False  # whether the heading is tied to north
        self.has_compass = False
        self.moved = False  # whether odometry measured the last step
        self.datum: Datum | None = None  # None until there has been a height
        self._last = Step(0.0, None, None, None)
        self._news = 1.0  # the share of a fix's errors that the last fix did not have

        self.mean = np.zeros(_SIZE)
        sigmas = np.zeros(_SIZE)
        sigmas[POSITION], sigmas[VELOCITY] = 1.0, _FIRST_SPEED_SIGMA_M_S
        sigmas[HEADING], sigmas[LOG_HEIGHT] = math.radians(1), 0.1
        sigmas[TILT], sigmas[SLOPE] = self._wander_rad, self.slope_sigma
        sigmas[COMPASS_BIAS], sigmas[LOG_HEIGHT_SCALE] = math.radians(8), 0.12
        self.covariance = np.diag(sigmas**2)
        for axis in range(2):
            both = {TILT.start + axis: 1.0, MOUNT.start + axis: 1.0}
            self._widen(both, math.radians(settings.mount_sigma_deg) ** 2)

    @property
    def pose(self) -> Floats:
        return self.mean[:POSE_SIZE].copy()

    @property
    def height_m(self) -> float:
        return math.exp(self.mean[LOG_HEIGHT])

    def sigma(self, index: int) -> float:
        return math.sqrt(self.covariance[index, index])

    def copy(self) -> "Filter":
        twin = copy.copy(self)
        twin.mean, twin.covariance = self.mean.copy(), self.covariance.copy()
        return twin

    def advance(self, step: Step) -> None:
        before_m = self.mean[POSITION].copy()
        self.moved = step.motion is not None and self._follow(step, step.motion)
        if not self.moved:
            self.mean, self.covariance, _ = self._predict(step, *self._guess_change(step))
        self._cross_ground(math.dist(before_m, self.mean[POSITION]), step.dt_s)
        if step.attitude is not None and step.attitude.yaw_deg is not None:
            self._read_compass(math.radians(step.attitude.yaw_deg), step.dt_s)
        if step.height is not None:
            self._read_height(step.height, step.dt_s)
        self.mean[LOG_HEIGHT] = np.clip(self.mean[LOG_HEIGHT], math.log(_LOWEST_M), math.log(2e4))
        # Rounding leaves it a little lopsided, and the odometry update doubles that each frame.
        self.covariance = (self.covariance + self.covariance.T) / 2
        self._last = step

    def absorb(self, registration: Registration) -> None:
        """Take in a fix. Ground that the last fix saw too has the same errors, and counts once."""
        share, self._news = min(self._news, 1.0), 0.0
        difference = registration.pose - self.mean[:POSE_SIZE]
        difference[HEADING] = wrap_rad(difference[HEADING])
        information = share * registration.information
        pull = share * registration.pull + information @ difference
        across = self.covariance[:, :POSE_SIZE]
        gain = across @ np.linalg.inv(np.eye(POSE_SIZE) + information @ across[:POSE_SIZE])
        self.mean = self.mean + gain @ pull
        shrunk = self.covariance - gain @ information @ across.T
        self.covariance = (shrunk + shrunk.T) / 2

    def put_at(self, position_m: Floats, sigma_m: float) -> None:
        """Replace the position with one that owes nothing to it."""
        self.mean[POSITION] = position_m
        self.covariance[POSITION, :] = self.covariance[:, POSITION] = 0.0
        self.covariance[POSITION, POSITION] = sigma_m**2 * np.eye(2)
        self._news = 1.0

    def relocated(self, registration: Registration, ground_m: float) -> "Filter":
        """A copy moved to a place found from scratch, where heading and height may be news too."""
        twin, pose = self.copy(), registration.pose
        twin.put_at(pose[POSITION], 10 * registration.span_m)
        turn_rad = wrap_rad(pose[HEADING] - twin.mean[HEADING])
        climb = pose[LOG_HEIGHT] - twin.mean[LOG_HEIGHT]
        twin.mean[HEADING] += turn_rad
        twin.mean[COMPASS_BIAS] = wrap_rad(twin.mean[COMPASS_BIAS] + turn_rad)
        twin._widen({HEADING: 1.0, COMPASS_BIAS: 1.0}, math.radians(5) ** 2)
        twin._widen({LOG_HEIGHT: 1.0, GROUND_OFFSET: -twin.height_m}, (climb / 2) ** 2)
        warp = clockwise(turn_rad) * math.exp(climb)
        velocity_m2_s2 = warp @ twin.covariance[VELOCITY, VELOCITY] @ warp.T
        twin.covariance[VELOCITY, :] = twin.covariance[:, VELOCITY] = 0.0
        twin.covariance[VELOCITY, VELOCITY] = velocity_m2_s2
        twin.mean[VELOCITY] = warp @ twin.mean[VELOCITY]
        twin.oriented = True
        twin.absorb(registration)
        if twin._has_terrain and twin.datum in _BAROMETRIC:
            twin.mean[GROUND_OFFSET] -= ground_m - twin.ground_m
        twin.ground_m = ground_m
        return twin

    def rebase(self, ground_m: float) -> None:
        """Measure the height from another level; the aircraft stays where it is."""
        before_m = self.height_m
        after_m = max(before_m - (ground_m - self.ground_m), _LOWEST_M)
        self.mean[LOG_HEIGHT] = math.log(after_m)
        stretch = min(before_m / after_m, 2.0)
        self.covariance[LOG_HEIGHT, :] *= stretch
        self.covariance[:, LOG_HEIGHT] *= stretch
        self.ground_m = ground_m

    def doubt(self, shift_m: Floats) -> None:
        """Allow that the position may be out by `shift_m`."""
        self.covariance[POSITION, POSITION] += np.outer(shift_m, shift_m)

    def _follow(self, step: Step, motion: Motion) -> bool:
        """Predict, then insist that one point of the ground lies where both frames saw it."""
        if self.datum is None or step.attitude is None or self._last.attitude is None:
            return False
        spent = (
            motion.distance + abs(motion.log_climb) + 0.3 * abs(motion.turn_rad) + 1e-3 * step.dt_s
        )
        turn = motion.turn_rad, math.radians(0.7) ** 2 * spent
        mean, covariance, transition = self._predict(
            step, turn, (motion.log_climb, 0.015**2 * spent)
        )
        seen_m, before = ground_points(self.pose, self._last.attitude, motion.ray_before[None])
        again_m, after = ground_points(mean[:POSE_SIZE], step.attitude, motion.ray_after[None])
        then = self.covariance[:, :POSE_SIZE] @ before[0].T
        carried = transition @ then
        across = covariance[:, :POSE_SIZE] @ after[0].T - carried
        noise_m2 = self.height_m**2 * (0.006**2 * spent + 0.0003**2)
        spread = (
            after[0] @ across[:POSE_SIZE]
            - (after[0] @ carried[:POSE_SIZE]).T
            + before[0] @ then[:POSE_SIZE]
            + noise_m2 * np.eye(2)
        )
        error_m, weight = (seen_m - again_m)[0], np.linalg.inv(spread)
        if error_m @ weight @ error_m > _MOTION_GATE:
            return False
        self.mean = mean + across @ weight @ error_m
        self.covariance = covariance - across @ weight @ across.T
        return True

    def _guess_change(self, step: Step) -> tuple[tuple[float, float], tuple[float, float]]:
        """The turn and the climb, each with its variance, when the pictures do not give them."""
        dt_s, last = step.dt_s, self._last
        turn = 0.0, min(math.radians(30) ** 2 * dt_s, 1.0)
        yaw_before, yaw = (s.attitude.yaw_deg if s.attitude else None for s in (last, step))
        if yaw_before is not None and yaw is not None:
            turn_rad = wrap_rad(math.radians(yaw - yaw_before))
            turn = turn_rad, (0.15 * turn_rad) ** 2 + math.radians(2) ** 2 * dt_s
        climb = 0.0
        if last.height and step.height and last.height.datum == step.height.datum:
            risen_m = (step.height.metres - last.height.metres) * math.exp(
                self.mean[LOG_HEIGHT_SCALE]
            )
            climb = math.log(max(self.height_m + risen_m, _LOWEST_M) / self.height_m)
        return turn, (climb, min((3.0 / self.height_m) ** 2 * dt_s + (0.2 * climb) ** 2, 0.25))

    def _predict(
        self, step: Step, turn: tuple[float, float], climb: tuple[float, float]
    ) -> tuple[Floats, Floats, Floats]:
        dt_s, eye = step.dt_s, np.eye(2)
        transition, noise = np.eye(_SIZE), np.zeros((_SIZE, _SIZE))
        transition[POSITION, VELOCITY] = dt_s * eye
        shake = _ACCELERATION**2 * dt_s * eye
        noise[POSITION, POSITION], noise[VELOCITY, VELOCITY] = shake * dt_s**2 / 3, shake
        noise[POSITION, VELOCITY] = noise[VELOCITY, POSITION] = shake * dt_s / 2

        kept = math.exp(-dt_s / _TILT_MEMORY_S)
        transition[TILT, TILT], transition[TILT, MOUNT] = kept * eye, (1 - kept) * eye
        noise[TILT, TILT] = (self._wander_rad**2 * (1 - kept**2) + self._swing_rad2(step)) * eye
        noise[MOUNT, MOUNT] = math.radians(0.005) ** 2 * dt_s * eye
        noise[HEADING, HEADING], noise[LOG_HEIGHT, LOG_HEIGHT] = turn[1], climb[1]
        # A compass's error depends on the heading.
        wander_rad2 = math.radians(0.15) ** 2 * dt_s + math.radians(3) ** 2 * abs(turn[0])
        noise[COMPASS_BIAS, COMPASS_BIAS] = wander_rad2
        noise[GROUND_OFFSET, GROUND_OFFSET] = 0.05**2 * dt_s

        mean = transition @ self.mean
        mean[HEADING] = wrap_rad(mean[HEADING] + turn[0])
        mean[LOG_HEIGHT] += climb[0]
        return mean, transition @ self.covariance @ transition.T + noise, transition

    def _swing_rad2(self, step: Step) -> float:
        """An attitude read a little late is most wrong while it changes."""
        before, after = self._last.attitude, step.attitude
        if before is None or after is None:
            return 0.0
        swing_deg = math.hypot(after.roll_deg - before.roll_deg, after.pitch_deg - before.pitch_deg)
        return math.radians(0.5) ** 2 * math.radians(swing_deg)

    def _cross_ground(self, distance_m: float, dt_s: float) -> None:
        """New ground has its own height and slope, and its own errors against the map."""
        height_m = self.height_m
        self._news += 2 * distance_m / height_m + dt_s / 2
        kept = math.exp(-distance_m / max(_SLOPE_MEMORY_M, height_m))
        self.mean[SLOPE] *= kept
        self.covariance[SLOPE, :] *= kept
        self.covariance[:, SLOPE] *= kept
        fresh = self.slope_sigma**2 * (1 - kept**2)
        self.covariance[SLOPE, SLOPE] += fresh * np.eye(2)
        rise_m2 = min(_TERRAIN_M2_PER_M[self._has_terrain] * distance_m, (0.3 * height_m) ** 2)
        if self.datum in _BAROMETRIC:
            self._widen({LOG_HEIGHT: -1 / height_m, GROUND_OFFSET: 1.0}, rise_m2)
        elif self.datum is not None:
            self._widen({LOG_HEIGHT: 1 / height_m}, rise_m2)
            self._widen({GROUND_OFFSET: 1.0}, _OFFSET_M2_PER_M[self.datum] * distance_m)

    def _read_compass(self, yaw_rad: float, dt_s: float) -> None:
        if not self.has_compass:
            self.has_compass, self.mean[COMPASS_BIAS] = True, 0.0
        heading_rad = yaw_rad - self.north_rad + self.mean[COMPASS_BIAS]
        if not self.oriented:
            self.oriented = True
            self.mean[HEADING], self.mean[VELOCITY] = heading_rad, 0.0
            self._widen({HEADING: 1.0}, 1.0)
            self.covariance[VELOCITY, VELOCITY] += _FIRST_SPEED_SIGMA_M_S**2 * np.eye(2)
        error_rad = wrap_rad(heading_rad - self.mean[HEADING])
        row = {HEADING: 1.0, COMPASS_BIAS: -1.0}
        self._measure(row, error_rad, math.radians(1.5), dt_s, blame=COMPASS_BIAS)

    def _read_height(self, height: Height, dt_s: float) -> None:
        below_m = height.metres - (self.ground_m if height.datum in _BAROMETRIC else 0.0)
        if self.datum is None:
            if height.datum is Datum.TAKEOFF:
                self.mean[GROUND_OFFSET] = -self.ground_m
            above_m = max(below_m - self.mean[GROUND_OFFSET], 1.0)
            self.mean[LOG_HEIGHT] = math.log(above_m)
            self._widen({LOG_HEIGHT: 1.0}, 1.0)
            share = 0.0 if height.datum is Datum.RANGEFINDER else 0.05
            self._widen({GROUND_OFFSET: 1.0}, (0.3 + share * above_m) ** 2)
        read_m = self.height_m * math.exp(-self.mean[LOG_HEIGHT_SCALE])
        if self.datum not in (None, height.datum):
            self._change_datum(height.datum, below_m - read_m)
        self.datum = height.datum
        # A beam meets roofs and crowns that the rest of the picture does not.
        sigma_m = 0.1 + 0.05 * read_m if height.datum is Datum.RANGEFINDER else 0.5 + 0.01 * read_m
        row = {LOG_HEIGHT: read_m, LOG_HEIGHT_SCALE: -read_m, GROUND_OFFSET: 1.0}
        error_m = below_m - read_m - self.mean[GROUND_OFFSET]
        blame = None if height.datum is Datum.RANGEFINDER else GROUND_OFFSET
        self._measure(row, error_m, sigma_m, dt_s, blame)

    def _change_datum(self, datum: Datum, offset_m: float) -> None:
        """A barometer's zero is unknown; that of the other sensors is the ground itself."""
        self.covariance[GROUND_OFFSET, :] = self.covariance[:, GROUND_OFFSET] = 0.0
        unknown = datum in _BAROMETRIC
        self.mean[GROUND_OFFSET] = offset_m if unknown else 0.0
        self._widen({GROUND_OFFSET: 1.0}, (self.height_m if unknown else 0.3) ** 2)

    def _measure(
        self, row: dict[int, float], error: float, sigma: float, dt_s: float, blame: int | None
    ) -> None:
        """One sensor reading. A wild one is put down to the state `blame`, or else to noise."""
        # Readings less than a second apart share their error.
        noise = sigma**2 / min(max(dt_s, 1e-3), 1.0) if dt_s else sigma**2
        sensitivity = _vector(row)
        excess = (error / 3) ** 2 - sensitivity @ self.covariance @ sensitivity - noise
        if excess > 0 and blame is not None:
            self._widen({blame: 1.0}, error**2)
        elif excess > 0:
            noise += excess
        across = self.covariance @ sensitivity
        gain = across / (sensitivity @ across + noise)
        self.mean = self.mean + gain * error
        self.covariance = self.covariance - np.outer(gain, across)

    def _widen(self, direction: dict[int, float], variance: float) -> None:
        vector = _vector(direction)
        self.covariance += variance * np.outer(vector, vector)


def _vector(entries: dict[int, float]) -> Floats:
    vector = np.zeros(_SIZE)
    vector[list(entries)] = list(entries.values())
    return vector
