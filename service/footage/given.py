"""What the user says about footage. It overrules whatever the files say."""

import math
from dataclasses import dataclass

from ...engines.errors import InputError
from ..localization.camera import Camera
from .lens import Size, resized, same_shape

_STEEPEST_DEG = 80.0
_HFOVS_DEG = (4.0, 160.0)  # the least catches radians


@dataclass(frozen=True)
class Given:
    """None is not given. The angles are the camera's, as in `frames.csv`."""

    camera: Camera | None = None
    hfov_deg: float | None = None
    height_m: float | None = None
    roll_deg: float | None = None
    pitch_deg: float | None = None
    yaw_deg: float | None = None

    def __post_init__(self) -> None:
        numbers = self.height_m, self.roll_deg, self.yaw_deg
        if not all(math.isfinite(number or 0.0) for number in numbers):
            raise InputError("A height or an angle is not a number. Leave out what is unknown.")
        if self.hfov_deg is not None and not _HFOVS_DEG[0] <= self.hfov_deg <= _HFOVS_DEG[1]:
            raise InputError(
                f"A field of view of {self.hfov_deg:g} is out of range. Give it in degrees, from "
                "{:g} to {:g}, or give a calibration.".format(*_HFOVS_DEG)
            )
        if self.camera and self.hfov_deg:
            raise InputError("--camera and --hfov-deg both give the lens. Leave one out.")
        if self.pitch_deg is not None and not abs(self.pitch_deg) <= _STEEPEST_DEG:
            raise InputError(
                f"A pitch of {self.pitch_deg:g} looks at the horizon. Here 0 is straight down, so "
                "add 90 to a DJI gimbal's pitch."
            )

    def camera_for(self, name: str, size_px: Size) -> Camera | None:
        if self.camera is None:
            return None if self.hfov_deg is None else Camera.from_hfov(*size_px, self.hfov_deg)
        calibrated_px = self.camera.width_px, self.camera.height_px
        if not same_shape(size_px, calibrated_px):
            raise InputError(
                f"{name} is {size_px[0]}x{size_px[1]}, another shape than the calibration's "
                f"{calibrated_px[0]}x{calibrated_px[1]}. Calibrate in this mode, or give "
                "--hfov-deg."
            )
        return resized(self.camera, size_px)
