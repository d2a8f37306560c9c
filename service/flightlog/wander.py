"""Errors that drift instead of jumping."""

import math

import numpy as np

_WAVES = 24


class Wander:
    """A smooth random function of time, the same at any frame rate."""

    def __init__(self, sigma: float, correlation_s: float, rng: np.random.Generator) -> None:
        self._amplitude = sigma * math.sqrt(2 / _WAVES)
        self._rates_rad_s = rng.normal(0.0, 1 / correlation_s, _WAVES)
        self._phases_rad = rng.uniform(0.0, math.tau, _WAVES)

    def __call__(self, time_s: float) -> float:
        return self._amplitude * float(np.sin(self._rates_rad_s * time_s + self._phases_rad).sum())
