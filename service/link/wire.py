"""MAVLink 2 framing. The dialect is imported directly, because `mavutil` starts as MAVLink 1."""

import time
from collections import Counter
from collections.abc import Callable
from enum import Enum
from typing import Any

from pymavlink.dialects.v20 import common as mavlink

__all__ = ["Firmware", "Message", "Wire", "mavlink"]

_SIGNING_EPOCH_S = 1_420_070_400  # 2015

Message = Any  # one of pymavlink's generated classes, told apart by get_type()


class Firmware(Enum):
    """The value is the heartbeat's `autopilot` field."""

    ARDUPILOT = 3
    PX4 = 12

    def __str__(self) -> str:
        return "PX4" if self is Firmware.PX4 else "ArduPilot"


class _Codec(mavlink.MAVLink):  # type: ignore[misc]
    def check_signature(self, packet: bytearray, system_id: int, component_id: int) -> bool:
        """pymavlink keeps the time stamp of a packet that fails. No checksum covers that stamp,
        so one flipped bit would have every later packet refused as a replay."""
        stamps = dict(self.signing.stream_timestamps)
        passed = bool(super().check_signature(packet, system_id, component_id))
        if not passed:
            self.signing.stream_timestamps = stamps
        return passed


class Wire:
    """One end of a link. Not thread-safe: it counts the packets that it sends."""

    def __init__(
        self,
        system_id: int,
        component_id: int,
        *,
        key: bytes | None = None,
        tap: Callable[[bytes], None] | None = None,
    ) -> None:
        """With a key it signs what it sends, and takes nothing that is not signed."""
        self.bad_bytes = self.bad_signatures = 0
        self.heard: Counter[str] = Counter()  # from the system that it speaks as
        self._tap = tap or (lambda _: None)
        self._codec = _Codec(None, system_id, component_id)
        self._codec.robust_parsing = True
        signing = self._codec.signing
        signing.secret_key, signing.sign_outgoing = key, key is not None
        signing.link_id = component_id
        # Only a start: from here on it follows the newest stamp heard, never the wall clock.
        signing.timestamp = max(round((time.time() - _SIGNING_EPOCH_S) * 1e5), 0)

    def speak_as(self, system_id: int) -> None:
        self._codec.srcSystem = system_id

    def start_over(self) -> None:
        """For a peer that may have rebooted, and whose stamps may then have stepped back."""
        self._codec.signing.stream_timestamps.clear()

    def encode(self, message: Message) -> bytes:
        packet = bytes(message.pack(self._codec))
        self._codec.seq = (self._codec.seq + 1) % 256
        self._tap(packet)
        return packet

    def decode(self, data: bytes) -> list[Message]:
        """The known messages that `data` completes, in either version of the protocol."""
        messages = []
        for message in self._codec.parse_buffer(data) or ():
            if isinstance(message, mavlink.MAVLink_bad_data):
                self.bad_bytes += len(message.data)
                self.bad_signatures += message.reason == "Invalid signature"
                continue
            self._tap(bytes(message.get_msgbuf()))
            if not isinstance(message, mavlink.MAVLink_unknown):
                self.heard[message.get_type()] += message.get_srcSystem() == self._codec.srcSystem
                messages.append(message)
        return messages
