"""The demo's map imagery, and the ground that its camera sees."""

from dataclasses import dataclass
from pathlib import Path

from ...engines.errors import InputError
from ...maps.geodesy import MapFrame
from ...maps.imagery import open_imagery
from ...maps.synthetic import ORIGIN_LAT_DEG, ORIGIN_LON_DEG, Season, World, write_geotiff
from ..flightlog.ground import Ground
from .aircraft import REACH_M

_SEED = 1
_WORLD_M = 1000.0
_GROUND_GSD_M = 0.5  # not the map's, so that no pixel of a frame is a pixel of the map
_MIN_SIDE_M = 150.0


@dataclass(frozen=True)
class Scenery:
    imagery: Path
    frame: MapFrame
    ground: Ground
    description: str


def generate_scenery(folder: Path) -> Scenery:
    world, frame = World(_SEED), MapFrame(ORIGIN_LAT_DEG, ORIGIN_LON_DEG)
    imagery = write_geotiff(world, folder / "demo-world.tif", _WORLD_M, Season.SUMMER)
    side_px = round(2 * REACH_M / _GROUND_GSD_M)
    scene = world.render(-REACH_M, REACH_M, side_px, side_px, _GROUND_GSD_M, Season.AUTUMN)
    ground = Ground(scene.bgr, _GROUND_GSD_M, -REACH_M, REACH_M, frame)
    return Scenery(
        imagery, frame, ground, "a generated world, mapped in summer and flown in autumn"
    )


def read_scenery(raster: Path) -> Scenery:
    """The flight is over the middle of the raster, which is both the map and the ground."""
    imagery = open_imagery([raster])
    bounds = imagery.bounds_m
    if min(bounds.width_m, bounds.height_m) < _MIN_SIDE_M:
        raise InputError(
            f"{raster} covers {bounds.width_m:.0f} x {bounds.height_m:.0f} m, too little to fly "
            f"over. Give imagery at least {_MIN_SIDE_M:.0f} m a side."
        )
    width_m, height_m = min(bounds.width_m, 2 * REACH_M), min(bounds.height_m, 2 * REACH_M)
    west_m = (bounds.west_m + bounds.east_m - width_m) / 2
    north_m = (bounds.south_m + bounds.north_m + height_m) / 2
    size_px = round(width_m / _GROUND_GSD_M), round(height_m / _GROUND_GSD_M)
    bgr, valid = imagery.read(west_m, north_m, *size_px, _GROUND_GSD_M)
    if valid.mean() < 0.25:
        raise InputError(
            f"The middle of {raster}, where the demo flies, is mostly empty. Crop it to a part "
            "that has imagery."
        )
    ground = Ground(bgr, _GROUND_GSD_M, west_m, north_m, imagery.frame)
    return Scenery(raster, imagery.frame, ground, f"{raster.name}, as both the map and the ground")
