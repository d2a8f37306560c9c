"""MAVLink 2 framing. The dialect is imported directly, because `mavutil` starts as MAVLink 1."""

from enum import Enum
from typing import Any

from pymavlink.dialects.v20 import common as mavlink

__all__ = ["Firmware", "Message", "Wire", "mavlink"]

Message = Any  # one of pymavlink's generated classes, told apart by get_type()


class Firmware(Enum):
    """The value is the heartbeat's `autopilot` field."""

    ARDUPILOT = 3
    PX4 = 12

    def __str__(self) -> str:
        return "PX4" if self is Firmware.PX4 else "ArduPilot"


class Wire:
    """One end of a link. Not thread-safe: it counts the packets that it sends."""

    def __init__(self, system_id: int, component_id: int) -> None:
        self._codec = mavlink.MAVLink(None, system_id, component_id)
        self._codec.robust_parsing = True
        self.bad_bytes = 0

    def speak_as(self, system_id: int) -> None:
        self._codec.srcSystem = system_id

    def encode(self, message: Message) -> bytes:
        packet = bytes(message.pack(self._codec))
        self._codec.seq = (self._codec.seq + 1) % 256
        return packet

    def decode(self, data: bytes) -> list[Message]:
        """The known messages that `data` completes, in either version of the protocol."""
        messages = []
        for message in self._codec.parse_buffer(data) or ():
            if isinstance(message, mavlink.MAVLink_bad_data):
                self.bad_bytes += len(message.data)
            elif not isinstance(message, mavlink.MAVLink_unknown):
                messages.append(message)
        return messages
