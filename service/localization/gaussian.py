"""A mean and a covariance, with the few operations that a Kalman filter needs."""

import math

import numpy as np

from ...engines.arrays import Floats

Direction = dict[int, float]  # the entries of a vector that are not zero


class Gaussian:
    def __init__(self, sigmas: Floats) -> None:
        self.mean = np.zeros(len(sigmas))
        self.covariance = np.diag(sigmas**2)

    def sigma(self, index: int) -> float:
        return math.sqrt(self.covariance[index, index])

    def widen(self, direction: Direction, variance: float) -> None:
        vector = self._vector(direction)
        self.covariance += variance * np.outer(vector, vector)

    def stretch(self, part: int | slice, factor: float) -> None:
        """Scale a part's uncertainty; zero also cuts its ties to the rest."""
        self.covariance[part, :] *= factor
        self.covariance[:, part] *= factor

    def measure(self, row: Direction, error: float, variance: float, blame: int | None) -> None:
        """One reading. A wild one is put down to the state `blame`, or else to noise."""
        sensitivity = self._vector(row)
        excess = (error / 3) ** 2 - sensitivity @ self.covariance @ sensitivity - variance
        if excess > 0 and blame is not None:
            self.widen({blame: 1.0}, error**2)
        elif excess > 0:
            variance += excess
        across = self.covariance @ sensitivity
        gain = across / (sensitivity @ across + variance)
        self.update(self.mean + gain * error, self.covariance - np.outer(gain, across))

    def inform(self, information: Floats, pull: Floats) -> None:
        """Take in a likelihood over the leading states: its curvature and slope at the mean."""
        size = len(pull)
        across = self.covariance[:, :size]
        gain = across @ np.linalg.inv(np.eye(size) + information @ across[:size])
        self.update(self.mean + gain @ pull, self.covariance - gain @ information @ across.T)

    def update(self, mean: Floats, covariance: Floats) -> None:
        # Rounding leaves a covariance a little lopsided, and each update would double that.
        self.mean, self.covariance = mean, (covariance + covariance.T) / 2

    def _vector(self, direction: Direction) -> Floats:
        vector = np.zeros(len(self.mean))
        vector[list(direction)] = list(direction.values())
        return vector
