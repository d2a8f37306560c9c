"""What counts as proof. `python -m benchmarks.calibrate` measures the ground for each figure."""

import math

import numpy as np

from ...engines.arrays import Floats
from .pose import POSE_SIZE, ground_points
from .records import Attitude, Reason
from .registration import Registration

# Support is in natural-log units; see Registration.support.
DECISIVE_SUPPORT = 22.0  # a place found in the whole map
TRACKING_SUPPORT = 6.0  # a place where the track already expects to be
PROMISING_SUPPORT = 6.0  # worth a closer look, and worth following to the next frame
RIVAL_SHARE = 0.5  # another place with this much of the best one's support makes it ambiguous
FEWEST_AGREEING = 2.5

# Within one view, a map is out by this much in ways that all its patches share: leaning roofs,
# shadows, seams. No number of patches or of frames averages it away.
SHARED_ERROR_CELLS = 0.25
_TRACK_GATE = 16.0  # chi-squared


def judge_tracked(
    registration: Registration, attitude: Attitude, pose: Floats, covariance: Floats
) -> Reason | None:
    """Why a registration does not continue a track at `pose`, or None if it does."""
    gap_m, spread = gap_to_track(registration, attitude, pose, covariance)
    # A vague track admits more places, so each is likelier to match by chance.
    places = math.sqrt(np.linalg.det(spread)) / registration.cell_m**2
    needed = TRACKING_SUPPORT + 2 * math.log(max(places, 1.0))
    if registration.evidence < needed or registration.agreeing < FEWEST_AGREEING:
        return Reason.NO_MATCH
    if registration.support < needed or is_repeating(registration):
        return Reason.AMBIGUOUS
    if gap_m @ np.linalg.solve(spread, gap_m) > _TRACK_GATE:
        return Reason.OFF_TRACK
    return None


def is_repeating(registration: Registration) -> bool:
    """Whether the ground next door fits nearly as well, however many patches say so."""
    return registration.runner_up > RIVAL_SHARE * registration.evidence


def gap_to_track(
    registration: Registration, attitude: Attitude, pose: Floats, covariance: Floats
) -> tuple[Floats, Floats]:
    """How far the matched ground lies from where the track expects it, and that gap's covariance.

    Compared on the ground, where tilt and position cannot stand in for each other.
    """
    ray = registration.centre_ray[None]
    expected_m, jacobian = ground_points(pose, attitude, ray)
    found_m, _ = ground_points(registration.pose, attitude, ray)
    spread = jacobian[0] @ covariance[:POSE_SIZE, :POSE_SIZE] @ jacobian[0].T
    return (found_m - expected_m)[0], spread + registration.cell_m**2 * np.eye(2)
