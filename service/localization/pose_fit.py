"""Places each patch to a fraction of a cell, and fits the pose to those places."""

import math
from dataclasses import dataclass

import numpy as np

from ...engines.arrays import Floats
from .correlation import Surfaces
from .pose import LOG_HEIGHT, POSE_SIZE, POSITION, linearise
from .squares import squares
from .view import View

_PATCH_SIGMA_CELLS = 0.3
# Roofs, crowns and unmodelled hills shift a patch along the line from the nadir, never across it.
_STANDING_SIGMA_M = 2.5
_REACH_CELLS = 4
_FLATTEST_PEAK = 0.05  # curvature that stands in along a road, where a patch has no opinion
_TAIL = 4.0  # degrees of freedom of the patches' errors
_ITERATIONS = 2

# Symmetric 2x2 matrices, one a patch, are held as (3, N): xx, xy and yy.
_IDENTITY = np.array([[1.0], [0.0], [1.0]])
_ADJUGATE = np.array([[1.0], [-1.0], [1.0]])
_ROWS_RUN_SOUTH = np.array([1.0, -1.0, -1.0, 1.0])
_X, _Y = _PLACES = np.indices((2 * _REACH_CELLS + 1,) * 2)[::-1].reshape(2, -1)
_QUADRATIC = -0.5 * np.array([_X * _X, 2 * _X * _Y, _Y * _Y, 2 * _X, 2 * _Y, np.ones_like(_X)])
# Of a 3x3 neighbourhood: its downward curvature, then its slope in x and in y.
_DERIVATIVES = np.array(
    [
        [0, 0, 0, -1, 2, -1, 0, 0, 0],
        [-0.25, 0, 0.25, 0, 0, 0, 0.25, 0, -0.25],
        [0, -1, 0, 0, 2, 0, 0, -1, 0],
        [0, 0, 0, -0.5, 0, 0.5, 0, 0, 0],
        [0, -0.5, 0, 0, 0, 0, 0, 0.5, 0],
    ]
)


@dataclass(frozen=True)
class Matches:
    points_m: Floats  # (N, 2)
    weights: Floats  # (N, 2, 2) inverse covariances
    chance: Floats  # (N,) that each is a true match


@dataclass(frozen=True)
class Fit:
    pose: Floats
    information: Floats
    pull: Floats


def match_patches(
    surfaces: Surfaces, odds: Floats, pose: Floats, expected_m: Floats, slack_cells: float
) -> Matches:
    """Each patch's likeliest place near `expected_m`, which may be `slack_cells` out."""
    cell_m, count = surfaces.cell_m, len(expected_m)
    lean_cells = max(_STANDING_SIGMA_M / cell_m, 0.5) / math.exp(pose[LOG_HEIGHT])
    lean = (expected_m - pose[POSITION]).T * [[lean_cells], [-lean_cells]]
    scatter = lean[[0, 0, 1]] * lean[[0, 1, 1]] + _PATCH_SIGMA_CELLS**2 * _IDENTITY

    expected = surfaces.to_places(expected_m)
    side, patch = 2 * _REACH_CELLS + 1, np.arange(count)
    first = np.rint(expected).astype(np.intp) - _REACH_CELLS
    first = np.minimum(np.maximum(first, 1), 2 * surfaces.radius - side)
    near = squares(odds, side)[patch, first[:, 1], first[:, 0]].reshape(count, -1)
    xx, xy, yy = _inverse(scatter + (0.5 + slack_cells**2) * _IDENTITY)
    # The logarithm of each patch's Gaussian is a quadratic in the place within `near`.
    x, y = (first - expected).T
    by_x, by_y = xx * x + xy * y, xy * x + yy * y
    constant = by_x * x + by_y * y - np.log((xx * yy - xy * xy) / math.tau**2)
    posterior = near * np.exp(np.array([xx, xy, yy, by_x, by_y, constant]).T @ _QUADRATIC)
    bayes_factor = posterior.sum(axis=1)
    peak = first + _PLACES.T[posterior.argmax(axis=1)]

    around = squares(surfaces.logits, 3)[patch, peak[:, 1] - 1, peak[:, 0] - 1]
    offset, spread = _refine(around.reshape(count, -1))
    weights = _inverse(scatter + spread)[[0, 1, 1, 2]].T * (_ROWS_RUN_SOUTH / cell_m**2)
    # A patch that fits everywhere equally has a factor of one, and says nothing.
    chance = np.maximum((bayes_factor - 1) / (bayes_factor + 1), 0)
    chance *= surfaces.mapped[patch, peak[:, 1], peak[:, 0]]
    return Matches(surfaces.to_ground(peak + offset), weights.reshape(count, 2, 2), chance)


def fit_pose(
    view: View,
    matches: Matches,
    relief_m: Floats | float,
    start: Floats,
    prior: Floats,
    prior_information: Floats,
) -> Fit:
    """Gauss-Newton from `start`, with heavy-tailed errors."""
    pose = start
    for _ in range(_ITERATIONS):
        points_m, jacobian = linearise(pose, view.attitude, view.patch_rays, relief_m)
        errors_m = (matches.points_m - points_m)[:, :, None]
        distance = (errors_m * (matches.weights @ errors_m)).sum(axis=(1, 2))
        trust = matches.chance * np.minimum((_TAIL + 2) / (_TAIL + distance), 1.0)
        weighted = (matches.weights * trust[:, None, None] @ jacobian).reshape(-1, POSE_SIZE)
        information = weighted.T @ jacobian.reshape(-1, POSE_SIZE)
        pull = weighted.T @ errors_m.ravel()
        step = np.linalg.solve(
            information + prior_information, pull + prior_information @ (prior - pose)
        )
        pose = pose + step
    return Fit(pose, information, pull - information @ step)


def _refine(around: Floats) -> tuple[Floats, Floats]:
    """The summit of each 3x3 neighbourhood as an (x, y) offset, and how widely it is spread."""
    derivatives = _DERIVATIVES @ around.T
    curvature, (by_x, by_y) = derivatives[:3], derivatives[3:]
    np.maximum(curvature[::2], 0, out=curvature[::2])
    most = 0.9 * np.sqrt(curvature[0] * curvature[2])
    curvature[1] = np.minimum(np.maximum(curvature[1], -most), most)
    spread = _inverse(curvature + _FLATTEST_PEAK * _IDENTITY)
    offset = spread[:2] * by_x + spread[1:] * by_y
    return np.minimum(np.maximum(offset.T, -1), 1), spread


def _inverse(matrices: Floats) -> Floats:
    xx, xy, yy = matrices
    return np.asarray(matrices[::-1] * _ADJUGATE / (xx * yy - xy * xy))
