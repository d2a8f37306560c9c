"""The receiver's own fix. The autopilot's fused position is never used: it may be our output."""

import math
from dataclasses import dataclass
from enum import Enum, auto

from ..localization.records import Place, Velocity
from .local_metres import moved
from .wire import Message, mavlink

# ArduPilot's own checks before it navigates on a receiver.
_MIN_SATELLITES = 6
_MAX_HDOP = 2.5
_MAX_SIGMA_M = 5.0
_THREE_D_FIXES = (
    mavlink.GPS_FIX_TYPE_3D_FIX,
    mavlink.GPS_FIX_TYPE_DGPS,
    mavlink.GPS_FIX_TYPE_RTK_FLOAT,
    mavlink.GPS_FIX_TYPE_RTK_FIXED,
    mavlink.GPS_FIX_TYPE_PPP,
)
_RANGE_SIGMA_M = 2.0  # per unit of HDOP, for receivers that state no accuracy
_LAG_S = 0.1  # receivers report up to 0.2 s late, and do not say how late
_MAX_CARRY_S = 0.6
_SILENT_S = 0.8
_USELESS_SIGMA_M = 15.0  # by the receiver's own account
_UNKNOWN = 65535
_UNIX_TIME_US = 1e15  # stamps below this count from boot


class Reception(Enum):
    UNKNOWN = auto()  # the autopilot has not said lately
    LOST = auto()
    POOR = auto()  # a fix, but too loose to judge vision by
    HEALTHY = auto()


@dataclass(frozen=True)
class Fix:
    place: Place
    above_sea_m: float
    velocity: Velocity


class Receiver:
    def __init__(self) -> None:
        self._fix: tuple[float, Message] | None = None
        self._reception = Reception.UNKNOWN
        self._arrival_s = -math.inf

    def handle(self, message: Message, arrival_boot_s: float) -> None:
        # Its own stamp shows a silent receiver, whose last fix ArduPilot repeats for 4 s.
        stamped = 0 < message.time_usec < _UNIX_TIME_US
        boot_s = message.time_usec / 1e6 if stamped else arrival_boot_s
        self._fix = (boot_s - _LAG_S, message) if _is_healthy(message) else None
        self._arrival_s = arrival_boot_s
        self._reception = Reception.HEALTHY if self._fix else Reception.POOR
        if (
            message.fix_type < mavlink.GPS_FIX_TYPE_3D_FIX
            or message.h_acc / 1000 > _USELESS_SIGMA_M
            or arrival_boot_s - boot_s > _SILENT_S
        ):
            self._reception = Reception.LOST

    def reception(self, boot_s: float) -> Reception:
        """A loss is only ever what the autopilot reported: a quiet link says nothing of GNSS."""
        return self._reception if boot_s - self._arrival_s <= _SILENT_S else Reception.UNKNOWN

    def at(self, boot_s: float) -> Fix | None:
        """The fix, carried to that moment by the receiver's own velocity."""
        if self._fix is None or abs(boot_s - self._fix[0]) > _MAX_CARRY_S:
            return None
        fixed_s, fix = self._fix
        speed_m_s, course_rad, span_s = fix.vel / 100, math.radians(fix.cog / 100), boot_s - fixed_s
        north_m_s, east_m_s = speed_m_s * math.cos(course_rad), speed_m_s * math.sin(course_rad)
        velocity, slip_m = Velocity(north_m_s, east_m_s, fix.vel_acc / 1000), speed_m_s * _LAG_S
        if fix.cog == _UNKNOWN:
            velocity, slip_m = Velocity(0.0, 0.0, speed_m_s), speed_m_s * span_s
        step_m = velocity.north_m_s * span_s, velocity.east_m_s * span_s
        lat_deg, lon_deg = moved(fix.lat / 1e7, fix.lon / 1e7, *step_m)
        place = Place(lat_deg, lon_deg, math.hypot(_sigma_m(fix), slip_m))
        return Fix(place, fix.alt / 1000, velocity)


def _sigma_m(fix: Message) -> float:
    return float(fix.h_acc / 1000 or fix.eph / 100 * _RANGE_SIGMA_M)


def _is_healthy(fix: Message) -> bool:
    return bool(
        fix.fix_type in _THREE_D_FIXES
        and fix.satellites_visible >= _MIN_SATELLITES
        and (fix.eph == _UNKNOWN or fix.eph <= 100 * _MAX_HDOP)
        and 0 < _sigma_m(fix) <= _MAX_SIGMA_M
        and fix.vel != _UNKNOWN
        and (fix.lat, fix.lon) != (0, 0)
        and abs(fix.lat) <= 90e7
    )
