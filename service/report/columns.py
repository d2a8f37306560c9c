"""A flight's outcomes as arrays, with NaN for what is unknown."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ...engines.arrays import Floats
from ..flightlog.score import Outcome, Rule
from ..localization.records import Status


class Columns:
    def __init__(self, outcomes: Sequence[Outcome], rule: Rule) -> None:
        def column(read: Callable[[Outcome], object]) -> Floats:
            return np.array([read(outcome) for outcome in outcomes], float)  # None becomes NaN

        def fields(part: str, *names: str) -> Floats:
            records = [getattr(outcome.estimate, part) for outcome in outcomes]
            return np.array([[getattr(r, name, None) for r in records] for name in names], float)

        self.time_s = column(lambda one: one.estimate.time_s)
        self.lat_deg, self.lon_deg, self.sigma_m = fields("place", "lat_deg", "lon_deg", "sigma_m")
        self.reference_deg = column(lambda one: one.reference or (math.nan, math.nan))  # (N, 2)
        self.error_m = column(lambda one: one.error_m)
        self.gnss_gap_m = column(lambda one: one.estimate.gnss.gap_m)
        self.above_ground_m = column(lambda one: one.estimate.above_ground_m)
        self.latency_ms = column(lambda one: one.latency_ms)
        self.placed = np.isfinite(self.lat_deg)
        self.fixed = column(lambda one: one.estimate.status is Status.FIX) > 0
        self.wrong = column(lambda one: rule.verdict(one) is False) > 0
        self.reasons = np.array([r.value if (r := o.estimate.reason) else "" for o in outcomes])
        self.sources = np.array([s.value if (s := o.estimate.source) else "" for o in outcomes])
        # Without a position they are only the filter's starting guesses.
        learned = fields(
            "calibration", "compass_deg", "height_scale", "mount_roll_deg", "mount_pitch_deg"
        )
        self.compass_deg, self.height_scale, self.mount_roll_deg, self.mount_pitch_deg = np.where(
            self.placed, learned, np.nan
        )
