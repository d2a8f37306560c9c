"""A generated world for the demo, tests and training: a pure function of seed and position."""

from .geotiff import ORIGIN_LAT_DEG, ORIGIN_LON_DEG, write_elevation, write_geotiff
from .landscape import PERIODS_M, Landscape
from .seasons import Season
from .world import Scene, World

__all__ = [
    "ORIGIN_LAT_DEG",
    "ORIGIN_LON_DEG",
    "PERIODS_M",
    "Landscape",
    "Scene",
    "Season",
    "World",
    "write_elevation",
    "write_geotiff",
]
