"""The settings of `pilotage run`. `config_file.py` reads them from TOML."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo, field_validator

from .link.address import parse_address
from .localization.records import Prior
from .localization.settings import LocalizerSettings

FORMAT_VERSION = 1

Mode = Literal["shadow", "feed"]


def is_url(source: str) -> bool:
    return re.match(r"[A-Za-z][A-Za-z0-9+]*://", source) is not None


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    folder: Path = info.context["folder"] if info.context else Path()
    try:
        return folder / path.expanduser()
    except RuntimeError as error:
        raise ValueError("That home folder is unknown. Write the path in full") from error


_Path = Annotated[Path, AfterValidator(_beside_the_file)]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class CameraSettings(_Section):
    source: str = Field(min_length=1)  # a V4L2 device, a URL or a video file
    calibration: _Path
    delay_ms: float = Field(default=0, ge=0, le=500)  # from exposure to the frame's time stamp

    @field_validator("source")
    @classmethod
    def _locate(cls, source: str, info: ValidationInfo) -> str:
        if source.isdecimal():
            raise ValueError(f'Name the device, as in "/dev/video{source}"')
        return source if is_url(source) else str(_beside_the_file(Path(source), info))


class MountSettings(_Section):
    """The camera's angles from straight down with the nose on top, or from a gimbal's axis."""

    type: Literal["fixed", "gimbal"] = "fixed"
    roll_deg: float = Field(default=0, ge=-180, le=180)
    pitch_deg: float = Field(default=0, ge=-75, le=75)
    yaw_deg: float = Field(default=0, ge=-360, le=360)


class LinkSettings(_Section):
    address: str
    baud: int = Field(default=921_600, ge=57_600, le=12_000_000)
    system_id: int | None = Field(default=None, ge=1, le=255)  # None takes the first one heard
    # Every position is this old when sent. Neither autopilot can allow for more than 250.
    delay_ms: float = Field(default=200, ge=20, le=250)

    @field_validator("address")
    @classmethod
    def _parses(cls, address: str) -> str:
        parse_address(address)
        return address


class PriorSettings(_Section):
    lat_deg: float = Field(ge=-90, le=90)
    lon_deg: float = Field(ge=-180, le=180)
    radius_m: float = Field(gt=0, le=1e6)

    def as_prior(self) -> Prior:
        return Prior(self.lat_deg, self.lon_deg, self.radius_m)


class Config(_Section):
    version: Literal[1]
    mode: Mode  # no default: feeding an autopilot is the user's decision
    map: _Path
    models: _Path | None = None  # None is the shipped ones
    threads: int = Field(default=1, ge=1, le=64)
    camera: CameraSettings
    mount: MountSettings = MountSettings()
    link: LinkSettings
    localizer: LocalizerSettings = LocalizerSettings()
    prior: PriorSettings | None = None
