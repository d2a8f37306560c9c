"""The settings of `pilotage run`. `config_file.py` reads them from TOML."""

import ipaddress
from pathlib import Path, PureWindowsPath
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationInfo, field_validator

from .cameras.naming import Kind, parse_source
from .link.address import parse_address
from .localization.records import Prior
from .localization.settings import LocalizerSettings

FORMAT_VERSION = 1

Mode = Literal["shadow", "feed", "failover"]


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    folder: Path = info.context["folder"] if info.context else Path()
    written = PureWindowsPath(path)
    # In double quotes, TOML has already turned the \t of maps\town.pack into a tab.
    if written.drive.endswith(":") or any(character < " " for character in str(path)):
        raise ValueError("That is a Windows path. Write it as it is on this machine, with /")
    try:
        return folder / Path(written.as_posix()).expanduser()
    except RuntimeError as error:
        raise ValueError("That home folder is unknown. Write the path in full") from error


_Path = Annotated[Path, AfterValidator(_beside_the_file)]


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class CameraSettings(_Section):
    source: str = Field(min_length=1)  # as `cameras.naming` reads it
    calibration: _Path
    delay_ms: float = Field(default=0, ge=0, le=500)  # from exposure to the frame's time stamp
    max_rate_hz: float = Field(default=30, ge=5, le=120)  # further frames are skipped

    @field_validator("source")
    @classmethod
    def _locate(cls, source: str, info: ValidationInfo) -> str:
        if parse_source(source).kind is Kind.FILE:
            return str(_beside_the_file(Path(source), info))
        return source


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
    output: Literal["auto", "odometry", "global_position_sensor", "gps_input"] = "auto"
    signing_key_file: _Path | None = None  # not the key itself: configurations get shared

    @field_validator("address")
    @classmethod
    def _parses(cls, address: str) -> str:
        parse_address(address)
        return address


class FailoverSettings(_Section):
    on_disagreement: Literal["alarm", "switch"] = "alarm"
    return_after_s: float = Field(default=10, ge=2, le=600)  # of GNSS agreeing without a break


class LaunchSettings(_Section):
    """Where the aircraft stands, for a start without GNSS. Unlike a prior, it is believed."""

    lat_deg: float = Field(ge=-90, le=90)
    lon_deg: float = Field(ge=-180, le=180)
    altitude_m: float = Field(ge=-500, le=9000)  # of the ground, above the sea
    sigma_m: float = Field(default=3, ge=0.1, le=10)


class RecorderSettings(_Section):
    folder: _Path
    quota_gb: float = Field(default=10, ge=0.01, le=100_000)

    @property
    def quota_bytes(self) -> int:
        return round(self.quota_gb * 1e9)


class StatusSettings(_Section):
    """The live page. It has no password, so only the user may open it to a network."""

    enabled: bool = True
    host: str = "127.0.0.1"
    port: int = Field(default=8470, ge=0, le=65535)  # 0 takes any free one
    names: tuple[str, ...] = ()  # by which it may be asked for, besides the machine's own

    @field_validator("host")
    @classmethod
    def _is_address(cls, host: str) -> str:
        try:
            return str(ipaddress.ip_address("127.0.0.1" if host == "localhost" else host))
        except ValueError:
            raise ValueError(
                'Write one address of this machine, without a port, or "0.0.0.0" for all'
            ) from None

    @field_validator("names", mode="before")
    @classmethod
    def _one_or_many(cls, names: object) -> object:
        return [names] if isinstance(names, str) else names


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
    failover: FailoverSettings = FailoverSettings()
    launch: LaunchSettings | None = None
    prior: PriorSettings | None = None
    recorder: RecorderSettings | None = None
    status: StatusSettings = StatusSettings()
