"""A picture's tilt from its perspective on the map.

Perspective shows the tilt against the ground, so the localizer cannot tell a false tilt from a
hillside, and only widens its sigma. Footage's angles are hearsay, and 20 degrees are 40 m, so it is
fitted once more with the tilt left free.
"""

from dataclasses import dataclass, replace

from ..localization.localizer import Localizer
from ..localization.records import Attitude, Datum, Estimate, Height, Observation, Reason, Status

LIKELY_PITCHES_DEG = (0.0, 45.0, 25.0, 60.0)

_CONTRADICTION_DEG = 12.0  # roofs, trees and ordinary slopes seldom move a free fit this far
_SETTLED_DEG = 2.0
_MOST_STEPS = 4


@dataclass(frozen=True)
class FreeFit:
    estimate: Estimate
    attitude: Attitude | None  # None unless the picture fits the map

    def contradicts(self, stated: Attitude | None, *, again: bool = False) -> bool:
        """`again` lowers the bar, so that the scatter of the fits does not acquit a false tilt."""
        if self.attitude is None or stated is None:
            return False
        return self.attitude.tilt_from_deg(stated) > _CONTRADICTION_DEG / (2 if again else 1)


def fit_freely(localizer: Localizer, observation: Observation, *, thorough: bool) -> FreeFit:
    """`localizer` doubts the tilt. A fit leans toward its start, so it is repeated until still."""
    attitude = None
    for step in range(_MOST_STEPS):
        localizer.reset()
        estimate = (localizer.locate if thorough and not step else localizer.process)(observation)
        guess, learned = observation.attitude, estimate.calibration
        if not is_match(estimate) or not (guess and learned):
            return FreeFit(refused(estimate) if step else estimate, attitude)
        roll_deg = guess.roll_deg + learned.mount_roll_deg
        attitude = Attitude(roll_deg, guess.pitch_deg + learned.mount_pitch_deg, None)
        if attitude.tilt_from_deg(guess) < _SETTLED_DEG:
            return FreeFit(estimate, attitude)
        observation = as_found(replace(observation, attitude=attitude), estimate)
    return FreeFit(refused(estimate), attitude)


def is_match(estimate: Estimate) -> bool:
    """One that is too vague to claim still shows the tilt."""
    return estimate.reason in (None, Reason.UNCERTAIN)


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
