"""What ArduPilot and PX4 make of an ODOMETRY message, with the documented parameters set.

It shares no arithmetic with the link, so that a mistake there cannot cancel out here.
"""

import math
from collections import Counter
from dataclasses import dataclass

import cv2
import numpy as np
from pyproj import Geod

from ..link.wire import Firmware, Message

DELAY_S = 0.2  # VISO_DELAY_MS and EKF2_EV_DELAY

_LOCAL_NED, _BODY_FRD, _LOCAL_FRD = 1, 12, 20
_PX4_EARTH = Geod(a=6_371_000, f=0)
_PX4_ESTIMATORS = (0, 1, 2, 3)  # unknown, naive, vision, visual-inertial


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
    def __init__(self, firmware: Firmware, min_quality: int = 0) -> None:
        self.fused: list[Fused] = []
        self.refused: Counter[str] = Counter()
        self.arrivals_s: list[float] = []  # of all that passed the frame check, fused or not
        self._firmware = firmware
        self._min_quality = min_quality  # VISO_QUAL_MIN
        self._least_lag_s = math.inf
        self._last_s = -math.inf
        self._fusing = False

    def healthy(self, now_s: float) -> bool:
        """ArduPilot's arming check."""
        return bool(self.arrivals_s) and now_s - self.arrivals_s[-1] < 0.3

    def handle(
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
                time_s - DELAY_S,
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
        if message.quality < self._min_quality:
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
