"""Turns estimates, which come when inference ends, into a position at any wanted moment."""

import math
from collections import deque
from dataclasses import dataclass, replace

from ..localization.records import Estimate, Place, Reason, Status, Velocity
from .local_metres import moved

MAX_CARRY_S = 0.5  # by the estimate's own velocity; after that there is no position
_MAX_HOLD_S = 0.1  # without a velocity
_MAX_VELOCITY_AGE_S = 0.15  # an older velocity still carries, but is no longer a measurement
_ACCELERATION_M_S2 = 5.0  # a copter tilted 27 degrees
_UNKNOWN_SPEED_M_S = 25.0
_AT_REST = Velocity(0.0, 0.0, 0.1)
_MEMORY = 128  # estimates: half a second at 250 frames a second


@dataclass(frozen=True)
class Position:
    """What is published for one moment."""

    place: Place
    covariance_en_m2: tuple[float, float, float]  # east, east with north, north
    velocity: Velocity | None
    relocations: int
    last_velocity: Velocity | None  # perhaps too old to count as a measurement


class Track:
    def __init__(self, max_sigma_m: float) -> None:
        self._max_sigma_m = max_sigma_m
        self._estimates: deque[Estimate] = deque(maxlen=_MEMORY)
        self._relocations = 0
        self._interrupted = False

    def interrupt(self) -> None:
        """After a break in telemetry. What the localizer guessed meanwhile, with no attitude to
        go by, is worse than waiting for one more frame."""
        self._estimates.clear()
        self._interrupted = True

    def add(self, estimate: Estimate) -> None:
        # Giving up or moving elsewhere withdraws what the localizer said before.
        if estimate.status is Status.NONE or estimate.relocations != self._relocations:
            self._estimates.clear()
        self._relocations = estimate.relocations
        self._interrupted &= estimate.reason is Reason.NO_ATTITUDE
        if estimate.status is not Status.NONE and not self._interrupted:
            self._estimates.append(estimate)

    def at_rest(self, place: Place) -> Position:
        covariance = place.sigma_m**2, 0.0, place.sigma_m**2
        return Position(place, covariance, _AT_REST, self._relocations, _AT_REST)

    def at(self, time_s: float) -> Position | None:
        """From the estimate that loses least in being carried there, forward or back."""
        if not self._estimates:
            return None
        estimate = min(self._estimates, key=lambda estimate: _growth_m(estimate, time_s))
        growth_m, place, velocity = _growth_m(estimate, time_s), estimate.place, estimate.velocity
        if place is None or estimate.time_s is None or not math.isfinite(growth_m):
            return None
        sigma_m = math.hypot(place.sigma_m, growth_m)
        span_s = time_s - estimate.time_s
        lat_deg, lon_deg = place.lat_deg, place.lon_deg
        if velocity is not None:
            north_m, east_m = velocity.north_m_s * span_s, velocity.east_m_s * span_s
            lat_deg, lon_deg = moved(lat_deg, lon_deg, north_m, east_m)

        east_m2, cross_m2, north_m2 = place.sigma_m**2, 0.0, place.sigma_m**2
        if estimate.covariance_en_m2 is not None:
            east_m2, cross_m2, _, north_m2 = estimate.covariance_en_m2.ravel().tolist()
        covariance = east_m2 + growth_m**2, cross_m2, north_m2 + growth_m**2
        # From high up, the localizer allows a fix a wider sigma than it allows coasting.
        limited_m = growth_m if estimate.status is Status.FIX else sigma_m
        finite = math.isfinite(lat_deg + lon_deg + sigma_m + sum(covariance))
        if not finite or limited_m > self._max_sigma_m:
            return None
        age_s, velocity = self._velocity(time_s)
        measured = velocity if age_s <= _MAX_VELOCITY_AGE_S else None
        place = Place(lat_deg, lon_deg, sigma_m)
        return Position(place, covariance, measured, estimate.relocations, velocity)

    def _velocity(self, time_s: float) -> tuple[float, Velocity | None]:
        """The nearest one, and how far off in time it is."""
        aged = [
            (abs(time_s - estimate.time_s), estimate.velocity)
            for estimate in self._estimates
            if estimate.velocity and estimate.time_s is not None
        ]
        age_s, velocity = min(aged, key=lambda pair: pair[0], default=(math.inf, _AT_REST))
        if age_s > MAX_CARRY_S or not math.isfinite(velocity.north_m_s + velocity.east_m_s):
            return age_s, None
        sigma_m_s = math.hypot(velocity.sigma_m_s, _ACCELERATION_M_S2 * age_s)
        return age_s, replace(velocity, sigma_m_s=sigma_m_s)


def _growth_m(estimate: Estimate, time_s: float) -> float:
    """The sigma that carrying adds: infinite past the limits."""
    span_s = math.inf if estimate.time_s is None else abs(time_s - estimate.time_s)
    if estimate.velocity is None:
        return _UNKNOWN_SPEED_M_S * span_s if span_s <= _MAX_HOLD_S else math.inf
    if span_s > MAX_CARRY_S:
        return math.inf
    return estimate.velocity.sigma_m_s * span_s + _ACCELERATION_M_S2 * span_s**2 / 2
