"""The filter's state, and how it changes from one frame to the next."""

import math
from dataclasses import dataclass

import numpy as np

from ...engines.arrays import Floats
from .gaussian import Gaussian
from .odometry import MEASURED, Motion
from .pose import HEADING, LOG_HEIGHT, POSE_SIZE, POSITION, TILT, linearise, wrap_rad
from .records import Attitude, Height

# The state is the pose, then these.
VELOCITY = slice(8, 10)
COMPASS_BIAS = 10  # heading = compass + this
LOG_HEIGHT_SCALE = 11  # height = (sensor - ground) * exp(this)
GROUND_OFFSET = 12  # metres by which the ground lies above where the height sensor has it
MOUNT = slice(13, 15)
STATE_SIZE = 15

LOWEST_M = 0.3

# In m/s a root second. Blind, it covers a copter that brakes hard. With odometry it is far looser:
# an autopilot averages noise away, but turns a lagging velocity into errors of tilt and heading.
_BLIND_ACCELERATION = 2.5
_SEEN_ACCELERATION = 15.0
_QUICK_STEP_S = 0.1  # over longer steps the shift outweighs its noise, and there is no lag to cure
_TILT_MEMORY_S = 5.0
_MOTION_GATE = 30.0  # chi-squared; no aircraft changes its velocity faster
_UNKNOWN = 0.3**2  # variance of a turn or climb that odometry is about to measure


@dataclass(frozen=True)
class Step:
    """All that one frame tells a filter, short of the map."""

    dt_s: float
    attitude: Attitude | None
    height: Height | None
    motion: Motion | None


def move_by_odometry(state: Gaussian, last: Step, step: Step, wander_rad: float) -> bool:
    """Predict, then tie the old pose to the new by the measured motion. False if it is absurd."""
    motion = step.motion
    if motion is None or step.attitude is None or last.attitude is None:
        return False
    acceleration = max(_SEEN_ACCELERATION * min(_QUICK_STEP_S / step.dt_s, 1), _BLIND_ACCELERATION)
    transition, noise = _drift(last, step, motion.change[0], wander_rad, acceleration)
    noise[HEADING, HEADING] = noise[LOG_HEIGHT, LOG_HEIGHT] = _UNKNOWN
    # A jolt that the pictures show plainly was real, whatever the attitude sensor says.
    jolt = (motion.change[2:] / 2) ** 2 - motion.covariance.diagonal()[2:]
    noise[TILT, TILT] += np.diag(np.maximum(jolt, 0))
    mean = _advanced(state, transition, *motion.change[:2])
    covariance = transition @ state.covariance @ transition.T + noise

    # One point of the ground must lie where both frames saw it.
    old, new = state.mean[:POSE_SIZE], mean[:POSE_SIZE]
    seen_m, by_old = linearise(old, last.attitude, motion.ray_before[None])
    again_m, by_new = linearise(new, step.attitude, motion.ray_after[None])
    error = np.concatenate([(seen_m - again_m)[0], motion.change - (new - old)[MEASURED]])
    error[2] = wrap_rad(error[2])
    before, after = (np.vstack([by[0], np.eye(POSE_SIZE)[MEASURED]]) for by in (by_old, by_new))
    then = state.covariance[:, :POSE_SIZE] @ before.T
    carried = transition @ then
    across = covariance[:, :POSE_SIZE] @ after.T - carried
    spread = after @ across[:POSE_SIZE] - (after @ carried[:POSE_SIZE]).T
    spread += before @ then[:POSE_SIZE]
    spread[:2, :2] += math.exp(2 * old[LOG_HEIGHT]) * motion.anchor_variance * np.eye(2)
    spread[2:, 2:] += motion.covariance
    weight = np.linalg.inv(spread)
    if error @ weight @ error > _MOTION_GATE:
        return False
    state.update(mean + across @ weight @ error, covariance - across @ weight @ across.T)
    return True


def move_blind(state: Gaussian, last: Step, step: Step, wander_rad: float) -> None:
    """Keep the velocity, and take the turn and the climb from the sensors."""
    dt_s, height_m = step.dt_s, math.exp(state.mean[LOG_HEIGHT])
    turn_rad, turn_variance = 0.0, min(math.radians(30) ** 2 * dt_s, 1.0)
    yaw_before, yaw = (each.attitude.yaw_deg if each.attitude else None for each in (last, step))
    if yaw_before is not None and yaw is not None:
        turn_rad = wrap_rad(math.radians(yaw - yaw_before))
        turn_variance = (0.15 * turn_rad) ** 2 + math.radians(2) ** 2 * dt_s
    climb = 0.0
    if last.height and step.height and last.height.datum == step.height.datum:
        risen_m = (step.height.metres - last.height.metres) * math.exp(state.mean[LOG_HEIGHT_SCALE])
        climb = math.log(max(height_m + risen_m, LOWEST_M) / height_m)
    transition, noise = _drift(last, step, turn_rad, wander_rad, _BLIND_ACCELERATION)
    noise[HEADING, HEADING] = turn_variance
    noise[LOG_HEIGHT, LOG_HEIGHT] = min((3.0 / height_m) ** 2 * dt_s + (0.2 * climb) ** 2, 0.25)
    state.update(
        _advanced(state, transition, turn_rad, climb),
        transition @ state.covariance @ transition.T + noise,
    )


def _advanced(state: Gaussian, transition: Floats, turn_rad: float, climb: float) -> Floats:
    mean = transition @ state.mean
    mean[HEADING] = wrap_rad(mean[HEADING] + turn_rad)
    mean[LOG_HEIGHT] += climb
    return np.asarray(mean)


def _drift(
    last: Step, step: Step, turn_rad: float, wander_rad: float, acceleration: float
) -> tuple[Floats, Floats]:
    """The transition and the process noise, but for the noise of the turn and the climb."""
    dt_s, eye = step.dt_s, np.eye(2)
    transition, noise = np.eye(STATE_SIZE), np.zeros((STATE_SIZE, STATE_SIZE))
    transition[POSITION, VELOCITY] = dt_s * eye
    shake = acceleration**2 * dt_s * eye
    noise[POSITION, POSITION], noise[VELOCITY, VELOCITY] = shake * dt_s**2 / 3, shake
    noise[POSITION, VELOCITY] = noise[VELOCITY, POSITION] = shake * dt_s / 2

    kept = math.exp(-dt_s / _TILT_MEMORY_S)
    transition[TILT, TILT], transition[TILT, MOUNT] = kept * eye, (1 - kept) * eye
    # An attitude read a little late, or a camera twisted on its mount, errs most in a swing.
    swing_rad2 = math.radians(1.0) ** 2 * _swing_rad(last.attitude, step.attitude)
    noise[TILT, TILT] = (wander_rad**2 * (1 - kept**2) + swing_rad2) * eye
    noise[MOUNT, MOUNT] = math.radians(0.005) ** 2 * dt_s * eye
    # A compass's error depends on the heading.
    compass_rad2 = math.radians(0.15) ** 2 * dt_s + math.radians(3) ** 2 * abs(turn_rad)
    noise[COMPASS_BIAS, COMPASS_BIAS] = compass_rad2
    noise[GROUND_OFFSET, GROUND_OFFSET] = 0.05**2 * dt_s
    return transition, noise


def _swing_rad(before: Attitude | None, after: Attitude | None) -> float:
    return 0.0 if before is None or after is None else math.radians(before.tilt_from_deg(after))
