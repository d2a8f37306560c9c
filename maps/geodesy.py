"""WGS 84 positions, and the flat grid of true metres that a map is drawn on."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
from pyproj import CRS, Geod, Transformer

from ..engines.arrays import Floats

Numbers = TypeVar("Numbers", float, Floats)

MAX_SPAN_M = 600_000.0  # beyond it, one flat grid no longer has a true scale

_WGS84 = Geod(ellps="WGS84")


class Bounds(NamedTuple):
    """A box in a map frame."""

    west_m: float
    south_m: float
    east_m: float
    north_m: float

    @classmethod
    def around(cls, east_m: Floats, north_m: Floats) -> "Bounds":
        return cls(*map(float, (east_m.min(), north_m.min(), east_m.max(), north_m.max())))

    @property
    def width_m(self) -> float:
        return self.east_m - self.west_m

    @property
    def height_m(self) -> float:
        return self.north_m - self.south_m

    def grown(self, by_m: float) -> "Bounds":
        return Bounds(
            *(edge_m - by_m for edge_m in self[:2]), *(edge_m + by_m for edge_m in self[2:])
        )

    def overlaps(self, other: "Bounds") -> bool:
        return (
            self.west_m < other.east_m
            and other.west_m < self.east_m
            and self.south_m < other.north_m
            and other.south_m < self.north_m
        )


@dataclass(frozen=True)
class MapFrame:
    """A transverse Mercator grid, east and north in metres from its origin.

    It keeps angles, and its scale is true to 0.11 % as far as 300 km east or west.
    """

    origin_lat_deg: float
    origin_lon_deg: float

    @classmethod
    def centred_on(cls, lat_deg: Floats, lon_deg: Floats) -> "MapFrame":
        """The frame whose origin is the middle of the box around some points."""
        # A grid has no antimeridian to trip over, and any one of the points gives a fair grid.
        rough = cls(float(lat_deg[0]), float(lon_deg[0]))
        for _ in range(2):
            box = Bounds.around(*rough.to_grid(lat_deg, lon_deg))
            middle_m = (box.west_m + box.east_m) / 2, (box.south_m + box.north_m) / 2
            rough = cls(*(round(angle_deg, 7) for angle_deg in rough.to_geodetic(*middle_m)))
        return rough

    @property
    def crs(self) -> CRS:
        return CRS.from_proj4(f"{self._definition} +datum=WGS84")

    def to_grid(self, lat_deg: Numbers, lon_deg: Numbers) -> tuple[Numbers, Numbers]:
        """(east_m, north_m)"""
        east_m, north_m = self._projection.transform(lon_deg, lat_deg)
        return east_m, north_m

    def to_geodetic(self, east_m: Numbers, north_m: Numbers) -> tuple[Numbers, Numbers]:
        """(lat_deg, lon_deg)"""
        lon_deg, lat_deg = self._projection.transform(east_m, north_m, direction="INVERSE")
        return lat_deg, lon_deg

    def convergence_deg(self, east_m: Numbers, north_m: Numbers) -> Numbers:
        """The true bearing of grid north: grid bearing = true bearing - convergence."""
        lat_deg, lon_deg = self.to_geodetic(east_m, north_m)
        # In float64 whatever came in: float32 cannot hold a one-metre step far from the origin.
        ahead_lon_deg, ahead_lat_deg = self._projection.transform(
            east_m, np.add(north_m, 1.0, dtype=np.float64), direction="INVERSE"
        )
        bearing_deg: Numbers = _WGS84.inv(lon_deg, lat_deg, ahead_lon_deg, ahead_lat_deg)[0]
        return bearing_deg

    @property
    def _definition(self) -> str:
        origin = f"+lat_0={self.origin_lat_deg:.12f} +lon_0={self.origin_lon_deg:.12f}"
        return f"+proj=tmerc {origin} +k=1 +ellps=WGS84"

    @cached_property
    def _projection(self) -> Transformer:
        return Transformer.from_pipeline(self._definition)


def distance_m(
    lat1_deg: Numbers, lon1_deg: Numbers, lat2_deg: Numbers, lon2_deg: Numbers
) -> Numbers:
    """The length of the geodesic. Arrays must all have one shape."""
    length_m: Numbers = _WGS84.inv(lon1_deg, lat1_deg, lon2_deg, lat2_deg)[2]
    return length_m


def span_m(lat_deg: Floats, lon_deg: Floats) -> float:
    """About the greatest distance between any two of some points."""
    end = 0
    for _ in range(2):  # the point farthest from any point is one end of the longest span
        origin = np.full_like(lat_deg, lat_deg[end]), np.full_like(lon_deg, lon_deg[end])
        spans_m = distance_m(*origin, lat_deg, lon_deg)
        end = int(spans_m.argmax())
    return float(spans_m[end])
