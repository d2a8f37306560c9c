"""The options of `map build` that say which ground to map and where its imagery comes from."""

import logging
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ...engines.errors import InputError
from .values import number_option, parse_position

if TYPE_CHECKING:
    from ...maps.area import Area

CONNECTIONS = 4
MAX_TILES = 50_000

_log = logging.getLogger(__name__)


def _option(name: str, metavar: str, explanation: str, **limits: Any) -> Any:
    return typer.Option(name, metavar=metavar, help=explanation, **limits)


BboxOption = Annotated[
    str | None, _option("--bbox", "WEST,SOUTH,EAST,NORTH", "Map this box, in degrees.")
]
AroundOption = Annotated[
    str | None, _option("--around", "LAT,LON,RADIUS_M", "Map a circle around a point.")
]
AreaOption = Annotated[
    list[Path] | None,
    typer.Option(
        "--area",
        "--mission",
        metavar="FILE",
        help="Map the shapes in a GeoJSON, KML or KMZ file, or a corridor along a .plan or "
        ".waypoints mission. May be repeated.",
    ),
]
MarginOption = Annotated[
    float | None,
    number_option(
        "--margin-m", 0, 50_000, "Ground to add all round: by default 300 m for lines, else none."
    ),
]
TilesOption = Annotated[
    str | None,
    _option(
        "--tiles",
        "URL",
        "Fetch imagery from a tile service: an address with {z}, {x} and {y} ({-y} for TMS), or "
        "that of WMTS capabilities.",
    ),
]
LayerOption = Annotated[str | None, _option("--layer", "NAME", "The WMTS layer of --tiles.")]
ZoomOption = Annotated[
    int | None,
    _option("--zoom", "N", "The zoom level of --tiles. By default, about 0.6 m a pixel.", min=0),
]
DemTilesOption = Annotated[
    str | None,
    _option("--dem-tiles", "URL", "Fetch elevation from Terrarium or Terrain-RGB tiles."),
]
AttributionOption = Annotated[
    list[str] | None,
    _option("--attribution", "TEXT", "A credit to keep in the pack. May be repeated."),
]
TileCacheOption = Annotated[
    Path | None,
    _option("--tile-cache", "FOLDER", "Where tiles are kept. By default ~/.cache/pilotage/tiles."),
]
ConnectionsOption = Annotated[
    int, _option("--connections", "N", "Tiles fetched at once.", min=1, max=32)
]
MaxTilesOption = Annotated[
    int, _option("--max-tiles", "N", "Refuse an area that needs more.", min=1, max=2_000_000)
]
EstimateOption = Annotated[
    bool, typer.Option("--estimate", help="Say how large the area and the download are, and stop.")
]


@dataclass(frozen=True)
class Sources:
    imagery: list[Path]
    dem: list[Path] | None
    area: "Area | None"
    attribution: list[str]


def parse_area(
    bbox: str | None, around: str | None, files: Sequence[Path] | None, margin_m: float | None
) -> "Area | None":
    """All that the options name, together."""
    if bbox is None and around is None and not files:
        if margin_m is not None:
            raise InputError("--margin-m needs an area. Add --bbox, --around or --area.")
        return None
    from ...maps.area import Area, Shapes
    from ...maps.area_files import read_shapes

    shapes = sum(map(read_shapes, files or ()), Shapes())
    if bbox is not None:
        shapes += Shapes.box(*_parse_bbox(bbox))
    if around is not None:
        lat_deg, lon_deg, radius_m = parse_position("--around", around, "47.398,8.546,1500")
        shapes += Shapes(circles=((lat_deg, lon_deg, radius_m),))
    return Area.of(shapes, margin_m)


def gather_sources(
    imagery: Sequence[Path],
    dem: Path | Sequence[Path] | None,
    area: "Area | None",
    *,
    tiles: str | None = None,
    layer: str | None = None,
    zoom: int | None = None,
    dem_tiles: str | None = None,
    attribution: Sequence[str] = (),
    cache: Path | None = None,
    connections: int = CONNECTIONS,
    max_tiles: int = MAX_TILES,
    estimate: bool = False,
    progress: Callable[[str, int, int], None] | None = None,
) -> Sources:
    """Fetches what is to be fetched. With `estimate`, prints its size and exits instead."""
    files = [*imagery], [dem] if isinstance(dem, Path) else [*(dem or ())]
    _require_agreement(
        *files, area, tiles, dem_tiles, layer is not None or zoom is not None, estimate
    )
    credits = list(attribution)
    if tiles or dem_tiles or estimate:
        from ...maps.tiles.preload import ELEVATION, IMAGERY, Preload, Request

        ground = area or _area_of(imagery)
        common = cache or _default_cache(), max_tiles, connections
        requests = (
            tiles and Request(tiles, ground, IMAGERY, *common, layer, zoom),
            dem_tiles and Request(dem_tiles, ground, ELEVATION, *common),
        )
        preloads = [Preload.plan(request) if request else None for request in requests]
        lines = [
            "The area is {:,.2f} km2 around {:.5f}, {:.5f}.".format(ground.area_km2, *ground.centre)
        ]
        lines += [preload.estimate() for preload in preloads if preload]
        if estimate:
            print("\n".join(lines))
            raise typer.Exit
        _log.info("%s", "\n".join(lines))
        for paths, preload in zip(files, preloads, strict=True):
            if preload:
                paths += preload.fetch(progress)
                credits.append(preload.credit)
    return Sources(files[0], files[1] or None, area, credits)


def _require_agreement(
    imagery: list[Path],
    dem: list[Path],
    area: "Area | None",
    tiles: str | None,
    dem_tiles: str | None,
    chooses_tiles: bool,
    estimate: bool,
) -> None:
    """No message quotes an address, which may hold a key."""
    if any(re.match("https?:/", path.as_posix()) for path in imagery + dem):
        raise InputError("A web address is not a file. Give it with --tiles or --dem-tiles.")
    for path in imagery + dem:
        path.stat()  # a mistyped name must not cost a download
    if not (imagery or tiles or estimate):
        raise InputError(
            "No imagery was given. Name georeferenced images, or a tile service with --tiles."
        )
    if area is None and (tiles or not imagery):
        raise InputError("No area was given. Add --bbox, --around or --area.")
    if chooses_tiles and not tiles:
        raise InputError("--layer and --zoom choose among tiles. Add --tiles, or leave them out.")
    if dem and dem_tiles:
        raise InputError("--dem and --dem-tiles both give the terrain. Leave one out.")


def _area_of(imagery: Sequence[Path]) -> "Area":
    from ...maps.area import Area
    from ...maps.imagery import open_imagery

    mosaic = open_imagery(imagery)
    return Area.of_boxes(mosaic.frame, (source.bounds_m for source in mosaic.sources))


def _parse_bbox(text: str) -> tuple[float, float, float, float]:
    try:
        west, south, east, north = map(float, text.split(","))
        if -90 <= south < north <= 90 and abs(west) <= 180 and abs(east) <= 360:
            return west, south, east, north
    except ValueError:
        pass
    raise InputError(
        f"--bbox {text!r} is not a box. Write west, south, east and north in decimal degrees, "
        "as in --bbox 8.53,47.39,8.56,47.41."
    )


def _default_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pilotage" / "tiles"
