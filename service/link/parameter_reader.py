"""Reads the autopilot's parameters by name. It never writes one."""

import math
import struct
from collections.abc import Iterable

from .wire import Firmware, Message, mavlink

_AT_ONCE = 6  # ArduPilot queues 20 requests and drops the rest
_FIRST_WAIT_S = 0.1
_BACKOFF = 1.5
_TRIES = 5  # the only sign that a parameter does not exist is silence: here, 0.8 s of it
_REFRESH_S = 30.0  # both autopilots broadcast a change, but a packet can be lost


class ParameterReader:
    def __init__(self, firmware: Firmware, target: tuple[int, int]) -> None:
        self.values: dict[str, float] = {}
        self._firmware = firmware
        self._target = target
        self._asked: dict[str, tuple[int, float]] = {}  # unanswered tries, and when next

    def settled(self, names: Iterable[str]) -> bool:
        """Whether each is either known or taken to be missing."""
        return all(n in self.values or self._asked.get(n, (0, 0))[0] >= _TRIES for n in names)

    def refresh(self) -> None:
        """Asks for everything again. What is known stands until then."""
        self._asked = {name: (min(n, _TRIES), -math.inf) for name, (n, _) in self._asked.items()}

    def handle(self, message: Message, now_s: float) -> None:
        if message.get_type() != "PARAM_VALUE" or message.param_id not in self._asked:
            return
        if not self.values:  # until now it was not listening, so its silence meant nothing
            self._asked = dict.fromkeys(self._asked, (0, now_s + _FIRST_WAIT_S))
        value = message.param_value
        if self._firmware is Firmware.PX4 and message.param_type != mavlink.MAV_PARAM_TYPE_REAL32:
            (value,) = struct.unpack("<i", struct.pack("<f", value))  # packed bit for bit
        if math.isfinite(value):
            self.values[message.param_id] = value
            self._asked[message.param_id] = 0, now_s + _REFRESH_S

    def due(self, names: Iterable[str], now_s: float) -> list[Message]:
        waiting = sorted((*self._asked.get(name, (0, -math.inf)), name) for name in names)
        requests = []
        for tries, _, name in [entry for entry in waiting if entry[1] <= now_s][:_AT_ONCE]:
            wait_s = min(_FIRST_WAIT_S * _BACKOFF ** min(tries, 20), _REFRESH_S)
            self._asked[name] = tries + 1, now_s + wait_s
            requests.append(
                mavlink.MAVLink_param_request_read_message(*self._target, name.encode(), -1)
            )
        return requests
