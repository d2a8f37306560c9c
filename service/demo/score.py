"""What the autopilot received, against where the aircraft truly was."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ...engines.arrays import Floats, Mask
from ...maps.geodesy import MapFrame
from ..flightlog.trajectory import Truth
from .estimator_input import Fused

# A position is wrong when it is beyond both.
_WRONG_M = 5.0
_WRONG_SIGMAS = 4.0


def is_wrong(errors_m: Floats, sigmas_m: Floats) -> Mask:
    return ~((errors_m <= _WRONG_M) | (errors_m <= _WRONG_SIGMAS * sigmas_m))


@dataclass(frozen=True)
class Score:
    """One row for each position received. There is at least one."""

    arrivals_s: Floats  # (N,) since the first frame
    received_m: Floats  # (N, 2) east, north
    errors_m: Floats  # (N,)
    sigmas_m: Floats  # (N,)
    duration_s: float

    @classmethod
    def of(
        cls,
        fused: Sequence[Fused],
        truth: Callable[[float], Truth],
        frame: MapFrame,
        started_s: float,
        duration_s: float,
    ) -> "Score":
        received_m = np.array([frame.to_grid(one.lat_deg, one.lon_deg) for one in fused])
        poses = [truth(one.time_s).pose for one in fused]
        misses_m = received_m - [(pose.east_m, pose.north_m) for pose in poses]
        arrivals_s = np.array([one.arrival_s for one in fused]) - started_s
        sigmas_m = np.array([one.sigma_m for one in fused])
        return cls(arrivals_s, received_m, np.hypot(*misses_m.T), sigmas_m, duration_s)

    @property
    def wrong(self) -> int:
        return int(np.count_nonzero(is_wrong(self.errors_m, self.sigmas_m)))

    def figures(self) -> dict[str, str]:
        # To the end of the flight, so that a feed that stops early cannot look steady.
        gaps_s = np.diff(self.arrivals_s, append=max(self.duration_s, self.arrivals_s[-1]))
        count = len(self.arrivals_s)
        rms_m = math.sqrt(np.mean(self.errors_m**2))
        return {
            "Positions received": f"{count}, at {count / max(gaps_s.sum(), 0.1):.1f} Hz",
            "Error": f"{rms_m:.2f} m RMS, {self.errors_m.max():.2f} m at worst",
            "Stated sigma": f"{np.median(self.sigmas_m):.2f} m (median)",
            "Wrong positions": str(self.wrong),
            "First fix after": f"{self.arrivals_s[0]:.1f} s",
            "Longest gap": f"{1000 * gaps_s.max():.0f} ms",
        }
