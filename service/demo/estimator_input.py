"""What ArduPilot and PX4 make of each of our outputs, under the parameters that they are given.

It shares no arithmetic with the link, so that a mistake there cannot cancel out here.
"""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import cv2
import numpy as np
from pyproj import Geod

from ..link.wire import Firmware, Message

_LOCAL_NED, _BODY_FRD, _LOCAL_FRD = 1, 12, 20
_PX4_EARTH = Geod(a=6_371_000, f=0)
_PX4_ESTIMATORS = (0, 1, 2, 3)  # unknown, naive, vision, visual-inertial
_IGNORE_ALTITUDE, _IGNORE_HDOP, _IGNORE_VELOCITY = 1, 2, 8


@dataclass(frozen=True)
class Fused:
    """A position that the autopilot would have steered by."""

    arrival_s: float
    time_s: float  # the moment that the autopilot takes it to describe
    lat_deg: float
    lon_deg: float
    down_m: float
    sigma_m: float  # as the message states it
    velocity_ned_m_s: tuple[float, ...] | None
    reset_counter: int


class EstimatorInput:
    def __init__(self, firmware: Firmware, parameters: Mapping[str, float]) -> None:
        self.fused: list[Fused] = []
        self.refused: Counter[str] = Counter()
        self.arrivals_s: list[float] = []  # of all that passed the frame check, fused or not
        self._firmware = firmware
        self.receiver: Message | None = None  # the latest GPS_INPUT
        self._parameters = parameters
        self._least_lag_s = math.inf
        self._last_s = -math.inf
        self._fusing = False

    def healthy(self, now_s: float) -> bool:
        """ArduPilot's arming check."""
        return bool(self.arrivals_s) and now_s - self.arrivals_s[-1] < 0.3

    def handle(
        self, message: Message, now_s: float, origin_deg: tuple[float, float] | None
    ) -> None:
        on_ardupilot, setting = self._firmware is Firmware.ARDUPILOT, self._parameters.get
        match message.get_type():
            case "ODOMETRY" if setting("VISO_TYPE" if on_ardupilot else "EKF2_EV_CTRL") == 1:
                self._handle_odometry(message, now_s, origin_deg)
            case "GPS_INPUT" if setting("GPS2_TYPE") == 14 and message.gps_id == 1:
                self._handle_receiver(message, now_s)
            case "GLOBAL_POSITION_SENSOR" if setting("EKF2_AGP0_CTRL") == 1 and (
                0 != message.id == setting("EKF2_AGP0_ID")
            ):
                # Stamped on arrival, and believed whatever its flags say.
                self.arrivals_s.append(now_s)
                time_s = now_s - self._parameters["EKF2_AGP0_DELAY"] / 1000
                # When its delayed filter gets there, PX4 compares it with the present position.
                time_s += self._parameters["EKF2_DELAY_MAX"] / 1000
                place = message.lat / 1e7, message.lon / 1e7, math.nan, message.eph
                self.fused.append(Fused(now_s, time_s, *place, None, 0))
            case _:
                self.refused["not enabled"] += 1

    def receiver_passes(self, lat_deg: float, lon_deg: float, above_sea_m: float) -> bool:
        """ArduPilot's checks of a second receiver before arming, against where the first is."""
        fix, recent_s = self.receiver, np.diff(self.arrivals_s[-10:])
        if fix is None or fix.fix_type < 3 or fix.ignore_flags & (_IGNORE_ALTITUDE | _IGNORE_HDOP):
            return False
        gap_m = _PX4_EARTH.inv(lon_deg, lat_deg, fix.lon / 1e7, fix.lat / 1e7)[2]
        return bool(
            math.hypot(gap_m, fix.alt - above_sea_m) <= 50
            and len(recent_s)
            and recent_s.mean() < 0.215
            and fix.satellites_visible >= 6
            and fix.hdop <= 2.5
            and fix.horiz_accuracy <= 5
            and fix.vert_accuracy <= 7.5
            and fix.speed_accuracy <= 1
        )

    def _handle_receiver(self, message: Message, now_s: float) -> None:
        self.arrivals_s.append(now_s)
        self.receiver = message
        if message.fix_type < 3:
            self.refused["no position"] += 1
        elif message.time_week:
            self.refused["would set the clock"] += 1
        elif now_s - self._last_s <= 0.05:
            self.refused["too soon"] += 1
        else:
            self._last_s = now_s
            time_s = now_s - (self._parameters["GPS2_DELAY_MS"] or 200) / 1000
            place = message.lat / 1e7, message.lon / 1e7, math.nan, message.horiz_accuracy
            ignored = message.ignore_flags & _IGNORE_VELOCITY  # and so fused as zero
            velocity = (0.0, 0.0) if ignored else (message.vn, message.ve)
            self.fused.append(Fused(now_s, time_s, *place, velocity, 0))

    def _handle_odometry(
        self, message: Message, now_s: float, origin_deg: tuple[float, float] | None
    ) -> None:
        on_ardupilot = self._firmware is Firmware.ARDUPILOT
        time_s = self._corrected_s(message, now_s) if on_ardupilot else now_s
        check = self._check_ardupilot if on_ardupilot else self._check_px4
        refusal = check(message, now_s, time_s)
        if refusal or origin_deg is None:
            self.refused[refusal or "no origin"] += 1
            return

        locate = _ardupilot_place if on_ardupilot else _px4_place
        self.fused.append(
            Fused(
                now_s,
                time_s
                - self._parameters["VISO_DELAY_MS" if on_ardupilot else "EKF2_EV_DELAY"] / 1e3,
                *locate(origin_deg, message.x, message.y),
                message.z,
                math.sqrt((message.pose_covariance[0] + message.pose_covariance[6]) / 2),
                _velocity_ned(message) if on_ardupilot else None,  # EKF2_EV_CTRL=1 fuses none
                message.reset_counter,
            )
        )

    def _corrected_s(self, message: Message, now_s: float) -> float:
        """ArduPilot removes the delay beyond its fastest packet's, up to half a second."""
        sent_s: float = message.time_usec / 1e6
        self._least_lag_s = max(min(self._least_lag_s, now_s - sent_s), now_s - sent_s - 0.5)
        return sent_s + self._least_lag_s

    def _check_ardupilot(self, message: Message, now_s: float, time_s: float) -> str | None:
        if (message.frame_id, message.child_frame_id) != (_LOCAL_FRD, _BODY_FRD):
            return "wrong frame"
        self.arrivals_s.append(now_s)
        variances = [message.pose_covariance[entry] for entry in (0, 6, 11, 15, 18, 20)]
        if not math.isnan(variances[0]) and math.isnan(sum(variances)):
            return "bad covariance"
        if message.quality < self._parameters["VISO_QUAL_MIN"]:
            return "low quality"
        if math.isnan(message.x + message.y + message.z):
            return "no position"
        if time_s - self._last_s < 0.02:
            return "too soon"
        self._last_s = time_s
        return None

    def _check_px4(self, message: Message, now_s: float, time_s: float) -> str | None:
        """There is no check of quality: whatever holds a position is believed."""
        if message.frame_id != _LOCAL_NED or message.estimator_type not in _PX4_ESTIMATORS:
            return "wrong frame"
        self.arrivals_s.append(now_s)
        if not math.isfinite(message.x + message.y + message.z):
            return "no position"
        gap_s, self._last_s = time_s - self._last_s, time_s
        self._fusing = gap_s < (0.4 if self._fusing else 0.2)
        return None if self._fusing else "not started"


