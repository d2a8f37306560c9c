"""`camera.json`: a picture size with a field of view, or with a full calibration."""

import math
import reprlib
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from ...engines.errors import InputError
from ..localization.camera import Camera
from .calibration_formats import parse_keys
from .files import read_text

FORMAT_VERSION = 1
MAX_SIDE_PX = 16384
_MAX_COEFFICIENTS = {"pinhole": 8, "fisheye": 4}
_EXAMPLE = '{"width": 640, "height": 360, "hfov_deg": 80}'

_Side = Annotated[int, Field(ge=16, le=MAX_SIDE_PX)]
# The lower bounds catch a focal length in millimetres and a field of view in radians.
_Focal = Annotated[float, Field(ge=20)]
_FieldOfView = Annotated[float, Field(gt=3.2, le=240)]


class _Keys(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    format_version: int = FORMAT_VERSION
    width: _Side
    height: _Side
    hfov_deg: _FieldOfView | None = None
    fx: _Focal | None = None
    fy: _Focal | None = None
    cx: float | None = None
    cy: float | None = None
    model: Literal["pinhole", "fisheye"] = "pinhole"
    distortion: tuple[float, ...] = ()

    @field_validator("model", mode="before")
    @classmethod
    def _any_case(cls, value: object) -> object:
        return value.strip().lower() if isinstance(value, str) else value


def read_camera(path: Path) -> Camera:
    """Our own JSON, or a calibration from OpenCV, ROS or Kalibr. Unknown keys are ignored."""
    text = read_text(path, 1, f"A camera file is as small as {_EXAMPLE}.")
    try:
        return _camera(_Keys.model_validate(parse_keys(text, path.suffix)))
    except ValidationError as error:
        first = error.errors()[0]
        key = first["loc"][0]
        if first["type"] == "missing":
            raise InputError(f'{path} has no "{key}". Add it, as in {_EXAMPLE}.') from error
        raise InputError(
            f'{path}: "{key}" is {reprlib.repr(first["input"])}. {first["msg"]}; '
            "lengths are in pixels and angles in degrees."
        ) from error
    except ValueError as error:
        raise InputError(f"{path}: {error}") from error


def write_camera(path: Path, camera: Camera) -> None:
    keys = _Keys(
        width=camera.width_px,
        height=camera.height_px,
        fx=camera.fx_px,
        fy=camera.fy_px,
        cx=camera.cx_px,
        cy=camera.cy_px,
        model=camera.model,
        distortion=camera.distortion,
    )
    path.write_text(keys.model_dump_json(indent=2, exclude_none=True) + "\n", encoding="utf-8")


def _camera(keys: _Keys) -> Camera:
    if keys.format_version > FORMAT_VERSION:
        raise ValueError(f"format version {keys.format_version} is too new. Upgrade Pilotage.")
    most = _MAX_COEFFICIENTS[keys.model]
    if any(keys.distortion[most:]):
        raise ValueError(
            f'a {keys.model} lens has at most {most} numbers in "distortion", not '
            f'{len(keys.distortion)}. Check "model", or calibrate with fewer terms.'
        )
    fx_px = keys.fx or _focal_px(keys)
    cx_px = (keys.width - 1) / 2 if keys.cx is None else keys.cx
    cy_px = (keys.height - 1) / 2 if keys.cy is None else keys.cy
    if not (0.2 < cx_px / keys.width < 0.8 and 0.2 < cy_px / keys.height < 0.8):
        raise ValueError(
            f"the principal point ({cx_px:g}, {cy_px:g}) is far from the middle of a "
            f"{keys.width}x{keys.height} picture. Scale fx, fy, cx and cy to that size."
        )
    distortion = keys.distortion[:most]
    return Camera(
        keys.width, keys.height, fx_px, keys.fy or fx_px, cx_px, cy_px, keys.model, distortion
    )


def _focal_px(keys: _Keys) -> float:
    if keys.hfov_deg is None:
        raise ValueError('the lens is not given. Add "hfov_deg", or "fx", "fy", "cx" and "cy".')
    if any(keys.distortion):
        raise ValueError('"distortion" needs the focal length that it was fitted with. Add "fx".')
    if keys.model == "fisheye":
        return keys.width / math.radians(keys.hfov_deg)
    if keys.hfov_deg > 160:
        raise ValueError(f'no pinhole lens sees {keys.hfov_deg:g} degrees. Add "model": "fisheye".')
    return Camera.from_hfov(keys.width, keys.height, keys.hfov_deg).fx_px
