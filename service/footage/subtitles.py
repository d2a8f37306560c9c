"""The subtitles in which DJI and Autel aircraft record their state. The dialects include:

HOME(149.0251,-20.2532) 2017.08.05 14:11:51 GPS(149.0251,-20.2533,16) BAROMETER:81.9
F/5.6, SS 400, GPS (8.5456, 47.3977, 15), D 98.7m, H 85.8m, G.PRY (-90.0°, 0.0°, 110.4°)
[focal_len : 240] [latitude : 47.3977] [longtitude : 8.5456] [altitude: 512.3]
[focal_len: 24.00] [latitude: 47.3977] [longitude: 8.5456] [rel_alt: 85.8 abs_alt: 512.3]
    [gb_yaw: 110.4 gb_pitch: -90.0 gb_roll: 0.0]
"""

import re
from dataclasses import dataclass
from pathlib import Path

from ...engines.errors import InputError
from ..flightlog.files import read_text
from ..flightlog.folder import LatLon
from .aim import Angles

_MAX_MB = 256
_START = re.compile(r"^ *(\d{1,3}):(\d\d):(\d\d)[,.](\d{1,3}) *-->.*", re.MULTILINE)
_NUMBER = r"[-+]?\d{1,9}(?:\.\d{1,20})?"
_VALUE = re.compile(rf"(?<![\w.])([a-z][\w.]{{0,20}}) ?[ :=(] ?({_NUMBER})(ft)?")
_GROUP = re.compile(r"\b(gps|rtk|[fg]\.pry) ?\(([^()]{1,100})\)")
_SIDED = re.compile(rf"(?:([nsew]): ?)?({_NUMBER})")
_RELATIVE = ("rel_alt", "h", "barometer", "hb")
_ABSOLUTE = ("abs_alt", "altitude")
_FOOT_M = 0.3048


@dataclass(frozen=True)
class Cue:
    """None is not stated."""

    time_s: float
    position: LatLon | None
    above_takeoff_m: float | None
    altitude_m: float | None  # over a zero that differs from model to model
    gimbal: Angles | None  # from the horizon
    heading_deg: float | None  # the aircraft's
    equivalent_mm: float | None
    zoom: float


def read_subtitles(path: Path, near: LatLon, period_s: float = 0.0) -> list[Cue]:
    """At most one cue in each period. `near` settles whether GPS(a, b) has the latitude first."""
    text = read_text(path, _MAX_MB, "Check the path, or split a long flight in parts.")
    _, *parts = _START.split(text.lower())
    cues: list[Cue] = []
    for index in range(0, len(parts), 5):
        hours, minutes, seconds, fraction, body = parts[index : index + 5]
        time_s = 3600 * int(hours) + 60 * int(minutes) + float(f"{seconds}.{fraction}")
        # The last cue of a file that was cut short may end in the middle of a number.
        is_cut = index + 5 == len(parts) and not body.endswith(("\n", ">", "]", ")", "m/s", "m"))
        if not is_cut and (not cues or time_s >= cues[-1].time_s + period_s):
            cues.append(_cue(time_s, body, near))
    if all((cue.position, cue.above_takeoff_m, cue.altitude_m) == (None,) * 3 for cue in cues):
        raise InputError(
            f"{path} holds neither heights nor positions. Name the .SRT that the aircraft wrote "
            "beside the video, with video subtitles turned on in its settings."
        )
    return cues


def _cue(time_s: float, text: str, near: LatLon) -> Cue:
    values = {
        name: float(number) * (_FOOT_M if feet else 1.0)
        for name, number, feet in _VALUE.findall(text)
    }
    groups = {name: _SIDED.findall(inside) for name, inside in _GROUP.findall(text)}

    def first(names: tuple[str, ...]) -> float | None:
        return next((values[name] for name in names if name in values), None)

    def pitch_roll_yaw(name: str) -> Angles | None:
        angles = [float(number) for _, number in groups.get(name, ())]
        return (angles[1], angles[0], angles[2]) if len(angles) == 3 else None

    gimbal, aircraft = pitch_roll_yaw("g.pry"), pitch_roll_yaw("f.pry")
    if "gb_pitch" in values:
        gimbal = values.get("gb_roll", 0.0), values["gb_pitch"], values.get("gb_yaw")
    focal = values.get("focal_len", 0.0)
    in_tenths = focal >= 100 and not re.search(r"focal_len ?: ?\d+\.", text)
    zoom = first(("dzoom_ratio", "dzoom")) or 1.0
    return Cue(
        time_s,
        _position(values, groups.get("gps") or groups.get("rtk") or [], near),
        first(_RELATIVE),
        first(_ABSOLUTE),
        gimbal,
        aircraft[2] if aircraft else None,
        (focal / 10 if in_tenths else focal) if focal > 0 else None,
        max(zoom / 10_000 if zoom >= 1000 else zoom, 1.0),
    )


def _position(
    values: dict[str, float], group: list[tuple[str, str]], near: LatLon
) -> LatLon | None:
    lat_deg, lon_deg = values.get("latitude"), values.get("longitude", values.get("longtitude"))
    if len(group) >= 2:
        one, two = (-abs(float(n)) if side in ("s", "w") else float(n) for side, n in group[:2])
        lat_deg, lon_deg = min(
            (two, one), (one, two), key=lambda at: abs(at[0] - near[0]) + abs(at[1] - near[1])
        )
    if lat_deg is None or lon_deg is None or abs(lat_deg) > 90 or abs(lon_deg) > 180:
        return None
    return (lat_deg, lon_deg) if lat_deg or lon_deg else None
