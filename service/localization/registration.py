"""Finds the one pose on which a view's patches agree, and weighs how strongly they agree."""

import itertools
import math
from dataclasses import dataclass
from functools import cache

import cv2
import numpy as np

from ...engines.arrays import Floats, Ints, Mask
from ...engines.matcher import CELL_PX
from . import stages
from .correlation import Surfaces, correlate
from .frame import Relief, flat
from .pose import HEADING, LOG_HEIGHT, POSITION, clockwise, ground_points
from .pose_fit import fit_pose, match_patches
from .records import Reason
from .squares import squares
from .view import View

_MATCHABLE_SHARE = 0.5  # of patches, before looking; the rest are taken to have changed
_MOST_TURN_RAD = math.radians(10)  # descriptors do not tolerate more
_MOST_LOG_SCALE = 0.15
_TRIAL_STEP_CELLS = 2.5  # how far a typical patch moves from one trial to the next
_DOUBTFUL_AND_SURE_PER_PATCH = (0.5, 2.0)  # evidence; wrong places often reach the first
_SAME_PEAK_CELLS = 4.0
_SLIDES_CELL = np.array([(0, 4), (1, 4), (2, 3), (3, 3), (3, 2), (4, 1)])
_SLIDES_CELL = np.vstack([_SLIDES_CELL, _SLIDES_CELL[:, ::-1] * (1, -1)])
_SPOT_RADIUS_PX = 36  # a patch and the eight around it
_FEWEST_MAPPED_PATCHES = 3


@dataclass(frozen=True)
class Registration:
    pose: Floats
    information: Floats  # (8, 8): what the patches alone say, as an inverse covariance
    pull: Floats  # (8,): the gradient of their log-likelihood at `pose`
    landed_m: Floats  # (N, 2): where `pose` puts each patch
    chances: Floats  # (N,) that each patch truly matches there
    centre_ray: Floats  # (3,), through the middle of the patches that agree
    evidence: float  # log-likelihood of this pose against none
    runner_up: float  # the same for the best other place within reach
    cornered: float  # the evidence that does not come from lines, which cross alike everywhere
    cornered_votes: Floats  # (N,): each patch's part of that
    beyond_best_spot: float  # what is left of that when the best-matching spot is covered up
    cell_m: float  # of the map's level
    span_m: float

    @property
    def centre_m(self) -> Floats:
        return np.asarray(self.landed_m.mean(axis=0))

    @property
    def quality(self) -> float:
        """How far the shape of the fit can be believed, from 0 to 1.

        Where few patches truly match, chance matches bend it whichever way it already leans.
        """
        per_patch = self.evidence / len(self.landed_m)
        return float(np.interp(per_patch, _DOUBTFUL_AND_SURE_PER_PATCH, (0.2, 1.0))) ** 2

    @property
    def support(self) -> float:
        """The evidence that is this place's alone. A road or an orchard lends it to others too."""
        return self.evidence - max(self.runner_up, 0.0)


def register(
    view: View, guess: Floats, covariance: Floats, radius: int, relief: Relief = flat
) -> Registration | Reason:
    """Search `radius` cells around `guess`, a pose with the given (8, 8) covariance."""
    stages.begin("register")
    expected_m, relief_m = _land(view, guess, relief)
    surfaces = correlate(view.patches, expected_m, view.reference, radius)
    if (surfaces.mapped.mean(axis=(1, 2)) > 0.5).sum() < _FEWEST_MAPPED_PATCHES:
        return Reason.OFF_MAP
    odds = _odds(surfaces)
    votes = _Votes(odds, surfaces)

    pose, information = votes.best_pose(expected_m, guess, covariance), np.linalg.inv(covariance)
    for slack_cells in (1.0, 0.0):
        expected_m, relief_m = _land(view, pose, relief)
        matches = match_patches(surfaces, odds, pose, expected_m, slack_cells)
        fit = fit_pose(view, matches, relief_m, pose, guess, information)
        pose = fit.pose

    landed_m = _land(view, pose, relief)[0]
    stages.begin("prove")
    surface = votes.total(landed_m[None])[0]
    peak, elsewhere = _peak_and_elsewhere(radius)
    cornered, weights = votes.cornered(landed_m), matches.chance + 1e-6
    return Registration(
        pose=pose,
        information=fit.information,
        pull=fit.pull,
        landed_m=landed_m,
        chances=matches.chance,
        centre_ray=weights @ view.patch_rays / weights.sum(),
        evidence=float(surface[peak].max()),
        runner_up=float(surface[elsewhere].max()),
        cornered=float(cornered.sum()),
        cornered_votes=cornered,
        beyond_best_spot=_beyond_best_spot(view, cornered),
        cell_m=view.level.gsd_m * CELL_PX,
        span_m=view.span_m,
    )


