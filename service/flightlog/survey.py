"""A survey that suits a raster and a camera."""

import math

import numpy as np

from ...maps.geodesy import Bounds
from ..localization.camera import Camera
from .defaults import HEIGHT_M
from .trajectory import Waypoint

_LEAST_SHARE = 0.2  # of each side, which is flown even if the camera then sees past the edge
_STEEPEST_VIEW_RAD = math.radians(60.0)  # a fisheye sees farther, but little of use


def view_radius_m(camera: Camera, height_m: float) -> float:
    """How far from the point below it a camera sees when it looks straight down."""
    widest_rad = float(np.arccos(camera.sample_rays[:, 2].min()))
    return height_m * math.tan(min(widest_rad, _STEEPEST_VIEW_RAD))


def fitting_height_m(bounds_m: Bounds, camera: Camera) -> float:
    """The usual height, or a lower one that leaves room to fly with the view inside the bounds."""
    side_m = min(bounds_m.width_m, bounds_m.height_m)
    return min(HEIGHT_M, side_m / 3 / view_radius_m(camera, 1.0))


def survey_pattern(
    bounds_m: Bounds, camera: Camera, height_m: float, length_m: float = math.inf
) -> list[Waypoint]:
    """East-west lines, northward, whose views overlap by half and stay inside the bounds.

    Where the bounds hold more than about `length_m`, the pattern covers only their middle.
    """
    spacing_m = view_radius_m(camera, height_m)
    width_m, depth_m = (
        max(side_m - 2 * spacing_m, _LEAST_SHARE * side_m)
        for side_m in (bounds_m.width_m, bounds_m.height_m)
    )
    most_lines = max(2, round(depth_m / spacing_m) + 1)
    # Enough lines for a square, or more if the bounds are too narrow for one.
    wanted_lines = max(math.sqrt(length_m / spacing_m), length_m / (width_m + spacing_m))
    lines = max(2, round(min(most_lines, wanted_lines)))
    depth_m = min(depth_m, (lines - 1) * spacing_m, length_m * (1 - 1 / lines))
    width_m = min(width_m, (length_m - depth_m) / lines)
    middle_east_m = (bounds_m.west_m + bounds_m.east_m) / 2
    middle_north_m = (bounds_m.south_m + bounds_m.north_m) / 2
    return [
        (
            middle_east_m + side * (-1) ** line * width_m / 2,
            middle_north_m + (line / (lines - 1) - 0.5) * depth_m,
        )
        for line in range(lines)
        for side in (-1, 1)
    ]
