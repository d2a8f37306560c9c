"""Places each patch to a fraction of a cell, and fits the pose to those places."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...engines.arrays import Floats
from .correlation import Surfaces
from .pose import LOG_HEIGHT, POSE_SIZE, POSITION, ground_points
from .view import View

_PATCH_SIGMA_CELLS = 0.3
# Roofs, crowns and unmodelled hills shift a patch along the line from the nadir, never across it.
_STANDING_SIGMA_M = 2.5
_REACH_CELLS = 4
_FLATTEST_PEAK = 0.05  # curvature that stands in along a road, where a patch has no opinion
_TAIL = 4.0  # degrees of freedom of the patches' errors
_ITERATIONS = 2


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
    lean = (expected_m - pose[POSITION]) * (1, -1) / math.exp(pose[LOG_HEIGHT])
    lean *= max(_STANDING_SIGMA_M / cell_m, 0.5)
    scatter = lean[:, :, None] * lean[:, None, :] + _PATCH_SIGMA_CELLS**2 * np.eye(2)

    expected = surfaces.to_places(expected_m)
    last = 2 * surfaces.radius
    middle = np.rint(expected).astype(np.intp).clip(_REACH_CELLS + 1, last - _REACH_CELLS - 1)
    first, patch = middle - _REACH_CELLS, np.arange(count)
    side = 2 * _REACH_CELLS + 1
    near = sliding_window_view(odds, (side, side), axis=(1, 2))[patch, first[:, 1], first[:, 0]]
    x, y = ((first - expected).T[:, :, None] + np.arange(side))[:, :, None, :]
    y = y.swapaxes(1, 2)
    spread = _inverse(scatter + (0.5 + slack_cells**2) * np.eye(2))[:, :, :, None, None]
    distance = spread[:, 0, 0] * x * x + 2 * spread[:, 0, 1] * x * y + spread[:, 1, 1] * y * y
    height = np.sqrt(_determinant(spread)) / math.tau
    posterior = (near * height * np.exp(-0.5 * distance)).reshape(count, -1)
    bayes_factor = posterior.sum(axis=1)
    row, column = np.divmod(posterior.argmax(axis=1), side)
    peak = first + np.column_stack([column, row])

    around = sliding_window_view(surfaces.logits, (3, 3), axis=(1, 2))
    offset, curvature = _refine(around[patch, peak[:, 1] - 1, peak[:, 0] - 1].astype(float))
    flip = np.array([[1, -1], [-1, 1]])  # rows run south
    weights = _inverse(scatter + _inverse(curvature)) * flip / cell_m**2
    # A patch that fits everywhere equally has a factor of one, and says nothing.
    chance = np.clip((bayes_factor - 1) / (bayes_factor + 1), 0, 1)
    chance *= surfaces.mapped[patch, peak[:, 1], peak[:, 0]]
    return Matches(surfaces.to_ground(peak + offset), weights, chance)


def fit_pose(
    view: View,
    matches: Matches,
    relief_m: Floats | float,
    start: Floats,
    prior: Floats,
    prior_covariance: Floats,
) -> Fit:
    """Gauss-Newton from `start`, with heavy-tailed errors."""
    prior_information = np.linalg.inv(prior_covariance)
    pose = start
    for _ in range(_ITERATIONS):
        points_m, jacobian = ground_points(pose, view.attitude, view.patch_rays, relief_m)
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
    """The summit of each (3, 3) neighbourhood as an (x, y) offset, and its (2, 2) curvature."""
    middle = around[:, 1, 1]
    xx = np.maximum(2 * middle - around[:, 1, 0] - around[:, 1, 2], 0)
    yy = np.maximum(2 * middle - around[:, 0, 1] - around[:, 2, 1], 0)
    xy = (around[:, 0, 2] + around[:, 2, 0] - around[:, 0, 0] - around[:, 2, 2]) / 4
    xy = np.clip(xy, -0.9 * np.sqrt(xx * yy), 0.9 * np.sqrt(xx * yy))
    curvature = np.stack([xx, xy, xy, yy], axis=1).reshape(-1, 2, 2) + _FLATTEST_PEAK * np.eye(2)
    slope = np.stack([around[:, 1, 2] - around[:, 1, 0], around[:, 2, 1] - around[:, 0, 1]], 1) / 2
    return (_inverse(curvature) @ slope[:, :, None])[:, :, 0].clip(-1, 1), curvature


def _determinant(matrices: Floats) -> Floats:
    return np.asarray(matrices[:, 0, 0] * matrices[:, 1, 1] - matrices[:, 0, 1] ** 2)


def _inverse(matrices: Floats) -> Floats:
    """Of (N, 2, 2) symmetric matrices; several times quicker than LAPACK at this size."""
    adjugate = matrices[:, ::-1, ::-1] * np.array([[1, -1], [-1, 1]])
    return np.asarray(adjugate / _determinant(matrices)[:, None, None])
