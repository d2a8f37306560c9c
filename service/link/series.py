"""The last few seconds of one sensor, readable at any moment between its samples."""

from bisect import bisect_left
from collections import deque
from collections.abc import Sequence

import numpy as np

from ...engines.arrays import Floats

_LENGTH = 1024  # five seconds at PX4's fastest attitude rate


class Series:
    def __init__(self, *, max_gap_s: float, hold_s: float) -> None:
        """Interpolates across gaps up to `max_gap_s`; else a sample stands for `hold_s`."""
        self._max_gap_s = max_gap_s
        self._hold_s = hold_s
        self._times_s: deque[float] = deque(maxlen=_LENGTH)
        self._values: deque[Floats] = deque(maxlen=_LENGTH)

    @property
    def newest_s(self) -> float:
        return self._times_s[-1] if self._times_s else -np.inf

    @property
    def newest(self) -> Floats | None:
        return self._values[-1] if self._values else None

    def add(self, time_s: float, values: Floats | Sequence[float]) -> None:
        """Samples that are out of order or not finite are dropped."""
        if time_s > self.newest_s and np.isfinite(values).all():
            self._times_s.append(time_s)
            self._values.append(np.array(values, float))

    def clear(self) -> None:
        self._times_s.clear()
        self._values.clear()

    def at(self, time_s: float) -> Floats | None:
        times_s, after = self._times_s, bisect_left(self._times_s, time_s)
        if 0 < after < len(times_s):
            gap_s = times_s[after] - times_s[after - 1]
            if gap_s <= self._max_gap_s:
                share = (time_s - times_s[after - 1]) / gap_s
                return (1 - share) * self._values[after - 1] + share * self._values[after]
        for near in (after, after - 1):
            if 0 <= near < len(times_s) and abs(times_s[near] - time_s) <= self._hold_s:
                return self._values[near]
        return None


class Rotations(Series):
    """Quaternions. Between close samples a normalised blend is as good as the great circle."""

    def add(self, time_s: float, values: Floats | Sequence[float]) -> None:
        quaternion = np.array(values, float)
        if abs(np.linalg.norm(quaternion) - 1) < 0.01:
            # q and -q are one rotation, but their blend is none.
            flip = self.newest is not None and self.newest @ quaternion < 0
            super().add(time_s, -quaternion if flip else quaternion)
