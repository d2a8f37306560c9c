"""Does the map open, and does it show the place where the aircraft stands?"""

import math
from collections.abc import Iterator, Sequence

from ...engines.errors import InputError
from ...engines.model_folder import ModelFolder
from ...maps.pack import MapPack, PackHeader
from ..atlas import distance_m, read_headers
from ..config import Config
from ..localization.records import Place
from .finding import Finding, Grade

_REACH_M = 100.0  # about what a camera sees from the usual height
_ENOUGH_SHARE = 0.9


def check_map(config: Config, models: ModelFolder, gnss: Place | None) -> Iterator[Finding]:
    try:
        headers = read_headers(config.map, models)
        for header in headers:
            yield _soundness(header, named=len(headers) > 1)
        if gnss:
            yield _coverage(headers, "The GNSS position", gnss.lat_deg, gnss.lon_deg)
        if launch := config.launch:
            yield _coverage(headers, "The launch point", launch.lat_deg, launch.lon_deg)
        elif not gnss:
            cure = "Run this again outdoors, at the site, with a GNSS fix."
            yield Finding(Grade.WARNING, "coverage", f"The position is unknown. {cure}")
    except InputError as error:
        yield Finding(Grade.FAILURE, "map", str(error))
    except OSError as error:
        cure = "Make it with `pilotage map build`, where this user can read it."
        path = error.filename or config.map
        yield Finding(Grade.FAILURE, "map", f"Cannot read {path}: {error.strerror}. {cure}")


def _soundness(header: PackHeader, named: bool) -> Finding:
    """Reads every byte, which the daemon does only slowly and while it flies."""
    try:
        with MapPack.open(header.path) as pack:
            pack.verify()
    except InputError as error:
        return Finding(Grade.FAILURE, "map", str(error))
    text = f"{header.path.name}: " * named + f"{header.area_km2:,.2f} km2, verified"
    if header.manifest.terrain:
        return Finding(Grade.OK, "map", f"{text}, with terrain.")
    cure = "Unless the ground is level, build it with --dem."
    return Finding(Grade.WARNING, "map", f"{text}, without terrain. {cure}")


def _coverage(headers: Sequence[PackHeader], name: str, lat_deg: float, lon_deg: float) -> Finding:
    """By the pack that shows the place best."""
    name = f"{name} {lat_deg:.5f}, {lon_deg:.5f}"
    cure = "Build a map that reaches 100 m past the whole flight."
    aways_m = [distance_m(header, lat_deg, lon_deg) for header in headers]
    if min(aways_m) > 0:
        text = f"{name} is {min(aways_m):,.0f} m off the map. {cure}"
        return Finding(Grade.FAILURE, "coverage", text)
    share = max(
        _imagery_share(header, lat_deg, lon_deg)
        for header, away_m in zip(headers, aways_m, strict=True)
        if away_m == 0
    )
    if not share:
        return Finding(Grade.FAILURE, "coverage", f"{name} has no imagery. {cure}")
    text = f"{name} has imagery on {share:.0%} of the ground within {_REACH_M:.0f} m."
    if share < _ENOUGH_SHARE:
        return Finding(Grade.WARNING, "coverage", f"{text} {cure}")
    return Finding(Grade.OK, "coverage", text)


def _imagery_share(header: PackHeader, lat_deg: float, lon_deg: float) -> float:
    """Of the ground around the place, or zero if the place itself has none."""
    x_m, y_m = header.frame.to_grid(lat_deg, lon_deg)
    with MapPack.open(header.path) as pack:
        level = pack.levels[0]
        reach_px = round(_REACH_M / level.gsd_m)
        row_px, col_px = math.floor(-y_m / level.gsd_m), math.floor(x_m / level.gsd_m)
        valid = level.valid(row_px - reach_px, col_px - reach_px, 2 * reach_px, 2 * reach_px)
    return float(valid.mean()) if valid[reach_px, reach_px] else 0.0
