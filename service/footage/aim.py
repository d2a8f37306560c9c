"""Where a camera pointed and how high it was, as far as its metadata can be believed."""

import math
from dataclasses import dataclass, replace

from ..localization.camera import angles_deg, ned_from_camera
from ..localization.records import Attitude, Datum, Height
from .given import Given

# How far the tilt may be from the truth, by where it comes from.
GIMBAL_SIGMA_DEG = 1.0
GIVEN_SIGMA_DEG = 2.0
AIRFRAME_SIGMA_DEG = 5.0  # logged at the trigger, which is not when the shutter opens
UNKNOWN_SIGMA_DEG = 10.0

# The localizer takes this datum to say little about the ground, and so tries other heights.
GUESSED_HEIGHT = Height(100.0, Datum.TAKEOFF)

Angles = tuple[float, float, float | None]  # roll, pitch and yaw in degrees


@dataclass(frozen=True)
class Aim:
    attitude: Attitude
    tilt_sigma_deg: float

    @property
    def tilt_is_known(self) -> bool:
        return self.tilt_sigma_deg < UNKNOWN_SIGMA_DEG

    def overruled(self, given: Given) -> "Aim":
        stated = {"roll_deg": given.roll_deg, "pitch_deg": given.pitch_deg}
        tilt = {name: value for name, value in stated.items() if value is not None}
        yaw_deg = self.attitude.yaw_deg if given.yaw_deg is None else given.yaw_deg
        return Aim(
            replace(self.attitude, yaw_deg=yaw_deg, **tilt),
            self.tilt_sigma_deg if given.pitch_deg is None else GIVEN_SIGMA_DEG,
        )


def unknown_tilt(yaw_deg: float | None = None) -> Aim:
    return Aim(Attitude(0.0, 0.0, yaw_deg), UNKNOWN_SIGMA_DEG)


def from_gimbal(roll_deg: float, pitch_deg: float, yaw_deg: float | None) -> Attitude:
    """A gimbal's angles are from the horizon.

    They are composed as rotations, because looking down a gimbal's roll is only a turn of the
    picture: some write a roll of 180 there, with the opposite yaw.
    """
    gimbal = ned_from_camera(*map(math.radians, (roll_deg, pitch_deg, yaw_deg or 0.0)))
    attitude = Attitude(*angles_deg(gimbal @ ned_from_camera(0.0, math.pi / 2, 0.0)))
    return replace(attitude, yaw_deg=None) if yaw_deg is None else attitude
