"""The ground stations' log format: each packet after its Unix time in microseconds, big-endian."""

import time

from pymavlink.dialects.v20 import common as mavlink


class TlogEncoder:
    def __init__(self) -> None:
        # Read once, so that a step of the wall clock does not tear the log.
        self.epoch_s = time.time() - time.monotonic()
        self.armed: bool | None = None  # None until an autopilot's heartbeat
        self._codec = mavlink.MAVLink(None)
        self._codec.robust_parsing = True

    def encode(self, time_s: float, data: bytes) -> bytes:
        """The entries for the packets that `data` completes. Line noise is left out."""
        stamp = max(round((self.epoch_s + time_s) * 1e6), 0).to_bytes(8, "big")
        entries = []
        for message in self._codec.parse_buffer(data) or ():
            kind = message.get_type()
            if kind == "HEARTBEAT" and message.autopilot != mavlink.MAV_AUTOPILOT_INVALID:
                self.armed = bool(message.base_mode & mavlink.MAV_MODE_FLAG_SAFETY_ARMED)
            if kind not in ("BAD_DATA", "SETUP_SIGNING"):  # the second holds the secret key
                entries.append(stamp + message.get_msgbuf())
        return b"".join(entries)
