"""From a service's address and an area to raster files, with an estimate on the way."""

import logging
import math
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ...engines.errors import InputError
from ..area import Area
from ..workers import Progress
from .cache import TileCache, open_cache
from .client import Client
from .content import Picture, decode, elevation_tile, imagery_tile
from .download import download
from .grid import Tile, TileGrid, tiles_under
from .mosaic import Mosaic
from .service import PLACEHOLDER, Service, address_of, template_service
from .wmts import wmts_service

_COARSER_LEVELS_TRIED = 3
_SEAMS_COMPARED = 40

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Kind:
    name: str
    coarsest_gsd_m: float  # the zoom level chosen is the first that is at least this fine
    margin_m: float
    usual_bytes_per_px: float
    bearable_failures: float  # as a share of the tiles


IMAGERY = Kind("imagery", 0.72, 10.0, 0.35, 0.05)
# A hole in the imagery only costs fixes, but one in the terrain is filled in with a guess.
ELEVATION = Kind("elevation", 20.0, 500.0, 1.5, 0.0)


@dataclass(frozen=True)
class Request:
    url: str = field(repr=False)  # a template, or WMTS capabilities; may hold a key
    area: Area
    kind: Kind
    cache: Path
    max_tiles: int
    connections: int
    layer: str | None = None
    zoom: int | None = None  # for WMTS, the level's place in the list from the coarsest, from 0


