"""What the other sensors' readings are good for."""

import math
from dataclasses import replace

from ...maps.pack import MapPack, Terrain
from .filter import HIGHEST_M
from .records import Datum, Observation
from .retrieval import Circle

LIKELY_HEIGHTS_M = (120, 180, 80, 270, 55, 400, 600, 900, 1350, 2000, 3000, 4500)


def without_nonsense(observation: Observation, pack: MapPack) -> Observation:
    """A reading that is not a number, or a height that cannot be used, is no reading."""
    attitude, height, gnss = observation.attitude, observation.height, observation.gnss
    if attitude and not math.isfinite(attitude.roll_deg + attitude.pitch_deg):
        attitude = None
    if attitude and not math.isfinite(attitude.yaw_deg or 0.0):
        attitude = replace(attitude, yaw_deg=None)
    groundless = height and height.datum is Datum.SEA_LEVEL and pack.terrain is None
    if height and (groundless or not abs(height.metres) < HIGHEST_M):
        height = None
    if gnss and not math.isfinite(
        sum(pack.frame.to_grid(gnss.lat_deg, gnss.lon_deg), gnss.sigma_m)
    ):
        gnss = None
    return replace(observation, attitude=attitude, height=height, gnss=gnss)


def guess_ground_m(terrain: Terrain, altitude_m: float, hint: Circle | None, attempt: int) -> float:
    """How high the ground is under an aircraft that knows its altitude but not its place.

    Every other attempt takes the likeliest level; the rest go through those the map allows.
    """
    likeliest_m = terrain.median_m
    if hint is not None:
        likeliest_m = float(terrain.heights_m(*hint[:2]))
    lowest_m, highest_m = terrain.range_m
    others_m = [altitude_m - h for h in LIKELY_HEIGHTS_M if lowest_m <= altitude_m - h <= highest_m]
    return others_m[attempt // 2 % len(others_m)] if attempt % 2 and others_m else likeliest_m
