"""SVG paths over time, whose size does not grow with the flight and which hide no extreme."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ...engines.arrays import Floats, Mask
from ..pictures.map_view import round_step

# Every chart is 1000 by 100 units, and the page stretches it.
_WIDTH, _HEIGHT = 1000, 100
_BINS = 500
_LEAST_SHARE = 0.2  # of a strip's height, so that one frame among hundreds still shows
_PAUSE_S, _PAUSE_SHARE = 30.0, 0.1  # a longer pause would squeeze the frames to the sides
_CLOCK_STEPS_S = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600)
_OUTLIER = 4.0  # times the 95th percentile: past it a value is drawn at the top

Tick = tuple[float, str]  # per cent along its axis, and the label


@dataclass(frozen=True)
class Line:
    path: str  # through the mean of each bin
    area: str  # between that and the bottom
    spread: str  # from the least of each bin to its greatest


@dataclass(frozen=True)
class Chart:
    lines: dict[str, Line]  # by CSS class; a series with no value is left out
    ticks: list[Tick]
    clipped_peak: float | None  # the largest value, if it is past the top


class Timeline:
    """Frames along the time since the first, or by their number if the clock will not do."""

    def __init__(self, time_s: Floats) -> None:
        steps_s = np.diff(time_s)
        pause_s = max(_PAUSE_S, _PAUSE_SHARE * (time_s[-1] - time_s[0]))
        self.timed = bool(len(steps_s) and ((steps_s > 0) & (steps_s <= pause_s)).all())
        self._along = time_s - time_s[0] if self.timed else np.arange(len(time_s), dtype=float)
        self._span = self._along[-1] + (steps_s[-1] if self.timed else 1)
        bins = (self._along / self._span * _BINS).astype(int)
        self.starts = np.flatnonzero(np.diff(bins, prepend=-1))  # the first frame of each bin
        self.x = _WIDTH * self._along[self.starts] / self._span

    def label(self, index: int) -> str:
        frame = f"frame {index + 1:,}"
        return f"{clock(self._along[index])}, {frame}" if self.timed else frame

    @property
    def duration(self) -> str | None:
        return clock(self._span) if self.timed else None

    @property
    def ticks(self) -> list[Tick]:
        least = max(self._span / 7, 1)
        if self.timed:
            step = next((s for s in _CLOCK_STEPS_S if s >= least), 3600 * round_step(least / 3600))
            return [(100 * s / self._span, clock(s)) for s in np.arange(0, 0.96 * self._span, step)]
        step = round_step(least)
        numbers = np.arange(step, self._span + 1, step)
        return [(100 * (number - 0.5) / self._span, f"{number:,.0f}") for number in numbers]

    def strip(self, chosen: Mask, *, in_full: bool = False) -> str:
        """An area as high as the share of frames that are chosen, or `in_full` if any is."""
        counts = np.diff(self.starts, append=len(chosen))
        shares = np.add.reduceat(chosen.astype(int), self.starts) / counts
        shares = np.where(shares % 1, np.clip(shares, _LEAST_SHARE, 1 - _LEAST_SHARE), shares)
        y = np.rint(_HEIGHT * (1 - (np.ceil(shares) if in_full else shares)))
        changes = np.flatnonzero(np.diff(y, prepend=-1))
        steps = "".join(f"H{self.x[index]:.1f}V{y[index]:.0f}" for index in changes)
        return f"M0 {_HEIGHT}{steps}H{_WIDTH}V{_HEIGHT}z"

    def chart(
        self, series: Mapping[str, Floats], least_span: float, steps: int = 4
    ) -> Chart | None:
        """Its axis includes zero. None if there is nothing to draw."""
        known = {name: v[np.isfinite(v)] for name, v in series.items() if np.isfinite(v).any()}
        if not known:
            return None
        peak = max(values.max() for values in known.values())
        tops = (np.fmax.reduceat(abs(series[name]), self.starts) for name in known)
        usual = max(least_span, *(np.nanpercentile(values, 95) for values in tops))
        low = min(0.0, *(values.min() for values in known.values()))
        high = max(min(peak, _OUTLIER * usual), 0.0, low + least_span)
        step = round_step((high - low) / steps)
        levels = step * np.arange(math.floor(low / step), math.ceil(high / step) + 1)
        low, high = levels[0], levels[-1]
        heights = {name: np.minimum((series[name] - low) / (high - low), 1) for name in known}
        return Chart(
            {name: self._line(_HEIGHT * (1 - share)) for name, share in heights.items()},
            [(100 * (level - low) / (high - low), signed(f"{level:g}")) for level in levels],
            peak if peak > high else None,
        )

    def _line(self, y: Floats) -> Line:
        """Broken at each bin that has no value."""
        counts = np.add.reduceat(np.isfinite(y).astype(int), self.starts)
        means = np.add.reduceat(np.nan_to_num(y), self.starts) / np.maximum(counts, 1)
        tops, bottoms = np.fmin.reduceat(y, self.starts), np.fmax.reduceat(y, self.starts)
        known = np.flatnonzero(counts)
        path = area = ""
        for run in np.split(known, np.flatnonzero(np.diff(known) > 1) + 1):
            points = " ".join(f"{self.x[index]:.1f} {means[index]:.1f}" for index in run)
            path += f"M{points}h0"  # so that a lone point shows too
            area += f"M{self.x[run[0]]:.1f} {_HEIGHT}L{points}V{_HEIGHT}z"
        wide = np.flatnonzero(bottoms - tops > 1)
        spread = "".join(f"M{self.x[i]:.1f} {tops[i]:.0f}V{bottoms[i]:.0f}" for i in wide)
        return Line(path, area, spread)


def clock(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    return f"{hours}:{minute:02}:{second:02}" if hours else f"{minute}:{second:02}"


def signed(number: str) -> str:
    return number.replace("-", "\N{MINUS SIGN}")
