"""Tracks a video whose tilt may be false, or unrecorded and changed by the pilot at any time."""

import logging
import math
import statistics
from collections import deque
from collections.abc import Callable
from dataclasses import replace

from ...maps.pack import MapPack
from ..localization.explanation import Explanation
from ..localization.records import Estimate, Observation, Source
from .film import Film
from .finder import Finder
from .tilt import LIKELY_PITCHES_DEG, FreeFit, as_found, is_match, refused

_STATED_CHECK_S = 3.0
_UNSTATED_CHECK_S = 0.5
_UNSTATED_SIGMA_DEG = 5.0
_UNCONFIRMED_S = 10.0  # after this long, a gimbal that nothing records may point anywhere
_STEADY_FITS = 3
_STEADY_DEG = 8.0  # a single fit tells the pitch to about half of this
_THOROUGH_EVERY = 5

_log = logging.getLogger(__name__)


class _Follower:
    def __init__(self, finder: Finder, film: Film, sigmas_deg: tuple[float, float]) -> None:
        self.pack: MapPack = finder.pack
        self._finder, self._camera = finder, film.camera
        self._tracker = finder.new_localizer(film.camera, *sigmas_deg)
        self._checked_s = -math.inf

    def explain_later(self) -> Callable[[], Explanation | None]:
        return self._tracker.explain_later()

    def _check(self, seen: Observation, estimate: Estimate, period_s: float) -> FreeFit | None:
        """A free fit of a fix, if one is due."""
        time_s = seen.time_s or 0.0
        is_found = estimate.source not in (None, Source.TRACK)
        is_recent = not is_found and 0 < time_s - self._checked_s < period_s
        if not is_match(estimate) or is_recent:
            return None
        self._checked_s = time_s
        return self._finder.second_opinion(self._camera, seen, estimate)


class StatedTilt(_Follower):
    """Claims nothing while the pictures contradict the stated tilt."""

    def __init__(self, finder: Finder, film: Film, mount_sigma_deg: float) -> None:
        super().__init__(finder, film, (mount_sigma_deg, film.attitude_sigma_deg))
        self._contradicted = self._warned = False

    def reset(self) -> None:
        self._tracker.reset()
        self._contradicted = False

    def process(self, observation: Observation) -> Estimate:
        estimate = self._tracker.process(observation)
        period_s = _UNSTATED_CHECK_S if self._contradicted else _STATED_CHECK_S
        if (fit := self._check(observation, estimate, period_s)) and fit.attitude:
            self._contradicted = fit.contradicts(observation.attitude, again=self._contradicted)
            if self._contradicted and not self._warned:
                self._warned = True
                _log.warning(
                    "At %.0f s the picture shows a roll of %.0f and a pitch of %.0f degrees, far "
                    "from those stated, so it is refused. Check --pitch-deg and --mount; over "
                    "steep ground, build the map with --dem.",
                    *(observation.time_s, fit.attitude.roll_deg, fit.attitude.pitch_deg),
                )
        return refused(estimate) if self._contradicted and estimate.place else estimate


class UnstatedTilt(_Follower):
    """Fits each frame by itself until the pitch holds still, and tracks for as long as it does."""

    def __init__(self, finder: Finder, film: Film) -> None:
        wander_deg = max(film.attitude_sigma_deg, _UNSTATED_SIGMA_DEG)
        super().__init__(finder, film, (_UNSTATED_SIGMA_DEG, wander_deg))
        self.reset()

    def reset(self) -> None:
        self._held_deg: float | None = None  # the pitch to add, while tracking
        self._fits_deg: deque[float] = deque(maxlen=_STEADY_FITS)
        self._last: Estimate | None = None  # of the frame before, if that fitted by itself
        self._failures = 0
        self._confirmed_s = -math.inf
        self._tracked = False  # whether the latest estimate is the tracker's

    def explain_later(self) -> Callable[[], Explanation | None]:
        return (self._tracker if self._tracked else self._finder).explain_later()

    def process(self, observation: Observation) -> Estimate:
        time_s = observation.time_s or 0.0
        if self._held_deg is not None and time_s < self._confirmed_s + _UNCONFIRMED_S:
            seen = _pitched(observation, self._held_deg)
            estimate = self._tracker.process(seen)
            fit = self._check(seen, estimate, _UNSTATED_CHECK_S)
            if fit and fit.attitude:
                self._confirmed_s = time_s
            if fit and fit.contradicts(seen.attitude):
                self._held_deg, self._last = None, estimate
            elif estimate.place:
                self._tracked = True
                return _with_pitch(estimate, self._held_deg)
        else:
            self._held_deg = None
        self._tracked = False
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
        is_steady = max(self._fits_deg) - min(self._fits_deg) < _STEADY_DEG
        if self._held_deg is None and is_steady and len(self._fits_deg) == _STEADY_FITS:
            self._held_deg = statistics.median(self._fits_deg)
            self._confirmed_s = observation.time_s or 0.0
            self._tracker.reset()
        learned = fit.estimate.calibration
        return _with_pitch(
            fit.estimate, self._fits_deg[-1] - learned.mount_pitch_deg if learned else 0
        )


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
