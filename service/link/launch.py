"""A start without GNSS: the launch point is the position until the aircraft leaves it."""

import logging
import math

from ...maps.geodesy import distance_m
from ..config import LaunchSettings
from ..localization.records import Place
from .vehicle import Vehicle
from .wire import Message, mavlink

log = logging.getLogger(__name__)

_LISTEN_S = 1.5  # for an origin, a position or a fix that would speak against it
_REPEAT_S = 1.0
_ELSEWHERE_M = 30.0
_MAX_HEIGHT_M = 10.0  # a barometer drifts by less while the aircraft waits
# A camera that rests on the ground sees nothing, so the point must outlast the first metres.
_LIFT_OFF_S = 1.5
_ACCELERATION_M_S2 = 3.0


class Launch:
    """Once the aircraft has been anywhere else, the point is never used again."""

    def __init__(self, settings: LaunchSettings | None) -> None:
        self._settings = settings
        self._parked_s = self._origin_sent_s = -math.inf

    def retire(self, why: str) -> None:
        if self._settings:
            log.info("No longer using the launch point: %s", why)
            self._settings = None

    def watch(self, now_s: float, heard_for_s: float, vehicle: Vehicle, height_m: float) -> None:
        point = self._settings
        if point is None or vehicle.armed is None:
            return
        believed = vehicle.believed_deg
        gap_m = distance_m(*believed, point.lat_deg, point.lon_deg) if believed else 0.0
        if gap_m > _ELSEWHERE_M + 3 * point.sigma_m:
            self.retire(f"the autopilot is {gap_m:.0f} m from it")
        elif heard_for_s < _LISTEN_S:
            return
        elif vehicle.parked and height_m < _MAX_HEIGHT_M:
            self._parked_s = now_s
        elif now_s - self._parked_s > _LIFT_OFF_S:
            self.retire("the aircraft has taken off")

    def place(self, time_s: float) -> Place | None:
        point, gone_s = self._settings, max(time_s - self._parked_s, 0.0)
        if point is None or gone_s > _LIFT_OFF_S:
            return None
        sigma_m = math.hypot(point.sigma_m, _ACCELERATION_M_S2 * gone_s**2 / 2)
        return Place(point.lat_deg, point.lon_deg, sigma_m)

    def holds(self, now_s: float) -> bool:
        """Whether the last `watch` found the aircraft standing on it."""
        return self._settings is not None and self._parked_s == now_s

    def set_origin(self, now_s: float, system_id: int) -> list[Message]:
        point = self._settings
        if point is None or now_s - self._origin_sent_s < _REPEAT_S:
            return []
        if self._origin_sent_s == -math.inf:
            log.info("Setting the autopilot's origin to the launch point")
        self._origin_sent_s = now_s
        where = (
            round(point.lat_deg * 1e7),
            round(point.lon_deg * 1e7),
            round(point.altitude_m * 1e3),
        )
        return [mavlink.MAVLink_set_gps_global_origin_message(system_id, *where)]
