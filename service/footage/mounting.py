"""How a camera is carried. Light, so that `--help` can list the choices."""

from enum import Enum


class Mounting(str, Enum):
    FIXED = "fixed"  # to the airframe
    GIMBAL = "gimbal"  # whose angles are in the log
    LEVEL = "level"  # a gimbal that the log knows nothing of, which turns with the nose
