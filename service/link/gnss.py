"""The receiver's own fix. The autopilot's fused position is never used: it may be our output."""

import math

from ..localization.records import Place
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
_UNKNOWN = 65535
_UNIX_TIME_US = 1e15  # stamps below this count from boot


class Receiver:
    def __init__(self) -> None:
        self._fix: tuple[float, Message] | None = None

    def handle(self, message: Message, arrival_boot_s: float) -> None:
        # Its own stamp shows a silent receiver, whose last fix ArduPilot repeats for 4 s.
        stamped = 0 < message.time_usec < _UNIX_TIME_US
        boot_s = message.time_usec / 1e6 if stamped else arrival_boot_s
        self._fix = (boot_s - _LAG_S, message) if _is_healthy(message) else None

    def at(self, boot_s: float) -> Place | None:
        """The fix, carried to that moment by the receiver's own velocity."""
        if self._fix is None or abs(boot_s - self._fix[0]) > _MAX_CARRY_S:
            return None
        fixed_s, fix = self._fix
        speed_m_s, course_rad = fix.vel / 100, math.radians(fix.cog / 100)
        lat_deg, lon_deg = fix.lat / 1e7, fix.lon / 1e7
        travel_m = speed_m_s * (boot_s - fixed_s)
        if fix.cog == _UNKNOWN:
            return Place(lat_deg, lon_deg, math.hypot(_sigma_m(fix), travel_m))
        north_m, east_m = travel_m * math.cos(course_rad), travel_m * math.sin(course_rad)
        sigma_m = math.hypot(_sigma_m(fix), speed_m_s * _LAG_S)
        return Place(*moved(lat_deg, lon_deg, north_m, east_m), sigma_m)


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
