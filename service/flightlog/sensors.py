"""What an autopilot would report of the camera's attitude and height."""

import math
from dataclasses import dataclass

import numpy as np

from ..localization.camera import angles_deg, ned_from_camera
from ..localization.records import Attitude, Datum, Height
from . import defaults
from .trajectory import Truth
from .wander import Wander

_ATTITUDE_CORRELATION_S = 2.0
_COMPASS_CORRELATION_S = 30.0
_HEIGHT_CORRELATION_S = 5.0
_RANGEFINDER_NOISE_SHARE = 0.01  # unlike a barometer, it gets better near the ground


@dataclass(frozen=True)
class SensorErrors:
    """Biases are the reading minus the truth; noises are standard deviations."""

    compass_bias_deg: float = defaults.COMPASS_BIAS_DEG
    compass_wander_deg: float = defaults.COMPASS_WANDER_DEG
    heading: bool = True  # False reports no yaw at all
    attitude_noise_deg: float = defaults.ATTITUDE_NOISE_DEG
    mount_roll_deg: float = defaults.MOUNT_ROLL_DEG  # about the camera's own axes
    mount_pitch_deg: float = defaults.MOUNT_PITCH_DEG
    height_scale: float = defaults.HEIGHT_SCALE  # the reading over the truth
    height_noise_m: float = defaults.HEIGHT_NOISE_M
    datum: Datum = Datum.GROUND


ORDINARY_SENSORS = SensorErrors()
PERFECT_SENSORS = SensorErrors(0.0, 0.0, True, 0.0, 0.0, 0.0, 1.0, 0.0)


class Sensors:
    def __init__(
        self, errors: SensorErrors, takeoff_altitude_m: float = 0.0, seed: int = 0
    ) -> None:
        self._errors, self._takeoff_altitude_m = errors, takeoff_altitude_m
        rng = np.random.default_rng([seed, 1])
        self._attitude_noise_deg = [
            Wander(errors.attitude_noise_deg, _ATTITUDE_CORRELATION_S, rng) for _ in range(3)
        ]
        self._compass_wander_deg = Wander(errors.compass_wander_deg, _COMPASS_CORRELATION_S, rng)
        self._height_noise = Wander(1.0, _HEIGHT_CORRELATION_S, rng)
        self._mount = ned_from_camera(
            math.radians(errors.mount_roll_deg), math.radians(errors.mount_pitch_deg), 0.0
        )

    def attitude(self, truth: Truth) -> Attitude:
        errors, pose = self._errors, truth.pose
        true = ned_from_camera(*map(math.radians, (pose.roll_deg, pose.pitch_deg, pose.yaw_deg)))
        noise = ned_from_camera(
            *(math.radians(noise_deg(truth.time_s)) for noise_deg in self._attitude_noise_deg)
        )
        roll_deg, pitch_deg, yaw_deg = angles_deg(true @ self._mount @ noise)
        yaw_deg += errors.compass_bias_deg + self._compass_wander_deg(truth.time_s)
        return Attitude(roll_deg, pitch_deg, yaw_deg % 360.0 if errors.heading else None)

    def height(self, truth: Truth) -> Height:
        errors = self._errors
        true_m, sigma_m = truth.above_ground_m, errors.height_noise_m
        if errors.datum in (Datum.TAKEOFF, Datum.SEA_LEVEL):
            true_m = truth.pose.altitude_m - self._takeoff_altitude_m
        elif errors.datum is Datum.RANGEFINDER:
            sigma_m = min(sigma_m, _RANGEFINDER_NOISE_SHARE * true_m)
        metres = true_m * errors.height_scale + sigma_m * self._height_noise(truth.time_s)
        # A barometer is zeroed on the ground, so its scale error grows only with the climb.
        if errors.datum is Datum.SEA_LEVEL:
            metres += self._takeoff_altitude_m
        return Height(metres, errors.datum)
