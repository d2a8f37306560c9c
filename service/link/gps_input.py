"""GPS_INPUT: Pilotage as ArduPilot's second receiver."""

from ..localization.records import Place, Velocity
from .parameters import RECEIVER_ID
from .wire import Message, mavlink

# The least that passes ArduPilot's start checks. It prefers the receiver with more satellites,
# so a generous count could displace the real one.
_SATELLITES = 6
_DOP = 1.0
_HEIGHT_SIGMA_M = 5.0
_PARKED_SPEED_SIGMA_M_S = 0.5
# The camera's velocity holds the rate of the EKF's own tilt error, so trusting it sets a copter
# swinging. But past 1.3 ArduPilot's checks fail, and past 1.5 it announces a GPS glitch.
_FLYING_SPEED_SIGMA_M_S = 1.25
_ALL_IGNORED = 0xFF
# Week 0 has ArduPilot go by arrival times. Any other would also set its clock.
_WEEK = 0, 0


def gps_input(
    now_s: float, place: Place, above_sea_m: float, velocity: Velocity, *, parked: bool
) -> Message:
    """There is no form without a velocity: ArduPilot would fuse zero in its place."""
    return mavlink.MAVLink_gps_input_message(
        round(now_s * 1e6),
        RECEIVER_ID,
        mavlink.GPS_INPUT_IGNORE_FLAG_VEL_VERT,
        *_WEEK,
        mavlink.GPS_FIX_TYPE_3D_FIX,
        round(place.lat_deg * 1e7),
        round(place.lon_deg * 1e7),
        above_sea_m,
        _DOP,
        _DOP,
        velocity.north_m_s,
        velocity.east_m_s,
        0.0,
        _PARKED_SPEED_SIGMA_M_S if parked else _FLYING_SPEED_SIGMA_M_S,
        place.sigma_m,
        _HEIGHT_SIGMA_M,
        _SATELLITES,
    )


def no_fix(now_s: float) -> Message:
    """Silence would leave the last fix standing for 4 s."""
    head = round(now_s * 1e6), RECEIVER_ID, _ALL_IGNORED, *_WEEK, mavlink.GPS_FIX_TYPE_NO_FIX
    return mavlink.MAVLink_gps_input_message(*head, *[0] * 12)
