"""What counts as proof. `python -m benchmarks.calibrate` measures the margin of each threshold.

Evidence is in natural-log units, but neighbouring patches are not independent, so it overstates:
the thresholds come from what wrong places are seen to reach, not from theory.
"""

import math
from dataclasses import dataclass

import numpy as np

from ...engines.arrays import Floats
from .filter import Filter
from .likeness import likeness
from .pose import POSE_SIZE, ground_points, linearise
from .records import Attitude, Reason
from .registration import Registration
from .view import View

DECISIVE_PROOF = 50.0  # for a place found in the whole map
OVERRULING_PROOF = 2 * DECISIVE_PROOF  # for one that an unbroken track rules out
TRACKING_PROOF = 30.0  # for the place where a track expects to be
# Straight after a fix, with odometry unbroken, the place is known to a cell or two already, and a
# chance match could move it no further than that.
CONTINUING_PROOF = 14.0
PROMISING_STRENGTH = 22.0  # worth a closer look
RIVAL_SHARE = 0.5  # another place with this much of the best one's strength makes it ambiguous

# Within one view, a map is out by this much in ways that all its patches share: leaning roofs,
# shadows, seams. No number of patches or of frames averages it away.
SHARED_ERROR_CELLS = 0.25

_LEAST_CREDIT = 0.4
_REPEATING_SHARE = 0.65
_TRACK_GATE = 16.0  # chi-squared
_CONTINUING_GATE = 3.0


@dataclass(frozen=True)
class Match:
    """A registration, and how far the pictures themselves bear it out."""

    registration: Registration
    credit: float  # a factor on its evidence, from 0.4 to 1.4

    @classmethod
    def weigh(cls, view: View, registration: Registration) -> "Match":
        return cls(registration, _LEAST_CREDIT + max(likeness(view, registration.landed_m), 0.0))

    @property
    def strength(self) -> float:
        """How well the place fits, whether or not others do."""
        return self.credit * self.registration.evidence

    @property
    def local_proof(self) -> float:
        """That it is this place and none nearby."""
        return self.credit * self.registration.support

    @property
    def fresh_proof(self) -> float:
        """That it is the expected place at all, and not some other ground."""
        return min(self.local_proof, self.credit * self.registration.cornered)

    @property
    def global_proof(self) -> float:
        """That it is this place and no other, which must not rest on lines or on one object."""
        return self.credit * max(self.registration.beyond_best_spot, 0.0)


def judge_tracked(view: View, match: Match, track: Filter) -> Reason | None:
    """Why a match does not continue the track, or None if it does."""
    gap_m, spread = gap_to_track(match.registration, view.attitude, track)
    # A vague track admits more places, so one is likelier to match by chance.
    places = math.sqrt(np.linalg.det(spread)) / match.registration.cell_m**2
    distance = gap_m @ np.linalg.solve(spread, gap_m)
    continuing = track.is_continuing and distance < _CONTINUING_GATE
    needed = (CONTINUING_PROOF if continuing else TRACKING_PROOF) + 4 * math.log(max(places, 1.0))
    if match.strength < needed:
        return Reason.NO_MATCH
    proof = match.local_proof if continuing else match.fresh_proof
    if proof < needed or is_repeating(match.registration):
        return Reason.AMBIGUOUS
    if distance > _TRACK_GATE:
        return Reason.OFF_TRACK
    return None


def unweighed(registration: Registration) -> Match:
    """With the least credit that `Match.weigh` could give, for when that is already enough."""
    return Match(registration, _LEAST_CREDIT)


def is_repeating(registration: Registration) -> bool:
    """Whether the ground next door fits nearly as well, however many patches say so."""
    return registration.runner_up > _REPEATING_SHARE * registration.evidence


def gap_to_track(
    registration: Registration, attitude: Attitude, track: Filter
) -> tuple[Floats, Floats]:
    """How far the matched ground lies from where the track expects it, and that gap's covariance.

    Compared on the ground, where tilt and position cannot stand in for each other.
    """
    ray = registration.centre_ray[None]
    expected_m, jacobian = linearise(track.pose, attitude, ray)
    found_m = ground_points(registration.pose, attitude, ray)
    spread = jacobian[0] @ track.covariance[:POSE_SIZE, :POSE_SIZE] @ jacobian[0].T
    return (found_m - expected_m)[0], spread + registration.cell_m**2 * np.eye(2)
