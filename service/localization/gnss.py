"""Compares vision with GNSS: learns the map's offset once, then watches for a parting."""

import math
from dataclasses import replace

import numpy as np

from ...engines.arrays import Floats
from .records import GnssAgreement

# A drift of 0.2 m/s hides 2 m in this much learning, so the alarm comes at about 18 m.
_LEARNING_S = 20.0
_ALARM_GAP_M = 15.0
_ALARM_SIGMAS = 3.0
_CLEAR_GAP_M = 9.0
_SMOOTHING_S = 3.0


class GnssMonitor:
    def __init__(self, max_offset_m: float) -> None:
        self._max_offset_m = max_offset_m
        self._smooth_m = np.zeros(2)
        self.agreement = GnssAgreement()
        self.forget_offset()

    def forget_offset(self) -> None:
        """For a new map. An alarm stands, and while it does GNSS is not fit to learn from."""
        alarm = self.agreement.alarm
        self._learning_s = 0.0
        self._total_m, self._count = np.zeros(2), 0
        self._learned_s = 0.0  # the part of the learning in which there was something to learn
        # Part of the offset was vision's own error, chiefly tilt, which turns with the nose.
        self.offset_variance_m2 = 0.0
        self.agreement = GnssAgreement(settled=alarm, alarm=alarm)

    @property
    def offset_m(self) -> Floats:
        return np.array([self.agreement.offset_east_m, self.agreement.offset_north_m])

    def update(self, dt_s: float, gap_m: Floats | None, sigma_m: float, is_fix: bool) -> None:
        """`gap_m` is GNSS less vision, or None unless both have a position.

        `sigma_m` is vision's own, without the map's offset.
        """
        if self._count and not self.agreement.settled:
            # By the clock, not by fixes: a pause between them would give a drift longer to hide.
            self._learning_s += dt_s
            self.agreement = replace(self.agreement, settled=self._learning_s >= _LEARNING_S)
        if gap_m is None:
            # An alarm stands until the two are seen to agree.
            self.agreement = replace(self.agreement, gap_m=None)
            self._smooth_m *= self.agreement.alarm
            return
        if is_fix and not self.agreement.settled:
            self._learn(gap_m, sigma_m, dt_s)
        left_m = gap_m - self.offset_m
        self._smooth_m += (1 - math.exp(-dt_s / _SMOOTHING_S)) * (left_m - self._smooth_m)
        raised_m = max(_ALARM_GAP_M, _ALARM_SIGMAS * sigma_m)
        alarm = math.hypot(*self._smooth_m) > (_CLEAR_GAP_M if self.agreement.alarm else raised_m)
        self.agreement = replace(self.agreement, gap_m=math.hypot(*left_m), alarm=alarm)

    def _learn(self, gap_m: Floats, sigma_m: float, dt_s: float) -> None:
        # A gap past the bound is not the map's doing, so none of it is taken up.
        if math.hypot(*gap_m) > self._max_offset_m:
            return
        self._total_m += gap_m
        self._count += 1
        self._learned_s += dt_s
        mean_m = self._total_m / self._count
        # A brief gap that vision's own error would explain is not worth keeping for a whole flight.
        doubt_m2 = 2 * sigma_m**2 * max(1 - self._learned_s / _LEARNING_S * 2, 0.0)
        share = max(1 - doubt_m2 / max(float(mean_m @ mean_m), 1e-9), 0.0)
        self.offset_variance_m2 = (share * sigma_m) ** 2
        east_m, north_m = (share * mean_m).tolist()
        self.agreement = replace(self.agreement, offset_east_m=east_m, offset_north_m=north_m)
