"""Writes cached tiles as georeferenced files, a square of tiles to a file."""

import hashlib
import os
import sqlite3
from collections import defaultdict
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.transform import Affine
from rasterio.windows import Window

from .cache import TileCache
from .content import decode, decode_heights_m
from .grid import Tile, TileGrid

# Small enough that a corridor's files hug it. No file then crosses the antimeridian either.
_TILES_A_SIDE = 32


@dataclass(frozen=True)
class Mosaic:
    cache: TileCache
    grid: TileGrid
    size_px: tuple[int, int]  # of a tile
    elevation: bool

    def write(self, digests: Mapping[Tile, bytes], folder: Path, name: str) -> list[Path]:
        """A file is named by its content and never rewritten, so that a build can resume."""
        squares: dict[Tile, list[Tile]] = defaultdict(list)
        for row, column in sorted(digests):
            squares[row // _TILES_A_SIDE, column // _TILES_A_SIDE].append((row, column))
        folder.mkdir(exist_ok=True)
        paths = []
        for tiles in squares.values():
            identity = repr((self.grid, [(tile, digests[tile]) for tile in tiles]))
            stem = f"{name}_{hashlib.sha256(identity.encode()).hexdigest()[:12]}"
            paths.append(path := folder / f"{stem}.{'tif' if self.elevation else 'gpkg'}")
            if not path.exists():
                partial = path.with_name(f"{os.getpid()}.partial{path.suffix}")
                partial.unlink(missing_ok=True)
                (self._write_heights if self.elevation else self._write_imagery)(tiles, partial)
                partial.replace(path)
        return paths

    def _write_imagery(self, tiles: list[Tile], path: Path) -> None:
        """A GeoPackage holds the tiles as they came, so nothing is compressed twice."""
        (top, left), layout = self._layout(tiles)
        # Without `tiled`, rasterio drops the blocks' width.
        blocks = {"tiled": True, "blockxsize": self.size_px[0], "blockysize": self.size_px[1]}
        rasterio.open(
            path, "w", "GPKG", count=4, dtype="uint8", RASTER_TABLE="tiles", **blocks, **layout
        ).close()
        with closing(sqlite3.connect(path)) as database, database:
            (level,) = database.execute("SELECT max(zoom_level) FROM gpkg_tile_matrix").fetchone()
            database.executemany(
                "INSERT INTO tiles (zoom_level, tile_row, tile_column, tile_data) VALUES (?,?,?,?)",
                ((level, row - top, col - left, self.cache.read((row, col))) for row, col in tiles),
            )

    def _write_heights(self, tiles: list[Tile], path: Path) -> None:
        (top, left), layout = self._layout(tiles)
        width_px, height_px = self.size_px
        options = {"tiled": True, "sparse_ok": True, "compress": "deflate", "nodata": np.nan}
        with rasterio.open(
            path, "w", "GTiff", count=1, dtype="float32", **options, **layout
        ) as file:
            file.units = ("m",)
            for row, col in tiles:
                window = Window((col - left) * width_px, (row - top) * height_px, *self.size_px)
                file.write(decode_heights_m(decode(self.cache.read((row, col)))), 1, window=window)

    def _layout(self, tiles: list[Tile]) -> tuple[Tile, dict[str, Any]]:
        """The top-left tile of the box around some tiles, and that box's georeference."""
        (top, left), (bottom, right) = np.min(tiles, 0).tolist(), np.max(tiles, 0).tolist()
        (x, y), (span_x, span_y), (width_px, height_px) = (
            self.grid.corner,
            self.grid.span,
            self.size_px,
        )
        return (top, left), {
            "width": (right - left + 1) * width_px,
            "height": (bottom - top + 1) * height_px,
            "crs": self.grid.crs.replace("OGC:CRS84", "EPSG:4326"),
            "transform": Affine(
                span_x / width_px, 0, x + left * span_x, 0, -span_y / height_px, y - top * span_y
            ),
        }