def _ardupilot_place(
    origin_deg: tuple[float, float], north_m: float, east_m: float
) -> tuple[float, float]:
    deg_per_m = 89.83204953368922e-7
    rise_deg = north_m * deg_per_m
    middle_rad = math.radians(origin_deg[0] + rise_deg / 2)
    lon_deg = origin_deg[1] + east_m * deg_per_m / math.cos(middle_rad)
    return origin_deg[0] + rise_deg, math.remainder(lon_deg, 360)


def _px4_place(
    origin_deg: tuple[float, float], north_m: float, east_m: float
) -> tuple[float, float]:
    bearing_deg, range_m = math.degrees(math.atan2(east_m, north_m)), math.hypot(north_m, east_m)
    lon_deg, lat_deg, _ = _PX4_EARTH.fwd(origin_deg[1], origin_deg[0], bearing_deg, range_m)
    return lat_deg, lon_deg


def _velocity_ned(message: Message) -> tuple[float, ...] | None:
    body_m_s, axis = np.array([message.vx, message.vy, message.vz]), np.array(message.q[1:])
    if np.isnan(body_m_s).any():
        return None
    sine = float(np.linalg.norm(axis))
    turn_rad = axis / max(sine, 1e-12) * 2 * math.atan2(sine, message.q[0])
    return tuple((cv2.Rodrigues(turn_rad)[0] @ body_m_s).tolist())
