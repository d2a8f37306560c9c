"""A Kalman filter over the pose, the velocity and the sensors' errors."""

import copy
import math
from dataclasses import replace

import numpy as np

from ...engines.arrays import Floats
from .dynamics import (
    COMPASS_BIAS,
    GROUND_OFFSET,
    LOG_HEIGHT_SCALE,
    LOWEST_M,
    MOUNT,
    STATE_SIZE,
    VELOCITY,
    Step,
    move_blind,
    move_by_odometry,
)
from .gaussian import Gaussian
from .pose import (
    HEADING,
    LOG_HEIGHT,
    POSE_SIZE,
    POSITION,
    SLOPE,
    TILT,
    clockwise,
    linearise,
    wrap_rad,
)
from .records import Datum, Height
from .registration import Registration
from .settings import LocalizerSettings

HIGHEST_M = 20_000.0
SLOPE_SIGMA = 0.08  # of ground for which there is no elevation model

_FIRST_SPEED_SIGMA_M_S = 20.0
_INDEPENDENT_SHARE = 0.25  # of a view's patches: neighbours see the same roofs and shadows
_UNKNOWN_GROUND_SIGMA_M = 30.0
_CONTINUING_S = 2.5
_AIRBORNE_M = 3.0
_SLOPE_MEMORY_M = 150.0
_LEAST_SLOPE_SIGMA = 0.012
# A camera that tilts more than it reports sees the ground lean, just as a hillside does. The more
# that the lean passes a likely one, the more of it is taken for such an error.
_LIKELY_LEAN, _STEEP_LEAN = 0.12, 0.25
_LEAN_DOUBT = {False: 0.5, True: 1.5}  # without and with an elevation model to rule out a hill
_TERRAIN_M2_PER_M = {False: 0.3, True: 0.05}  # how fast the ground's height becomes unknown
_OFFSET_M2_PER_M = {Datum.GROUND: 0.05, Datum.RANGEFINDER: 0.0}
_ZERO_SIGMA_M = {Datum.RANGEFINDER: 0.3, Datum.SEA_LEVEL: 8.0}
_BAROMETRIC = (Datum.TAKEOFF, Datum.SEA_LEVEL)


