"""One zoom level of a tile service, and which of its tiles lie under an area."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import shapely
from pyproj import Transformer
from shapely.affinity import translate
from shapely.geometry.base import BaseGeometry

from ...engines.arrays import Floats
from ..area import Area
from ..geodesy import distance_m

Tile = tuple[int, int]  # row from the top, and column

WEB_MERCATOR = "EPSG:3857"
EQUATOR_M = 2 * math.pi * 6378137.0


@dataclass(frozen=True)
class TileGrid:
    name: str  # what the service calls this level
    crs: str
    corner: tuple[float, float]  # x and y of the top left, in the units of `crs`
    span: tuple[float, float]  # the width and height of a tile, likewise
    columns: int
    rows: int
    tile_width_px: int = 256  # as promised; a service may send sharper tiles

    @classmethod
    def web_mercator(cls, zoom: int) -> "TileGrid":
        corner, count = (-EQUATOR_M / 2, EQUATOR_M / 2), 1 << zoom
        return cls(str(zoom), WEB_MERCATOR, corner, (EQUATOR_M / count,) * 2, count, count)

    def gsd_m(self, lat_deg: float, lon_deg: float) -> float:
        """The longer side of a pixel on the ground there; infinite off the grid."""
        x, y = self._from_wgs84.transform(lon_deg, lat_deg)
        column, row = self._to_tiles(x, y)
        if not (0 <= column <= self.columns and 0 <= row <= self.rows):
            return math.inf
        step = self.span[0] / self.tile_width_px
        lons_deg, lats_deg = self._from_wgs84.transform(
            np.array([x + step, x]), np.array([y, y + step]), direction="INVERSE"
        )
        here_deg = np.full(2, float(lat_deg)), np.full(2, float(lon_deg))
        return float(distance_m(*here_deg, lats_deg, lons_deg).max())

    def outline(self, area: Area) -> BaseGeometry:
        """The area in columns and rows, so its own area is about the number of its tiles."""
        middle_x = self._from_wgs84.transform(*area.centre[::-1])[0]

        def project(lat_deg: Floats, lon_deg: Floats) -> tuple[Floats, Floats]:
            x, y = self._from_wgs84.transform(lon_deg, lat_deg)
            if self._period:  # keep the area in one piece across the antimeridian
                x = x - self._period * np.round((x - middle_x) / self._period)
            return self._to_tiles(x, y)

        shape = shapely.make_valid(area.projected(project))
        lap = self._period / self.span[0]
        laps = [translate(shape, shift) for shift in {-lap, 0.0, lap}]
        return shapely.union_all(
            shapely.intersection(laps, shapely.box(0, 0, self.columns, self.rows))
        )

    def _to_tiles(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        return (x - self.corner[0]) / self.span[0], (self.corner[1] - y) / self.span[1]

    @cached_property
    def _period(self) -> float:
        """How far x runs once round the Earth, if that is the same at every latitude; or zero."""
        x = self._from_wgs84.transform([90, -90, 90, -90], [0, 0, 60, 60])[0]
        halves = x[0] - x[1], x[2] - x[3]
        return 2 * halves[0] if math.isfinite(halves[0]) and math.isclose(*halves) else 0.0

    @cached_property
    def _from_wgs84(self) -> Transformer:
        return Transformer.from_crs("EPSG:4326", self.crs, always_xy=True)


def tiles_under(outline: BaseGeometry) -> list[Tile]:
    """Row by row, so that a corridor costs its own length and not its bounding box."""
    if outline.is_empty:
        return []
    left, top, right, bottom = outline.bounds
    rows = np.arange(math.floor(top), math.ceil(bottom))
    strips = shapely.intersection(outline, shapely.box([left], rows, [right], rows + 1))
    pieces, strip = shapely.get_parts(strips, return_index=True)
    return sorted(
        {
            (row, column)
            for row, piece in zip(rows[strip].tolist(), pieces, strict=True)
            if piece.area > 0
            for column in range(math.floor(piece.bounds[0]), math.ceil(piece.bounds[2]))
        }
    )
