"""Tracks a video whose tilt may be false, or unrecorded and changed by the pilot at any time."""

import logging
import statistics
from collections import deque
from collections.abc import Callable
from dataclasses import replace

from ..localization.explanation import Explanation
from ..localization.records import Estimate, Observation, Source
from .film import Film
from .finder import Finder
from .tilt import LIKELY_PITCHES_DEG, TILT_CURE, as_found, refused

_UNSTATED_SIGMA_DEG = 5.0
_STEADY_FITS = 3
_STEADY_DEG = 8.0  # a single fit tells the pitch to about half of this
_THOROUGH_EVERY = 5

_log = logging.getLogger(__name__)


class StatedTilt:
    """Claims nothing while the pictures contradict the stated tilt."""

    def __init__(self, finder: Finder, film: Film, mount_sigma_deg: float) -> None:
        self.pack = finder.pack
        self._finder, self._camera = finder, film.camera
        self._tracker = finder.new_localizer(film.camera, mount_sigma_deg, film.attitude_sigma_deg)
        self._warned = False

    def reset(self) -> None:
        self._tracker.reset()

    def explain_later(self) -> Callable[[], Explanation | None]:
        return self._tracker.explain_later()

    def process(self, observation: Observation) -> Estimate:
        estimate = self._tracker.process(observation)
        off_deg = self._finder.false_tilt_deg(self._camera, observation, estimate)
        if off_deg is None:
            return estimate
        if not self._warned:
            self._warned = True
            _log.warning(
                "At %.0f s the video is tilted %.0f degrees from what is stated. %s",
                *(observation.time_s, off_deg, TILT_CURE),
            )
        if estimate.source is not Source.TRACK:
            self._tracker.reset()  # or the next frame would inherit the place unchecked
        return refused(estimate)


class UnstatedTilt:
    """Fits each frame by itself until the pitch holds still, and tracks for as long as it does."""

    def __init__(self, finder: Finder, film: Film) -> None:
        self.pack = finder.pack
        self._finder, self._camera = finder, film.camera
        wander_deg = max(film.attitude_sigma_deg, _UNSTATED_SIGMA_DEG)
        self._tracker = finder.new_localizer(film.camera, _UNSTATED_SIGMA_DEG, wander_deg)
        self.reset()

    def reset(self) -> None:
        self._held_deg: float | None = None  # the pitch to add, while tracking
        self._fits_deg: deque[float] = deque(maxlen=_STEADY_FITS)
        self._last: Estimate | None = None  # of the frame before, if that fitted by itself
        self._failures = 0
        self._tracked = False  # whether the latest estimate is the tracker's

    def explain_later(self) -> Callable[[], Explanation | None]:
        return (self._tracker if self._tracked else self._finder).explain_later()

    def process(self, observation: Observation) -> Estimate:
        self._tracked = False
        if self._held_deg is not None:
            seen = _pitched(observation, self._held_deg)
            estimate = self._tracker.process(seen)
            if self._finder.false_tilt_deg(self._camera, seen, estimate):
                self._held_deg, self._last = None, estimate
            elif estimate.place:
                self._tracked, self._last = True, None
                return _with_pitch(estimate, self._held_deg)
        return self._alone(observation)

    def _alone(self, observation: Observation) -> Estimate:
        failures, stated = self._failures, observation.attitude
        guess_deg = LIKELY_PITCHES_DEG[failures // 2 % len(LIKELY_PITCHES_DEG)]
        if self._fits_deg and failures % 2 == 0:
            guess_deg = self._fits_deg[-1]
        seen = _pitched(observation, guess_deg)
        if self._last and stated and stated.yaw_deg is None:
            seen = as_found(seen, self._last)
        if failures or self._fits_deg:
            thorough = failures % _THOROUGH_EVERY == _THOROUGH_EVERY - 1
            fit = self._finder.fit_freely(self._camera, seen, thorough=thorough)
        else:
            fit = self._finder.fit_at_any_pitch(self._camera, seen)
        if fit.attitude is None or stated is None:
            self._failures, self._last = failures + 1, None
            return fit.estimate

        self._failures, self._last = 0, fit.estimate
        self._fits_deg.append(fit.attitude.pitch_deg - stated.pitch_deg)
        self._hold_if_steady()
        learned = fit.estimate.calibration
        started_deg = self._fits_deg[-1] - (learned.mount_pitch_deg if learned else 0.0)
        return _with_pitch(fit.estimate, started_deg)

    def _hold_if_steady(self) -> None:
        fits_deg, held_deg = self._fits_deg, self._held_deg
        if len(fits_deg) < _STEADY_FITS or max(fits_deg) - min(fits_deg) > _STEADY_DEG:
            return
        middle_deg = statistics.median(fits_deg)
        if held_deg is None or abs(middle_deg - held_deg) > _STEADY_DEG:
            # A pilot points a camera straight down, or clearly not.
            self._held_deg = middle_deg if abs(middle_deg) > _STEADY_DEG else 0.0
            self._tracker.reset()


def _pitched(observation: Observation, added_deg: float) -> Observation:
    stated = observation.attitude
    return replace(
        observation, attitude=stated and replace(stated, pitch_deg=stated.pitch_deg + added_deg)
    )


def _with_pitch(estimate: Estimate, added_deg: float) -> Estimate:
    """So that the learned correction is the whole pitch, and shows in the table and the report."""
    if (learned := estimate.calibration) is None:
        return estimate
    whole = replace(learned, mount_pitch_deg=learned.mount_pitch_deg + added_deg)
    return replace(estimate, calibration=whole)
