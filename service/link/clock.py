"""The autopilot's time since boot against our own steady clock, through TIMESYNC."""

from collections import deque

from .wire import Message, mavlink

# Half of a round trip bounds the offset's error, and 50 ms of a brisk turn is already degrees.
_MAX_ROUND_TRIP_S = 0.1
_MEMORY_S = 10.0  # crystals part by under a millisecond in this time
_DRIFT_S = 0.005


class BootClock:
    def __init__(self) -> None:
        self._asked_ns: deque[int] = deque(maxlen=8)
        self._trips: deque[tuple[float, float, float]] = deque(maxlen=64)  # length, offset, when

    def request(self, now_s: float) -> Message:
        self._asked_ns.append(round(now_s * 1e9))
        return mavlink.MAVLink_timesync_message(0, self._asked_ns[-1])

    def handle(self, message: Message, now_s: float) -> None:
        """Takes replies to our requests. The autopilot's own go unanswered on purpose: PX4 would
        switch from arrival times to our stamps in mid-flight."""
        if message.tc1 == 0 or message.ts1 not in self._asked_ns:
            return
        sent_s = message.ts1 / 1e9
        length_s, offset_s = now_s - sent_s, message.tc1 / 1e9 - (sent_s + now_s) / 2
        if self._trips:
            best_length_s, best_offset_s, _ = min(self._trips)
            # No split of the two trips explains a larger difference: a clock has stepped.
            if abs(offset_s - best_offset_s) > (length_s + best_length_s) / 2 + _DRIFT_S:
                self._trips.clear()
        if length_s <= _MAX_ROUND_TRIP_S:
            self._trips.append((length_s, offset_s, now_s))

    def boot_s(self, time_s: float) -> float | None:
        """What the autopilot's clock read at our `time_s`, by the fastest recent round trip."""
        recent = [trip for trip in self._trips if time_s - trip[2] < _MEMORY_S]
        return time_s + min(recent)[1] if recent else None
