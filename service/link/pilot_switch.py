"""The pilot's own choice of ArduPilot's source set, which no message reports directly."""

import re
from collections.abc import Mapping

from .wire import Message, mavlink

_OPTIONS = {channel: f"RC{channel}_OPTION" for channel in range(5, 17)}
_SOURCE_SET_OPTION = 90
_ALLOW_REVERSAL = 1 << 7  # in RC_OPTIONS
_VALID_US = range(801, 2200)
_LOW_US, _HIGH_US = 1200, 1800
_REST_MS = 350  # long enough for a radio failsafe to be declared and reported


class PilotSwitch:
    """Two witnesses: the autopilot's announcement can be lost, and a channel misses scripts."""

    def __init__(self, parameters: Mapping[str, float]) -> None:
        self._parameters = parameters
        self._heard = False
        self._sample: int | None = None
        self._sample_ms: int | None = None  # since when it has been so
        self._position: int | None = None
        self._radio_lost = False

    @property
    def names(self) -> list[str]:
        """The parameters that it needs."""
        channel = self._channel()
        return [*_OPTIONS.values(), *(["RC_OPTIONS", f"RC{channel}_REVERSED"] if channel else [])]

    @property
    def known(self) -> bool:
        return self._heard or self._channel() is None

    def lose_sight(self) -> None:
        self._heard, self._sample_ms = False, None

    def handle(self, message: Message) -> tuple[int, bool] | None:
        """The set that is now chosen, and whether the switch was seen to move there."""
        if message.get_type() == "STATUSTEXT":
            said = re.fullmatch(r"Using EKF Source Set ([123])", message.text)
            return (int(said[1]), True) if said else None
        if message.get_type() == "SYS_STATUS":
            # ArduPilot then ignores the switch, but still reports the receiver's preset pulses.
            failed = (
                message.onboard_control_sensors_present & ~message.onboard_control_sensors_health
            )
            self._radio_lost = bool(failed & mavlink.MAV_SYS_STATUS_SENSOR_RC_RECEIVER)
        channel = self._channel()
        if message.get_type() != "RC_CHANNELS" or channel is None:
            return None
        sample = None if self._radio_lost else self._read(message, channel)
        if sample != self._sample or self._sample_ms is None:
            self._sample, self._sample_ms = sample, message.time_boot_ms
        if message.time_boot_ms - self._sample_ms < _REST_MS:
            return None
        self._heard = True
        if self._sample in (None, self._position):
            return None
        moved, self._position = self._position is not None, self._sample
        return None if self._sample is None else (self._sample, moved)

    def _channel(self) -> int | None:
        found = self._parameters
        return next((c for c, n in _OPTIONS.items() if found.get(n) == _SOURCE_SET_OPTION), None)

    def _read(self, message: Message, channel: int) -> int | None:
        pulse_us = getattr(message, f"chan{channel}_raw")
        reversed_ = self._parameters.get(f"RC{channel}_REVERSED")
        options = self._parameters.get("RC_OPTIONS")
        if pulse_us not in _VALID_US or reversed_ is None or options is None:
            return None
        position = 1 if pulse_us < _LOW_US else 3 if pulse_us > _HIGH_US else 2
        return 4 - position if reversed_ and int(options) & _ALLOW_REVERSAL else position