def _land(view: View, pose: Floats, relief: Relief) -> tuple[Floats, Floats | float]:
    """Where the patches lie by `pose`, and the relief there."""
    relief_m: Floats | float = 0.0
    for _ in range(0 if relief is flat else 3):
        relief_m = relief(ground_points(pose, view.attitude, view.patch_rays, relief_m))
    return ground_points(pose, view.attitude, view.patch_rays, relief_m), relief_m


@cache
def _peak_and_elsewhere(radius: int) -> tuple[Mask, Mask]:
    from_centre = np.hypot(*np.ogrid[-radius : radius + 1, -radius : radius + 1])
    return from_centre < 1.5, from_centre > _SAME_PEAK_CELLS


def _beyond_best_spot(view: View, votes: Floats) -> float:
    """One wind turbine or junction is like the next, however well it matches."""
    x_px, y_px = view.patch_centres_px.T.astype(np.float32)
    near = (x_px[:, None] - x_px) ** 2 + (y_px[:, None] - y_px) ** 2 < _SPOT_RADIUS_PX**2
    return float(votes.sum() - (near @ votes).max())


def _odds(surfaces: Surfaces) -> Floats:
    """How much likelier each place is than the patch's average place; one where unmapped."""
    logits, mapped = surfaces.logits, surfaces.mapped
    likelihood = np.exp(logits - logits.max(axis=(1, 2), keepdims=True)) * mapped
    total = likelihood.sum(axis=(1, 2), keepdims=True)
    count = mapped.sum(axis=(1, 2), keepdims=True, dtype=np.float32)
    return np.asarray(likelihood * (count / (total + 1e-30)) + ~mapped)


class _Votes:
    """Each patch's log-likelihood of each place, allowing that it may have changed or lean."""

    def __init__(self, odds: Floats, surfaces: Surfaces) -> None:
        self._surfaces = surfaces
        count, side, _ = odds.shape
        reach = side // 2
        padded = np.ones((count, side + 4, side + 4), np.float32)
        padded[:, 2:-2, 2:-2] = odds
        blurred = cv2.GaussianBlur(padded.reshape(-1, side + 4), (5, 5), 0.9).reshape(padded.shape)
        votes = np.zeros((count, side + 2 * reach, side + 2 * reach), np.float32)
        votes[:, reach:-reach, reach:-reach] = np.log(
            1 - _MATCHABLE_SHARE + _MATCHABLE_SHARE * blurred[:, 2:-2, 2:-2]
        )
        self._shifted = squares(votes, side)

    def total(self, points_m: Floats) -> Floats:
        """For (T, N, 2) trial placings of the patches, the (T, side, side) sums by shift."""
        places = self._nearest_places(points_m)
        patch = np.arange(places.shape[1])
        return np.stack([self._shifted[patch, at[:, 1], at[:, 0]].sum(axis=0) for at in places])

    def cornered(self, points_m: Floats) -> Floats:
        """The (N,) votes for one placing, less what each would keep if it slid along a line."""
        (column, row), middle = self._nearest_places(points_m).T, self._surfaces.radius
        around = self._shifted[np.arange(len(row)), row, column]
        down, right = _SLIDES_CELL.T
        slid = (
            around[:, middle + down, middle + right] + around[:, middle - down, middle - right]
        ) / 2
        return np.asarray(around[:, middle, middle] - np.maximum(slid.max(axis=1), 0))

    def best_pose(self, expected_m: Floats, guess: Floats, covariance: Floats) -> Floats:
        """Try turns and scales about the view's centre, each at every shift."""
        cell_m, centre_m = self._surfaces.cell_m, expected_m.mean(axis=0)
        arms_m = expected_m - centre_m
        step = _TRIAL_STEP_CELLS * cell_m / math.sqrt((arms_m**2).sum(axis=1).mean())
        trials = list(
            itertools.product(
                _trial_values(covariance[HEADING, HEADING], _MOST_TURN_RAD, step),
                _trial_values(covariance[LOG_HEIGHT, LOG_HEIGHT], _MOST_LOG_SCALE, step),
            )
        )
        warps = np.stack([clockwise(turn) * math.exp(scale) for turn, scale in trials])
        totals = self.total(centre_m + arms_m @ warps.swapaxes(1, 2))
        trial, row, column = np.unravel_index(totals.argmax(), totals.shape)
        radius = self._surfaces.radius
        shift_m = np.array([column - radius, radius - row]) * cell_m
        pose = guess.copy()
        pose[POSITION] = centre_m + shift_m + warps[trial] @ (guess[POSITION] - centre_m)
        pose[[HEADING, LOG_HEIGHT]] += trials[trial]
        return pose

    def _nearest_places(self, points_m: Floats) -> Ints:
        places = np.rint(self._surfaces.to_places(points_m)).astype(np.intp)
        return np.minimum(np.maximum(places, 0), 2 * self._surfaces.radius)


def _trial_values(variance: float, most: float, step: float) -> Floats:
    count = round(min(2 * math.sqrt(variance), most) / step)
    return np.arange(-count, count + 1) * step
