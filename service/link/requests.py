"""Asks the autopilot for telemetry, and asks again for whatever does not come."""

import math
from collections import Counter

from .wire import Message, mavlink

_RATES_HZ = {
    mavlink.MAVLINK_MSG_ID_ATTITUDE_QUATERNION: 50,
    mavlink.MAVLINK_MSG_ID_GLOBAL_POSITION_INT: 10,
    mavlink.MAVLINK_MSG_ID_DISTANCE_SENSOR: 10,
    mavlink.MAVLINK_MSG_ID_GPS_RAW_INT: 5,
}
_GIMBAL_HZ = 25
_REVIEW_S = 1.0
# Every request is acknowledged, and ground stations show that. Most aircraft have no rangefinder.
_MAX_PATIENCE_S = 30.0
_ORIGIN_REFRESH_S = 5.0  # PX4's origin can move


class Requests:
    def __init__(self, system_id: int, component_id: int, *, gimbal: bool) -> None:
        self._target = system_id, component_id
        self._rates_hz = dict(_RATES_HZ)
        if gimbal:
            self._rates_hz[mavlink.MAVLINK_MSG_ID_GIMBAL_DEVICE_ATTITUDE_STATUS] = _GIMBAL_HZ
        self._heard: Counter[int] = Counter()
        self._asked: dict[int, tuple[float, float]] = {}  # when, and how long to wait
        self._reviewed_s = self._origin_asked_s = -math.inf

    def count(self, message: Message) -> None:
        self._heard[message.get_msgId()] += 1

    def due(self, now_s: float, *, has_origin: bool, has_home: bool) -> list[Message]:
        span_s = now_s - self._reviewed_s
        if span_s < _REVIEW_S:
            return []
        commands = []
        for message_id, rate_hz in self._rates_hz.items():
            asked_s, patience_s = self._asked.get(message_id, (-math.inf, _REVIEW_S / 2))
            if self._heard[message_id] > rate_hz * span_s / 2:
                self._asked.pop(message_id, None)
            elif now_s - asked_s >= patience_s:
                self._asked[message_id] = now_s, min(2 * patience_s, _MAX_PATIENCE_S)
                interval = mavlink.MAV_CMD_SET_MESSAGE_INTERVAL, message_id, 1e6 / rate_hz
                commands.append(self._command(*interval))
        if not has_origin or now_s - self._origin_asked_s >= _ORIGIN_REFRESH_S:
            self._origin_asked_s = now_s
            commands.append(self._once(mavlink.MAVLINK_MSG_ID_GPS_GLOBAL_ORIGIN))
        if not has_home:
            commands.append(self._once(mavlink.MAVLINK_MSG_ID_HOME_POSITION))
        self._reviewed_s = now_s
        self._heard.clear()
        return commands

    def _once(self, message_id: int) -> Message:
        return self._command(mavlink.MAV_CMD_REQUEST_MESSAGE, message_id)

    def _command(self, command: int, message_id: int, interval_us: float = 0.0) -> Message:
        return mavlink.MAVLink_command_long_message(
            *self._target, command, 0, message_id, interval_us, 0, 0, 0, 0, 0
        )
