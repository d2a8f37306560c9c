"""Asks the autopilot for telemetry, and asks again for whatever does not come."""

import math
from collections import Counter

from .wire import Firmware, Message, mavlink

_REVIEW_S = 1.0
# Every request is acknowledged, and ground stations show that. Most aircraft have no rangefinder.
_MAX_PATIENCE_S = 30.0
_ORIGIN_REFRESH_S = 5.0  # PX4's origin can move


def streams_hz(firmware: Firmware, *, gimbal: bool, failover: bool) -> dict[str, float]:
    rates_hz: dict[str, float] = {"ATTITUDE_QUATERNION": 50, "GPS_RAW_INT": 5}
    if firmware is Firmware.ARDUPILOT:
        # It refuses more than 0.8 of its loop's rate, and a plane's loop runs at 50 Hz.
        rates_hz |= {"ATTITUDE_QUATERNION": 40, "GLOBAL_POSITION_INT": 10}
    else:
        rates_hz |= {"ALTITUDE": 10, "GLOBAL_POSITION_INT": 2}
    rates_hz |= {"SCALED_PRESSURE": 10, "DISTANCE_SENSOR": 10, "EXTENDED_SYS_STATE": 5}
    if gimbal:
        rates_hz["GIMBAL_DEVICE_ATTITUDE_STATUS"] = 25
    if failover:
        rates_hz |= {"RC_CHANNELS": 10, "SYS_STATUS": 10}
    return rates_hz


class Requests:
    def __init__(self, target: tuple[int, int], rates_hz: dict[str, float]) -> None:
        self.rates_hz = dict(rates_hz)
        self._target = target
        self._heard: Counter[str] = Counter()
        self._asked: dict[str, tuple[float, float]] = {}  # when, and how long to wait
        self._reviewed_s = self._origin_asked_s = -math.inf

    def count(self, message: Message) -> None:
        self._heard[message.get_type()] += 1

    def start_over(self) -> None:
        """Drops the patience that built up while nothing could arrive."""
        self._asked.clear()

    def due(self, now_s: float, *, has_origin: bool, has_version: bool) -> list[Message]:
        span_s = now_s - self._reviewed_s
        if span_s < _REVIEW_S:
            return []
        if span_s < math.inf and not self._heard["ATTITUDE_QUATERNION"]:
            self.rates_hz.setdefault("ATTITUDE", self.rates_hz["ATTITUDE_QUATERNION"])
        elif self._heard["ATTITUDE_QUATERNION"]:
            self.rates_hz.pop("ATTITUDE", None)

        commands = []
        for name, rate_hz in self.rates_hz.items():
            if self._heard[name] > rate_hz * span_s / 2:
                self._asked.pop(name, None)
            elif self._is_time(name, now_s):
                interval = mavlink.MAV_CMD_SET_MESSAGE_INTERVAL, name, 1e6 / rate_hz
                commands.append(_command(self._target, *interval))
        once = []
        if not has_origin or now_s - self._origin_asked_s >= _ORIGIN_REFRESH_S:
            self._origin_asked_s = now_s
            once.append("GPS_GLOBAL_ORIGIN")
        if not has_version and self._is_time("AUTOPILOT_VERSION", now_s):
            once.append("AUTOPILOT_VERSION")
        self._reviewed_s = now_s
        self._heard.clear()
        return commands + [request_once(self._target, name) for name in once]

    def _is_time(self, name: str, now_s: float) -> bool:
        asked_s, patience_s = self._asked.get(name, (-math.inf, _REVIEW_S / 2))
        if now_s - asked_s < patience_s:
            return False
        self._asked[name] = now_s, min(2 * patience_s, _MAX_PATIENCE_S)
        return True


def request_once(target: tuple[int, int], name: str) -> Message:
    return _command(target, mavlink.MAV_CMD_REQUEST_MESSAGE, name, 0.0)


def _command(target: tuple[int, int], command: int, name: str, interval_us: float) -> Message:
    message_id = getattr(mavlink, f"MAVLINK_MSG_ID_{name}")
    return mavlink.MAVLink_command_long_message(
        *target, command, 0, message_id, interval_us, 0, 0, 0, 0, 0
    )
