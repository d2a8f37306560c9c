"""A picture's tilt from its perspective on the map.

Perspective shows the tilt against the ground, so the localizer cannot tell a false tilt from a
hillside. Footage's angles are hearsay, and 20 degrees are 40 m, so here a lean counts as an error.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from ..localization.localizer import Localizer
from ..localization.records import (
    Attitude,
    Datum,
    Estimate,
    Height,
    Observation,
    Reason,
    Source,
    Status,
)

LIKELY_PITCHES_DEG = (0.0, 45.0, 25.0, 60.0)

TILT_CURE = "Check the pitch and the mount; over steep ground, build the map with --dem."

# Roofs, trees and ordinary slopes reach about two thirds of these.
_MAX_LEAN_DEG = 15.0
_MAX_FREE_TURN_DEG = 20.0
_SETTLED_DEG = 2.0
_MOST_STEPS = 7


@dataclass(frozen=True)
class FreeFit:
    estimate: Estimate
    attitude: Attitude | None  # None unless the picture fits the map


def fit_freely(localizer: Localizer, observation: Observation, *, thorough: bool) -> FreeFit:
    """`localizer` doubts the tilt. A fit leans toward its start, so it is repeated until still."""
    attitude = None
    for step in range(_MOST_STEPS):
        localizer.reset()
        estimate = (localizer.locate if thorough and not step else localizer.process)(observation)
        guess, learned = observation.attitude, estimate.calibration
        # A match that is too vague to claim still shows the tilt.
        if estimate.reason not in (None, Reason.UNCERTAIN) or not (guess and learned):
            return FreeFit(refused(estimate) if step else estimate, attitude)
        roll_deg = guess.roll_deg + learned.mount_roll_deg
        attitude = Attitude(roll_deg, guess.pitch_deg + learned.mount_pitch_deg, None)
        if attitude.tilt_from_deg(guess) < _SETTLED_DEG:
            return FreeFit(estimate, attitude)
        observation = as_found(replace(observation, attitude=attitude), estimate)
    return FreeFit(refused(estimate), attitude)


def false_tilt_deg(
    observation: Observation, estimate: Estimate, doubting: Callable[[], Localizer]
) -> float | None:
    """By how much the picture contradicts the observation's tilt, if it does."""
    if estimate.lean_deg is not None and estimate.lean_deg > _MAX_LEAN_DEG:
        return estimate.lean_deg
    if estimate.source in (None, Source.TRACK) or observation.attitude is None:
        return None
    # With a tilt that is far out, a search can fit one part of the view, and see no lean.
    free = fit_freely(doubting(), as_found(observation, estimate), thorough=False).attitude
    turn_deg = free.tilt_from_deg(observation.attitude) if free else 0.0
    return turn_deg if turn_deg > _MAX_FREE_TURN_DEG else None


def as_found(observation: Observation, estimate: Estimate) -> Observation:
    """With the heading and height of a fix, so that a search succeeds at its first guess."""
    attitude, above_m = observation.attitude, estimate.above_ground_m
    return replace(
        observation,
        attitude=attitude and replace(attitude, yaw_deg=estimate.heading_deg),
        height=Height(above_m, Datum.TAKEOFF) if above_m else observation.height,
        gnss=None,
    )


def refused(estimate: Estimate) -> Estimate:
    return Estimate(estimate.time_s, Status.NONE, reason=Reason.UNCERTAIN)
