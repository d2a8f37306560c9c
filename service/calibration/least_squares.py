"""Levenberg-Marquardt with a robust loss, for problems of a few hundred unknowns."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...engines.arrays import Floats, Ints

_STEP = 1e-6  # every unknown is scaled to be of about one
_MAX_ITERATIONS = 60
_OUTLIER_MEDIANS = 2.5


@dataclass(frozen=True)
class Fit:
    values: Floats
    covariance: Floats  # from the scatter of the residuals, taken as independent
    errors: Floats  # (N,) the length of each residual


def solve(residuals: Callable[[Floats], Floats], start: Floats, columns: Ints | None = None) -> Fit:
    """Minimises (N, D) residuals, giving little weight to those far longer than the median.

    `columns` (N, K) lists the unknowns that each residual depends on; by default, all. An unknown
    must always appear in the same place, so that K evaluations give the whole Jacobian.
    """
    values, damping = start.astype(float), 1e-3
    now = residuals(values)
    if columns is None:
        columns = np.tile(np.arange(len(values)), (len(now), 1))
    for _ in range(_MAX_ITERATIONS):
        errors = np.linalg.norm(now, axis=1)
        outlier = _OUTLIER_MEDIANS * np.median(errors) + 1e-12
        weights = (1 + (errors / outlier) ** 2)[:, None] ** -0.5
        jacobian = _jacobian(residuals, values, now, columns) * weights[..., None]
        jacobian = jacobian.reshape(-1, len(values))
        normal, gradient = jacobian.T @ jacobian, jacobian.T @ (now * weights).ravel()
        cost = gain = np.sum((now * weights) ** 2)
        while damping < 1e8:
            damped = normal + np.diag(damping * np.diag(normal) + 1e-12)
            trial = values - np.linalg.solve(damped, gradient)
            then = residuals(trial)
            if (gain := cost - np.sum((then * weights) ** 2)) > 0:
                values, now, damping = trial, then, damping / 10
                break
            damping *= 10
        if not gain > 1e-6 * cost:
            break
    variance = cost / max(now.size - len(values), 1)
    # The ridge turns an unknown that the data says nothing about into a huge sigma.
    covariance = variance * np.linalg.inv(normal + (variance * 1e-4 + 1e-18) * np.eye(len(values)))
    return Fit(values, covariance, np.linalg.norm(now, axis=1))


def _jacobian(
    residuals: Callable[[Floats], Floats], values: Floats, now: Floats, columns: Ints
) -> Floats:
    jacobian = np.zeros((*now.shape, len(values)))
    for column in columns.T:
        moved = values.copy()
        moved[np.unique(column)] += _STEP
        jacobian[np.arange(len(now)), :, column] = (residuals(moved) - now) / _STEP
    return jacobian
