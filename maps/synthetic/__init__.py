"""A generated world, for the demo, for tests and for training. It is the same wherever it is cut."""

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
