"""Registers a frame where a filter expects it."""

import math

import numpy as np

from ...engines.arrays import Floats
from ...engines.matcher import Matcher
from ...maps.pack import MapPack
from . import stages
from .filter import SLOPE_SIGMA, Filter
from .frame import Canvas, Frame, Relief, flat
from .integrity import Match, gap_to_track, judge_tracked, unweighed
from .pose import EAST, HEADING, LOG_HEIGHT, NORTH, POSE_SIZE, POSITION, SLOPE, linearise
from .records import Reason
from .registration import register
from .view import make_view

_RADIUS_CELLS = (9, 22)
SMALL_SPAN_PX = 120  # a view smaller than this has too few patches unless it is magnified
# Added to the track's own uncertainty, so that the fit can disagree with the track.
_LOOSENESS = {EAST: 10.0, NORTH: 10.0, HEADING: math.radians(1), LOG_HEIGHT: 0.02}


def relief_over(pack: MapPack, ground_m: float) -> Relief:
    terrain = pack.terrain
    if terrain is None:
        return flat
    return lambda points_m: terrain.heights_m(points_m[..., 0], points_m[..., 1]) - ground_m


def ground_in_view(pack: MapPack, frame: Frame, pose: Floats) -> float:
    """The mean height above sea level of the ground that the frame shows; zero without terrain."""
    if pack.terrain is None:
        return 0.0
    footprint = frame.footprint(pose)
    if footprint is None:
        return float(pack.terrain.heights_m(*pose[POSITION]))
    canvas = Canvas(footprint.centre_m, footprint.span_m / 5, 5)
    points_m = canvas.to_ground(np.mgrid[:5, :5].reshape(2, -1).T)
    return float(pack.terrain.heights_m(*points_m.T).mean())


def follow(
    track: Filter, frame: Frame, pack: MapPack, matcher: Matcher, weigh: bool = False
) -> tuple[Match | None, Reason | None]:
    """Update `track` with the frame if the map bears it out; otherwise say why not.

    Unless `weigh` is set, a match that is plainly good enough is spared the second opinion.
    """
    track.rebase(ground_in_view(pack, frame, track.pose))
    pose, relief = track.pose, relief_over(pack, track.ground_m)
    view = make_view(frame, pose, pack, matcher, relief, SMALL_SPAN_PX)
    if isinstance(view, Reason):
        return None, view
    covariance = track.covariance[:POSE_SIZE, :POSE_SIZE].copy()
    jacobian = linearise(pose, frame.attitude, view.patch_rays.mean(axis=0)[None])[1][0]
    sigma_m = math.sqrt(np.linalg.eigvalsh(jacobian @ covariance @ jacobian.T)[-1])
    radius = int(np.clip(6 + 3 * sigma_m / view.cell_m, *_RADIUS_CELLS))
    for index, sigma in _LOOSENESS.items():
        covariance[index, index] += sigma**2
    covariance[SLOPE, SLOPE] += (SLOPE_SIGMA / 2) ** 2 * np.eye(2)

    registration = register(view, pose, covariance, radius, relief)
    if isinstance(registration, Reason):
        return None, registration
    match = unweighed(registration)
    reason = judge_tracked(view, match, track)
    if weigh or reason is not None:
        match = Match.weigh(view, registration)
        reason = judge_tracked(view, match, track)
    stages.begin("filter")
    if reason is None:
        track.absorb(registration)
    elif reason is Reason.OFF_TRACK:
        # One of the two is wrong, and the sigma must say so until it is known which.
        track.doubt(gap_to_track(registration, frame.attitude, track)[0] / 2)
    return match, reason
