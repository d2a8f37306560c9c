"""What goes into the localizer and what comes out."""

import math
from dataclasses import dataclass
from enum import Enum

from ...engines.arrays import Floats, Image


class Datum(str, Enum):
    """What a height is measured from."""

    GROUND = "ground"  # the ground below, as a log states it
    RANGEFINDER = "rangefinder"  # the ground below, measured and corrected for tilt
    TAKEOFF = "takeoff"
    SEA_LEVEL = "sea_level"  # of use only with an elevation model in the pack


class Status(str, Enum):
    FIX = "fix"  # proved against the map
    COASTING = "coasting"  # carried by motion since the last fix
    NONE = "none"


class Source(str, Enum):
    GRAPH = "graph"
    QATM = "qatm"
    TRACK = "track"


class Reason(str, Enum):
    """Why a frame has no fix."""

    BAD_FRAME = "bad_frame"
    FROZEN_FRAME = "frozen_frame"
    NO_ATTITUDE = "no_attitude"
    NO_HEIGHT = "no_height"
    TOO_OBLIQUE = "too_oblique"
    TOO_LOW = "too_low"
    NO_TEXTURE = "no_texture"
    NO_LANDMARKS = "no_landmarks"
    OFF_MAP = "off_map"
    NO_MATCH = "no_match"
    AMBIGUOUS = "ambiguous"
    OFF_TRACK = "off_track"
    UNCERTAIN = "uncertain"
    SEARCHING = "searching"


@dataclass(frozen=True)
class Attitude:
    """The camera's angles, applied as yaw, pitch, roll. All zero looks down with north on top."""

    roll_deg: float  # positive tilts the view toward the image's left
    pitch_deg: float  # positive tilts the view toward the image's top
    yaw_deg: float | None  # true bearing of the image's top; None without a compass

    def tilt_from_deg(self, other: "Attitude") -> float:
        return math.hypot(self.roll_deg - other.roll_deg, self.pitch_deg - other.pitch_deg)


@dataclass(frozen=True)
class Height:
    metres: float
    datum: Datum


@dataclass(frozen=True)
class Place:
    """A WGS 84 position, with one standard deviation per horizontal axis."""

    lat_deg: float
    lon_deg: float
    sigma_m: float


@dataclass(frozen=True)
class Prior:
    """Where to look first. It is only a hint: a wrong one costs time, never a wrong fix."""

    lat_deg: float
    lon_deg: float
    radius_m: float


@dataclass(frozen=True)
class Observation:
    """One frame and what the other sensors said at its exposure. None is unknown."""

    time_s: float | None  # any steady clock; frames without one are unrelated to each other
    image: Image | None  # grey or BGR, 8 or 16 bit; None if it could not be read
    attitude: Attitude | None
    height: Height | None
    gnss: Place | None = None  # the receiver's own fix, only while it claims to be healthy


@dataclass(frozen=True)
class Velocity:
    """Over the ground, from the camera alone."""

    north_m_s: float
    east_m_s: float
    sigma_m_s: float


@dataclass(frozen=True)
class Calibration:
    """What has been learned in flight. Each is the correction to apply to the sensor."""

    compass_deg: float
    height_scale: float
    mount_roll_deg: float
    mount_pitch_deg: float


@dataclass(frozen=True)
class GnssAgreement:
    """Vision against a GNSS receiver."""

    offset_east_m: float = 0.0  # added to every position, so that a handover has no step
    offset_north_m: float = 0.0
    settled: bool = False  # the offset is frozen
    gap_m: float | None = None  # what is left after the offset, while both give a position
    alarm: bool = False


@dataclass(frozen=True)
class Estimate:
    """The aircraft's position at one frame's exposure."""

    time_s: float | None
    status: Status
    place: Place | None = None  # None exactly when the status is NONE
    covariance_en_m2: Floats | None = None  # (2, 2), east then north; the map's error included
    velocity: Velocity | None = None  # None unless odometry measured it on this frame
    source: Source | None = None
    reason: Reason | None = None  # None exactly when the status is FIX
    heading_deg: float | None = None
    above_ground_m: float | None = None
    lean_deg: float | None = (
        None  # of the ground against the reported down: a hill, or a false tilt
    )
    calibration: Calibration | None = None
    gnss: GnssAgreement = GnssAgreement()
    relocations: int = 0  # counts proved moves to a place that the track had ruled out
