"""Where rays from a camera first meet the ground."""

from typing import Protocol

import numpy as np

from ...engines.arrays import Floats

FAR_M = 50_000.0  # anything farther is sky
_ASSUMED_SLOPE = 0.6  # a ray steps as far as is safe if the ground rises no faster than this
_LEAST_STEP = 0.05  # as a share of the distance so far, or rays near the horizon never finish
_GREATEST_RISE_M = 9_000.0
_REFINEMENTS = 18
_TOLERANCE = 1e-4  # of the distance: a small part of a pixel


class Relief(Protocol):
    """The part of an elevation model that a simulation needs."""

    def heights_m(self, east_m: Floats, north_m: Floats) -> Floats: ...


def ground_height_m(terrain: Relief | None, east_m: float, north_m: float) -> float:
    """Without terrain the ground is level at zero."""
    if terrain is None:
        return 0.0
    return float(terrain.heights_m(np.array([east_m]), np.array([north_m]))[0])


def inverse_lengths(
    terrain: Relief | None, east_m: float, north_m: float, altitude_m: float, rays_ned: Floats
) -> Floats:
    """For (N, 3) rays, one over the multiple of each that ends on the ground; sky is 0 or less.

    Unlike the length, its inverse is linear across the picture of a plane, even at the horizon,
    so it can be interpolated between a few rays.
    """
    height_m = altitude_m - ground_height_m(terrain, east_m, north_m)
    if height_m <= 0:
        raise ValueError(f"the camera is {-height_m:.2f} m below the ground")
    north, east, down = rays_ned.T
    if terrain is None:
        return np.asarray(down / height_m)

    def clearance_m(which: Floats, lengths: Floats) -> Floats:
        ground_m = terrain.heights_m(
            east_m + lengths * east[which], north_m + lengths * north[which]
        )
        return np.asarray(altitude_m - lengths * down[which] - ground_m)

    closing = np.maximum(down, 0.0) + _ASSUMED_SLOPE * np.hypot(north, east) + 1e-9
    # Rows: a length and its clearance, for the last point above the ground and the first below.
    above = np.stack([np.zeros(len(down)), np.full(len(down), height_m)])
    below = np.full_like(above, np.nan)
    flying = np.arange(len(down))
    while len(flying):
        lengths, clear_m = above[:, flying]
        lengths = lengths + np.maximum(clear_m / closing[flying], _LEAST_STEP * lengths)
        points = np.stack([lengths, clearance_m(flying, lengths)])
        landed = points[1] <= 0
        below[:, flying[landed]], above[:, flying[~landed]] = points[:, landed], points[:, ~landed]
        gone = (lengths > FAR_M) | (-lengths * down[flying] > _GREATEST_RISE_M)
        flying = flying[~landed & ~gone & np.isfinite(points[1])]

    hits = rough = np.flatnonzero(np.isfinite(below[0]))
    for attempt in range(_REFINEMENTS):
        # Interpolation is quick on smooth ground but stalls at a cliff, where halving does not.
        ends = above[:, rough], below[:, rough]
        lengths = (ends[0][0] + ends[1][0]) / 2 if attempt % 3 == 2 else _crossing(*ends)
        points = np.stack([lengths, clearance_m(rough, lengths)])
        landed = points[1] <= 0
        below[:, rough[landed]], above[:, rough[~landed]] = points[:, landed], points[:, ~landed]
        rough = rough[np.abs(points[1]) > _TOLERANCE * lengths]
        if not len(rough):
            break
    inverse = np.minimum(down / height_m, 0.0)
    inverse[hits] = 1.0 / _crossing(above[:, hits], below[:, hits])
    return np.asarray(inverse)


def _crossing(above: Floats, below: Floats) -> Floats:
    return np.asarray(above[0] + (below[0] - above[0]) * above[1] / (above[1] - below[1]))