@dataclass(frozen=True)
class Preload:
    """The tiles that a request needs. Planning one fetches none of them."""

    request: Request
    service: Service
    zoom: int
    tiles: list[Tile]

    @classmethod
    def plan(cls, request: Request) -> "Preload":
        address, centre = address_of(request.url), request.area.centre
        if PLACEHOLDER.search(address.url):
            service = template_service(address)
        else:
            with closing(Client(address.host, 1)) as client:
                lossless = request.kind is ELEVATION
                service = wmts_service(address, client, request.layer, centre, lossless)
        finest, zoom = len(service.grids) - 1, request.zoom
        if zoom is None:
            gsds_m = (grid.gsd_m(*centre) for grid in service.grids)
            fine = (z for z, gsd_m in enumerate(gsds_m) if gsd_m <= request.kind.coarsest_gsd_m)
            zoom = next(fine, finest)
        if not 0 <= zoom <= finest:
            raise InputError(f"{service.host} has zoom levels 0 to {finest}. Choose one of them.")
        return cls(request, service, zoom, [])._at(zoom)

    @property
    def grid(self) -> TileGrid:
        return self.service.grids[self.zoom]

    @property
    def credit(self) -> str:
        words = self.service.credit and f": {self.service.credit}"
        return f"{self.request.kind.name.capitalize()} from {self.service.host}{words}"

    def estimate(self) -> str:
        kind = self.request.kind
        with open_cache(self._folder, self._cache_name) as cache:
            wanted = len(self.tiles) - len(cache.held(self.tiles))
        size_mb = wanted * self.grid.tile_width_px**2 * kind.usual_bytes_per_px / 1e6
        return (
            f"{len(self.tiles):,} {kind.name} tiles from {self.service.host} at zoom {self.zoom} "
            f"({self.grid.gsd_m(*self.request.area.centre):.2f} m/px): {wanted:,} to fetch, about "
            f"{size_mb:,.1f} MB."
        )

    def fetch(self, progress: Progress | None = None) -> list[Path]:
        """Unless the zoom was chosen by hand, one that has no ground gives way to a coarser."""
        host, kind = self.service.host, self.request.kind
        coarsest = max(self.zoom - _COARSER_LEVELS_TRIED * (self.request.zoom is None), 0)
        with closing(Client(host, self.request.connections)) as client:
            for zoom in range(self.zoom, coarsest - 1, -1):
                level = self if zoom == self.zoom else self._at(zoom)
                if paths := level._fetch(client, progress):
                    if level is not self:
                        _log.warning("%s has no %s here past zoom %d.", host, kind.name, zoom)
                    return paths
        tried = f"{coarsest} to {self.zoom}" if coarsest < self.zoom else self.zoom
        raise InputError(
            f"{host} has no {kind.name} of this area at zoom {tried}. Check the area, the "
            "address ({-y} for TMS) and the key. "
            + (
                "Or try a lower --zoom."
                if kind is IMAGERY
                else "Use Terrarium or Terrain-RGB tiles."
            )
        )

    def _at(self, zoom: int) -> "Preload":
        request, grid = self.request, self.service.grids[zoom]
        if not math.isfinite(grid.gsd_m(*request.area.centre)):
            raise InputError(
                f"The area is outside the tiles of {self.service.host}; Web Mercator ends at 85 "
                "degrees of latitude. Use a WMTS service of that region, or image files."
            )
        outline = grid.outline(request.area.grown(request.kind.margin_m))
        tiles = tiles_under(outline) if outline.area <= request.max_tiles else []
        if (count := max(len(tiles), round(outline.area))) > request.max_tiles or not tiles:
            raise InputError(
                f"The area of {request.area.area_km2:,.1f} km2 needs about {count:,} "
                f"{request.kind.name} tiles at zoom {zoom}, and the limit is "
                f"{request.max_tiles:,}. Choose a smaller area or a lower --zoom, or raise "
                "--max-tiles if the service's terms allow."
            )
        return replace(self, zoom=zoom, tiles=tiles)

    def _fetch(self, client: Client, progress: Progress | None) -> list[Path]:
        kind, total = self.request.kind, len(self.tiles)
        inspect = elevation_tile if kind is ELEVATION else imagery_tile

        def fetch(tile: Tile) -> Picture | None:
            return client.get(self.service.url(self.grid, tile), inspect)

        def report(done: int) -> None:
            if progress:
                progress(f"Fetching {kind.name} tiles", total - len(wanted) + done, total)

        with open_cache(self._folder, self._cache_name) as cache:
            wanted = sorted(set(self.tiles) - cache.held(self.tiles).keys())
            bearable = math.ceil(kind.bearable_failures * total)
            failures = download(client, fetch, cache, wanted, total - len(wanted), bearable, report)
            size_px = cache.keep_usual_size()
            digests = cache.held(self.tiles)
            if not digests:
                if failures:
                    raise InputError(
                        f"The tile service {client.host} {failures[0]}. Check its address."
                    )
                return []
            self._require_right_way_up(cache, set(digests))
            if failures:
                _log.warning(
                    "%d of %d tiles are left out, as %s %s. Run the command again to fill them in.",
                    *(len(failures), total, client.host, failures[0]),
                )
            if absent := total - len(digests) - len(failures):
                _log.warning(
                    "%s has no %s for %d of %d tiles.", client.host, kind.name, absent, total
                )
            mosaic = Mosaic(cache, self.grid, size_px, kind is ELEVATION)
            return mosaic.write(digests, self._folder / "mosaics", self.service.host)

    def _require_right_way_up(self, cache: TileCache, tiles: set[Tile]) -> None:
        """TMS read as XYZ gives real ground, of the other hemisphere, whose rows do not join."""
        uppers = sorted(tile for tile in tiles if (tile[0] + 1, tile[1]) in tiles)
        flipped = []
        for row, column in uppers[:: len(uppers) // _SEAMS_COMPARED + 1]:
            upper, lower = (decode(cache.read((r, column))).astype(int) for r in (row, row + 1))
            flipped.append(
                2 * np.abs(upper[0] - lower[-1]).sum() < np.abs(upper[-1] - lower[0]).sum()
            )
        if len(flipped) >= 2 and np.mean(flipped) > 0.6:
            raise InputError(
                f"The rows of {self.service.host} run the other way, so its tiles show another "
                "place. Swap {y} for {-y} in its address, or the reverse."
            )

    @property
    def _folder(self) -> Path:
        return self.request.cache / f"{self.service.host}_{self.service.fingerprint}"

    @property
    def _cache_name(self) -> str:
        return f"{self.request.kind.name}_{self.zoom}"
