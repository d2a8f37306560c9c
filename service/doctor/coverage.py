"""Does the map open, and does it show the place where the aircraft stands?"""

import math
from collections.abc import Iterator

from ...engines.errors import InputError
from ...engines.model_folder import ModelFolder
from ...maps.pack import MapPack
from ..config import Config
from ..localization.records import Place
from .finding import Finding, Grade

_REACH_M = 100.0  # about what a camera sees from the usual height
_ENOUGH_SHARE = 0.9


def check_map(config: Config, models: ModelFolder, gnss: Place | None) -> Iterator[Finding]:
    try:
        with MapPack.open(config.map) as pack:
            pack.require_models(models)
            area = f"{pack.manifest.levels[0].area_km2:.3g} km2, verified"
            if pack.terrain:
                yield Finding(Grade.OK, "map", f"{area}, with terrain.")
            else:
                cure = "Unless the ground is level, build it with --dem."
                yield Finding(Grade.WARNING, "map", f"{area}, without terrain. {cure}")
            if gnss:
                yield _coverage(pack, "The GNSS position", gnss.lat_deg, gnss.lon_deg)
            if launch := config.launch:
                yield _coverage(pack, "The launch point", launch.lat_deg, launch.lon_deg)
            elif not gnss:
                cure = "Run this again outdoors, at the site, with a GNSS fix."
                yield Finding(Grade.WARNING, "coverage", f"The position is unknown. {cure}")
    except InputError as error:
        yield Finding(Grade.FAILURE, "map", str(error))
    except OSError as error:
        cure = "Make it with `pilotage map build`, where this user can read it."
        yield Finding(Grade.FAILURE, "map", f"Cannot read {config.map}: {error.strerror}. {cure}")


def _coverage(pack: MapPack, name: str, lat_deg: float, lon_deg: float) -> Finding:
    name = f"{name} {lat_deg:.5f}, {lon_deg:.5f}"
    x_m, y_m = map(float, pack.frame.to_grid(lat_deg, lon_deg))
    west_m, south_m, east_m, north_m = pack.bounds_m
    cure = "Build a map that reaches 100 m past the whole flight."
    if not (west_m <= x_m <= east_m and south_m <= y_m <= north_m):
        off_m = math.hypot(max(west_m - x_m, x_m - east_m, 0), max(south_m - y_m, y_m - north_m, 0))
        return Finding(Grade.FAILURE, "coverage", f"{name} is {off_m:,.0f} m off the map. {cure}")
    level = pack.levels[0]
    reach_px = round(_REACH_M / level.gsd_m)
    row_px, col_px = math.floor(-y_m / level.gsd_m), math.floor(x_m / level.gsd_m)
    _, valid = level.imagery(row_px - reach_px, col_px - reach_px, 2 * reach_px, 2 * reach_px)
    if not valid[reach_px, reach_px]:
        return Finding(Grade.FAILURE, "coverage", f"{name} is in a gap of the imagery. {cure}")
    text = f"{name} has imagery on {valid.mean():.0%} of the ground within {_REACH_M:.0f} m."
    if valid.mean() < _ENOUGH_SHARE:
        return Finding(Grade.WARNING, "coverage", f"{text} {cure}")
    return Finding(Grade.OK, "coverage", text)
