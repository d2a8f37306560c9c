"""The ordinary aircraft that the simulator flies. Light, so that `--help` can show it."""

from enum import Enum

HEIGHT_M = 120.0
SPEED_M_S = 12.0
ACCELERATION_M_S2 = 3.0

BLUR_PX = 0.6
EXPOSURE_S = 0.002
NOISE = 2.0
VIGNETTING = 0.25
EXPOSURE_DRIFT = 0.1
VISIBILITY_M = 20_000.0

COMPASS_BIAS_DEG = 3.0
COMPASS_WANDER_DEG = 1.0
ATTITUDE_NOISE_DEG = 0.2
MOUNT_ROLL_DEG = 0.5
MOUNT_PITCH_DEG = -0.5
HEIGHT_SCALE = 1.02
HEIGHT_NOISE_M = 0.3


class Thermal(str, Enum):
    WHITE_HOT = "white-hot"
    BLACK_HOT = "black-hot"
