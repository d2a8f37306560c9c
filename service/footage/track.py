"""What a log says of a whole flight, readable at any moment between its samples."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ...engines.arrays import Floats
from ..flightlog.folder import LatLon
from ..localization.records import Datum, Height

Sample = tuple[float, ...]  # the time in seconds, then the values

_LONGEST_GAP_S = 2.6  # subtitles come as seldom as once a second
_GAP_PERIODS = 2.6  # one sample may be lost


class Channel:
    """One sensor. Samples that are out of order or not finite are dropped."""

    def __init__(
        self, samples: Sequence[Sample] = (), *, least_gap_s: float = 0.0, degrees: bool = False
    ) -> None:
        """It bridges gaps in keeping with its usual rate, and any under `least_gap_s`."""
        table = np.array(samples, float) if samples else np.zeros((0, 1))
        table = table[np.isfinite(table).all(axis=1)]
        table = table[np.diff(np.maximum.accumulate(table[:, 0]), prepend=-np.inf) > 0]
        self.times_s: Floats = table[:, 0].copy()
        self.values: Floats = table[:, 1:]
        if degrees:
            self.values = np.unwrap(self.values, period=360, axis=0)
        period_s = float(np.median(np.diff(self.times_s))) if len(table) > 1 else 0.0
        self._gap_s = max(min(_GAP_PERIODS * period_s, _LONGEST_GAP_S), least_gap_s)
        self._hold_s = min(period_s, self._gap_s / 2)

    def __len__(self) -> int:
        return len(self.times_s)

    def over(self, times_s: Floats) -> Floats:
        """(N, K) values, which are NaN where they are unknown."""
        known_s = self.times_s
        if not len(known_s):
            return np.full((len(times_s), 1), np.nan)
        index = np.searchsorted(known_s, times_s)
        before, after = np.maximum(index - 1, 0), np.minimum(index, len(known_s) - 1)
        since_s, until_s = np.abs(times_s - known_s[before]), np.abs(known_s[after] - times_s)
        bridged = (before < after) & (since_s + until_s <= self._gap_s)
        share = np.where(bridged, since_s / (since_s + until_s + 1e-12), since_s > until_s)
        values = self.values[before] + share[:, None] * (self.values[after] - self.values[before])
        values[~bridged & (np.minimum(since_s, until_s) > self._hold_s)] = np.nan
        return np.asarray(values)

    def at(self, time_s: float) -> list[float] | None:
        values: list[float] = self.over(np.array([time_s]))[0].tolist()
        return values if np.isfinite(values[0]) else None


@dataclass(frozen=True)
class Track:
    """The parts that do not depend on how the camera is mounted."""

    heights: dict[Datum, Channel] = field(default_factory=dict)  # the most trusted first
    positions: Channel = field(default_factory=Channel)  # for scoring only

    def height(self, time_s: float) -> Height | None:
        readings = ((channel.at(time_s), datum) for datum, channel in self.heights.items())
        return next((Height(metres[0], datum) for metres, datum in readings if metres), None)

    def position(self, time_s: float) -> LatLon | None:
        degrees = self.positions.at(time_s)
        return (degrees[0], (degrees[1] + 180) % 360 - 180) if degrees else None


def slow_channel(samples: Sequence[Sample], *, degrees: bool = False) -> Channel:
    """For heights and positions, which a straight line follows well for a few seconds."""
    return Channel(samples, least_gap_s=_LONGEST_GAP_S, degrees=degrees)