class Filter(Gaussian):
    """It runs before it has a position too, so that the first fix inherits a velocity."""

    def __init__(self, settings: LocalizerSettings, has_terrain: bool) -> None:
        self._has_terrain = has_terrain
        self._wander_rad = math.radians(settings.attitude_sigma_deg)
        slope_sigma = _LEAST_SLOPE_SIGMA if has_terrain else SLOPE_SIGMA
        self.ground_m = 0.0  # the level that the pose's height is measured from
        self.north_rad = 0.0  # true bearing of the grid's north
        self.oriented = False  # whether the heading is tied to north
        self.has_compass = False
        self.anchored = False  # whether the map vouches for the height, against its sensor
        self.unbroken = False  # whether odometry has measured every step since the last fix
        self.moved = False  # whether odometry measured the last step
        self.datum: Datum | None = None  # None until there has been a height
        self._last = Step(0.0, None, None, None)
        self._roughness = slope_sigma  # the size of the slopes met lately
        self._lean = np.zeros(2)  # the slope that recent fixes saw, against the terrain model
        self._new_ground = 1.0  # the share of the view that the last fix did not see
        self._unfixed_s = 0.0
        self._ground_doubted = False

        sigmas = np.zeros(STATE_SIZE)
        sigmas[POSITION], sigmas[VELOCITY] = 1.0, _FIRST_SPEED_SIGMA_M_S
        sigmas[HEADING], sigmas[LOG_HEIGHT] = math.radians(1), 0.1
        sigmas[TILT], sigmas[SLOPE] = self._wander_rad, slope_sigma
        sigmas[COMPASS_BIAS], sigmas[LOG_HEIGHT_SCALE] = math.radians(8), 0.12
        super().__init__(sigmas)
        for axis in range(2):
            both = {TILT.start + axis: 1.0, MOUNT.start + axis: 1.0}
            self.widen(both, math.radians(settings.mount_sigma_deg) ** 2)

    @property
    def pose(self) -> Floats:
        return self.mean[:POSE_SIZE].copy()

    @property
    def height_m(self) -> float:
        return math.exp(self.mean[LOG_HEIGHT])

    @property
    def speed_m_s(self) -> float:
        return math.hypot(*self.mean[VELOCITY])

    @property
    def is_continuing(self) -> bool:
        return self.anchored and self.unbroken and self._unfixed_s <= _CONTINUING_S

    @property
    def ground_is_unknown(self) -> bool:
        """Whether the height above the ground may be several times what the sensor suggests."""
        doubted = self._ground_doubted or self.sigma(GROUND_OFFSET) > _UNKNOWN_GROUND_SIGMA_M / 2
        return doubted and not self.anchored

    @property
    def tilt_doubt_m(self) -> Floats:
        """One sigma, as a vector, of the error that a tilt taken for a slope would cause."""
        lean = max(self._lean, self.mean[SLOPE], key=lambda slope: math.hypot(*slope))
        size = max(math.hypot(*lean), _LIKELY_LEAN)
        share = (1 - _LIKELY_LEAN / size) * _LEAN_DOUBT[self._has_terrain]
        return np.asarray(lean * (share * max(size / _STEEP_LEAN, 1.0) * self.height_m))

    def copy(self) -> "Filter":
        twin = copy.copy(self)
        twin.mean, twin.covariance = self.mean.copy(), self.covariance.copy()
        return twin

    def advance(self, step: Step) -> None:
        before_m, move = self.mean[POSITION].copy(), (self, self._last, step, self._wander_rad)
        self.moved = self.datum is not None and move_by_odometry(*move)
        if not self.moved:
            self.unbroken = False
            move_blind(*move)
        self._cross_ground(math.dist(before_m, self.mean[POSITION]))
        # Readings less than a second apart share their error.
        repeats = 1 / min(max(step.dt_s, 1e-3), 1.0) if step.dt_s else 1.0
        if step.attitude is not None and step.attitude.yaw_deg is not None:
            self._read_compass(math.radians(step.attitude.yaw_deg), repeats)
        if step.height is not None:
            self._read_height(step.height, repeats)
        self.mean[LOG_HEIGHT] = np.clip(self.mean[LOG_HEIGHT], *np.log([LOWEST_M, HIGHEST_M]))
        # A blind step takes its climb from the last height that was read, however long ago.
        self._last = step if step.height or self.moved else replace(step, height=self._last.height)
        self._unfixed_s += step.dt_s

    def absorb(self, registration: Registration) -> None:
        """Take in a fix.

        Ground that the last fix saw too has the same errors again, so only new ground counts in
        full. The rest still pins the view to the map, but says nothing more about tilt or slope.
        """
        quality = registration.quality
        self._note_slope(registration.pose[SLOPE] * math.sqrt(quality))
        weight = 0.3 * quality if self.anchored else math.sqrt(quality)
        self._lean = (
            self._lean * (1 - weight if self.anchored else 0) + weight * registration.pose[SLOPE]
        )
        self.anchored, self.unbroken, self._ground_doubted = True, True, False
        share = min(self._new_ground, 1.0)
        difference = registration.pose - self.mean[:POSE_SIZE]
        difference[HEADING] = wrap_rad(difference[HEADING])
        assert self._last.attitude is not None
        ray = registration.centre_ray[None]
        centre = linearise(registration.pose, self._last.attitude, ray)[1][0]
        rows = np.vstack([centre, np.eye(POSE_SIZE)[[HEADING, LOG_HEIGHT]]])
        sigmas = registration.cell_m * np.array([0.3, 0.3, *[1.0 / registration.span_m] * 2])
        news = min(max(self._unfixed_s, share), 1.0) * (1 - share * quality)
        pinned = (rows.T / sigmas**2 * (1, 1, quality, quality)) @ rows * news
        share *= _INDEPENDENT_SHARE * quality
        information = share * registration.information + pinned
        self.inform(information, share * registration.pull + information @ difference)
        self._new_ground = self._unfixed_s = 0.0

    def put_at(self, position_m: Floats, sigma_m: float) -> None:
        """Replace the position with one that owes nothing to it."""
        self.mean[POSITION] = position_m
        self.stretch(POSITION, 0.0)
        self.covariance[POSITION, POSITION] = sigma_m**2 * np.eye(2)
        self._new_ground, self.unbroken = 1.0, True

    def relocated(self, registration: Registration, ground_m: float) -> "Filter":
        """A copy moved to a place found from scratch, where heading and height may be news too."""
        twin, pose = self.copy(), registration.pose
        twin.put_at(pose[POSITION], 10 * registration.span_m)
        turn_rad = wrap_rad(pose[HEADING] - twin.mean[HEADING])
        climb = pose[LOG_HEIGHT] - twin.mean[LOG_HEIGHT]
        twin.mean[HEADING] += turn_rad
        twin.mean[COMPASS_BIAS] = wrap_rad(twin.mean[COMPASS_BIAS] + turn_rad)
        twin.widen({HEADING: 1.0, COMPASS_BIAS: 1.0}, math.radians(5) ** 2)
        twin.widen({LOG_HEIGHT: 1.0, GROUND_OFFSET: -twin.height_m}, (climb / 2) ** 2)
        warp = clockwise(turn_rad) * math.exp(climb)
        velocity_m2_s2 = warp @ twin.covariance[VELOCITY, VELOCITY] @ warp.T
        twin.stretch(VELOCITY, 0.0)
        twin.covariance[VELOCITY, VELOCITY] = velocity_m2_s2
        twin.mean[VELOCITY] = warp @ twin.mean[VELOCITY]
        twin.oriented = True
        twin.absorb(registration)
        twin.name_ground(ground_m)
        return twin

    def change_grid(self, position_m: Floats, north_rad: float, apart_m: float) -> None:
        """Go over to another map's grid, which may be `apart_m` (one sigma) from this one."""
        turn_rad, turn = self.north_rad - north_rad, np.eye(STATE_SIZE)
        for part in (POSITION, SLOPE, VELOCITY):
            turn[part, part] = clockwise(turn_rad)
        self.update(turn @ self.mean, turn @ self.covariance @ turn.T)
        self.mean[POSITION], self.mean[HEADING] = (
            position_m,
            wrap_rad(self.mean[HEADING] + turn_rad),
        )
        self.covariance[POSITION, POSITION] += apart_m**2 * np.eye(2)
        self.north_rad, self.unbroken, self._new_ground = north_rad, False, 1.0

    def name_ground(self, ground_m: float) -> None:
        """The ground that the height is measured from turns out to be at this level."""
        if self.datum in _BAROMETRIC:
            self.mean[GROUND_OFFSET] -= ground_m - self.ground_m
        self.ground_m = ground_m

    def rebase(self, ground_m: float) -> None:
        """Measure the height from another level; the aircraft stays where it is."""
        before_m = self.height_m
        after_m = max(before_m - (ground_m - self.ground_m), LOWEST_M)
        self.mean[LOG_HEIGHT] = math.log(after_m)
        self.stretch(LOG_HEIGHT, min(before_m / after_m, 2.0))
        self.ground_m = ground_m

    def assume_ground(self, ground_m: float) -> None:
        """With no position to go by, take the ground to be at this level."""
        if abs(ground_m - self.ground_m) < 0.1 * self.height_m:
            self.rebase(ground_m)
            return
        self.ground_m = ground_m
        self._forget_height()

    def doubt(self, shift_m: Floats) -> None:
        """Allow that the position may be out by `shift_m`."""
        self.covariance[POSITION, POSITION] += np.outer(shift_m, shift_m)

    def _note_slope(self, slope: Floats) -> None:
        """A slope and a tilted mount look alike, and only over flat land do they come apart soon.

        So the slopes expected shrink slowly while none is seen, and grow at once when one is.
        """
        seen = math.hypot(*slope, *self.mean[MOUNT])
        if seen > self._roughness and not self._has_terrain:
            self.covariance[SLOPE, SLOPE] += (seen**2 - self._roughness**2) * np.eye(2)
            self._roughness = seen

    def _cross_ground(self, distance_m: float) -> None:
        """New ground has its own height and slope, and its own errors against the map."""
        height_m = self.height_m
        self._new_ground += 2 * distance_m / height_m
        kept = math.exp(-distance_m / max(_SLOPE_MEMORY_M, height_m))
        self.mean[SLOPE] *= kept
        self.stretch(SLOPE, kept)
        self._roughness = max(self._roughness * math.sqrt(kept), _LEAST_SLOPE_SIGMA)
        self.covariance[SLOPE, SLOPE] += self._roughness**2 * (1 - kept**2) * np.eye(2)
        rise_m2 = min(_TERRAIN_M2_PER_M[self._has_terrain] * distance_m, (0.3 * height_m) ** 2)
        if self.datum in _BAROMETRIC:
            self.widen({LOG_HEIGHT: -1 / height_m, GROUND_OFFSET: 1.0}, rise_m2)
        elif self.datum is not None:
            self.widen({LOG_HEIGHT: 1 / height_m}, rise_m2)
            self.widen({GROUND_OFFSET: 1.0}, _OFFSET_M2_PER_M[self.datum] * distance_m)

    def _read_compass(self, yaw_rad: float, repeats: float) -> None:
        if not self.has_compass:
            self.has_compass, self.mean[COMPASS_BIAS] = True, 0.0
        heading_rad = yaw_rad - self.north_rad + self.mean[COMPASS_BIAS]
        if not self.oriented:
            self.oriented = True
            self.mean[HEADING], self.mean[VELOCITY] = heading_rad, 0.0
            self.widen({HEADING: 1.0}, 1.0)
            self.covariance[VELOCITY, VELOCITY] += _FIRST_SPEED_SIGMA_M_S**2 * np.eye(2)
        error_rad = wrap_rad(heading_rad - self.mean[HEADING])
        row = {HEADING: 1.0, COMPASS_BIAS: -1.0}
        self.measure(row, error_rad, math.radians(1.5) ** 2 * repeats, blame=COMPASS_BIAS)

    def _read_height(self, height: Height, repeats: float) -> None:
        below_m = height.metres - (self.ground_m if height.datum in _BAROMETRIC else 0.0)
        if self.datum is None:
            self._start_height(height.datum, below_m)
        read_m = self.height_m * math.exp(-self.mean[LOG_HEIGHT_SCALE])
        if self.datum not in (None, height.datum):
            self._change_datum(height.datum, below_m - read_m)
        error_m = below_m - read_m - self.mean[GROUND_OFFSET]
        if self.datum is not None and not self.anchored and abs(error_m) > 5 + read_m / 2:
            # With no fix to go by, the new reading is as likely to be the right one.
            self._forget_height()
            self._read_height(height, repeats)
            return
        self.datum = height.datum
        if error_m > 0:
            error_m = read_m * math.log1p(error_m / read_m)  # or its logarithm would overshoot
        # A beam meets roofs and crowns that the rest of the picture does not.
        beam = height.datum is Datum.RANGEFINDER
        sigma_m = 0.1 + 0.05 * read_m if beam else 0.5 + 0.01 * read_m
        row = {LOG_HEIGHT: read_m, LOG_HEIGHT_SCALE: -read_m, GROUND_OFFSET: 1.0}
        self.measure(row, error_m, sigma_m**2 * repeats, None if beam else GROUND_OFFSET)

    def _start_height(self, datum: Datum, below_m: float) -> None:
        if datum is Datum.TAKEOFF:
            self.mean[GROUND_OFFSET] = -self.ground_m
        read_m = below_m - self.mean[GROUND_OFFSET]
        above_m = max(read_m, 1.0)
        sigma_m = _ZERO_SIGMA_M.get(datum, 0.3 + 0.05 * above_m)
        if datum is Datum.TAKEOFF and abs(read_m) > _AIRBORNE_M:
            sigma_m = _UNKNOWN_GROUND_SIGMA_M  # the ground here is not the one that it left
        if datum in _BAROMETRIC and read_m < 0:
            self.mean[GROUND_OFFSET] += read_m - above_m
        self.mean[LOG_HEIGHT] = math.log(above_m) + self.mean[LOG_HEIGHT_SCALE]
        self.widen({LOG_HEIGHT: 1.0}, 1.0)
        self.widen({GROUND_OFFSET: 1.0}, sigma_m**2)
        self._ground_doubted = sigma_m >= _UNKNOWN_GROUND_SIGMA_M

    def _forget_height(self) -> None:
        """And the speed, which was measured in heights."""
        for part in (LOG_HEIGHT, GROUND_OFFSET):
            self.stretch(part, 0.0)
        self.covariance[VELOCITY, VELOCITY] += _FIRST_SPEED_SIGMA_M_S**2 * np.eye(2)
        self.mean[GROUND_OFFSET], self.datum = 0.0, None

    def _change_datum(self, datum: Datum, offset_m: float) -> None:
        """A barometer's zero is unknown; that of the other sensors is the ground itself."""
        unknown = datum in _BAROMETRIC
        self.stretch(GROUND_OFFSET, 0.0)
        self.mean[GROUND_OFFSET] = offset_m if unknown else 0.0
        self.widen({GROUND_OFFSET: 1.0}, (self.height_m if unknown else 0.3) ** 2)
