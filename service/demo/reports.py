"""The telemetry of a simulated autopilot, from what it believes."""

import math
from dataclasses import dataclass

from ..link.rotations import quaternion_of
from ..link.telemetry import Origin
from ..link.wire import Firmware, Message, mavlink
from ..localization.records import Place

_UNKNOWN = 65535


@dataclass(frozen=True)
class Readings:
    """What the autopilot believes, its sensors' errors included."""

    roll_deg: float
    pitch_deg: float
    yaw_deg: float
    above_home_m: float
    down_m_s: float = 0.0
    gnss: Place | None = None
    speed_m_s: float = 0.0  # the receiver's, along the heading
    flying: bool = True


def report(
    name: str, firmware: Firmware, boot_ms: int, readings: Readings, origin: Origin | None
) -> Message | None:
    """None for what this aircraft lacks, such as a rangefinder. The origin is also home."""
    angles_rad = [
        math.radians(angle) for angle in (readings.roll_deg, readings.pitch_deg, readings.yaw_deg)
    ]
    above_m, on_px4 = readings.above_home_m, firmware is Firmware.PX4
    above_sea_m = above_m + (origin.above_sea_m if origin else 0.0)
    match name:
        case "HEARTBEAT":
            mode = mavlink.MAV_MODE_FLAG_SAFETY_ARMED * readings.flying
            kind = mavlink.MAV_TYPE_QUADROTOR, firmware.value
            return mavlink.MAVLink_heartbeat_message(*kind, mode, 0, mavlink.MAV_STATE_ACTIVE, 3)
        case "EXTENDED_SYS_STATE":
            states = mavlink.MAV_LANDED_STATE_ON_GROUND, mavlink.MAV_LANDED_STATE_IN_AIR
            return mavlink.MAVLink_extended_sys_state_message(0, states[readings.flying])
        case "ATTITUDE":
            return mavlink.MAVLink_attitude_message(boot_ms, *angles_rad, 0, 0, 0)
        case "ATTITUDE_QUATERNION":
            quaternion = quaternion_of(*angles_rad)
            return mavlink.MAVLink_attitude_quaternion_message(boot_ms, *quaternion, 0, 0, 0)
        case "GLOBAL_POSITION_INT" if readings.gnss or not on_px4:  # a lost PX4 may send none
            # Its coordinates stay at the origin, as stale as a lost ArduPilot's.
            where = _integers(origin)[:2] if origin else (0, 0)
            heights_mm = round(above_sea_m * 1000), round(above_m * 1000)
            motion = 0, 0, round(readings.down_m_s * 100), _UNKNOWN
            return mavlink.MAVLink_global_position_int_message(
                boot_ms, *where, *heights_mm, *motion
            )
        case "ALTITUDE" if on_px4:
            heights_m = above_sea_m, above_sea_m, above_m, above_m, math.nan, math.nan
            return mavlink.MAVLink_altitude_message(boot_ms * 1000, *heights_m)
        case "SCALED_PRESSURE":
            pressure_hpa = 1013.25 * (1 - 2.25577e-5 * above_sea_m) ** 5.25588
            return mavlink.MAVLink_scaled_pressure_message(boot_ms, pressure_hpa, 0, 1500)
        case "GPS_RAW_INT":
            return _gps(boot_ms, readings, above_sea_m)
        case "GPS_GLOBAL_ORIGIN" if origin:
            return mavlink.MAVLink_gps_global_origin_message(*_integers(origin))
    return None


def _integers(origin: Origin) -> tuple[int, int, int]:
    return round(origin.lat_deg * 1e7), round(origin.lon_deg * 1e7), round(origin.above_sea_m * 1e3)


def _gps(boot_ms: int, readings: Readings, above_sea_m: float) -> Message:
    fix = readings.gnss
    if fix is None:
        return mavlink.MAVLink_gps_raw_int_message(0, 1, 0, 0, 0, *[_UNKNOWN] * 4, 0)
    place = round(fix.lat_deg * 1e7), round(fix.lon_deg * 1e7), round(above_sea_m * 1000)
    motion = round(readings.speed_m_s * 100), round(readings.yaw_deg * 100) % 36000
    return mavlink.MAVLink_gps_raw_int_message(
        boot_ms * 1000, 3, *place, 90, 120, *motion, 14, h_acc=round(fix.sigma_m * 1000)
    )
