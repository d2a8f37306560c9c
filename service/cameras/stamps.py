"""From a source's own stamps to the monotonic clock."""

import math

_MAX_DRIVER_AGE_S = 10.0
_MAX_DRIFT = 0.002  # between two clocks; enough for a camera that calls 29.97 frames a second 30


def driver_time_s(stamp_s: float, arrival_s: float) -> float:
    """Most V4L2 drivers stamp on the monotonic clock, which hides any wait in their queue."""
    return stamp_s if 0 <= arrival_s - stamp_s < _MAX_DRIVER_AGE_S else arrival_s


class StreamClock:
    """Places stamps by the promptest frame so far, so that one held up shows its true age."""

    def __init__(self) -> None:
        self._stamp_s = self._offset_s = math.inf

    def __call__(self, stamp_s: float, arrival_s: float) -> float:
        step_s, self._stamp_s = stamp_s - self._stamp_s, stamp_s
        # Without a step forward it has restarted, or has no stamps.
        allowed_s = self._offset_s + _MAX_DRIFT * step_s if step_s > 0 else math.inf
        self._offset_s = min(allowed_s, arrival_s - stamp_s)
        return stamp_s + self._offset_s
