"""The part of the Earth that a map should cover."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np
import shapely
from numpy.typing import ArrayLike
from shapely.geometry.base import BaseGeometry

from ..engines.arrays import Floats
from ..engines.errors import InputError
from .geodesy import MAX_SPAN_M, Bounds, MapFrame, distance_m, span_m

CORRIDOR_MARGIN_M = 300.0  # the view from 120 m, a wide turn, and some drift
MAX_POINTS = 200_000

_STEP_M = 500.0  # an edge this short is straight in any projection
_CIRCLE_QUARTER_SEGMENTS = 32


@dataclass(frozen=True)
class Shapes:
    """What a user drew. Every array is (N, 2) latitudes and longitudes in degrees."""

    polygons: tuple[tuple[Floats, ...], ...] = ()  # each an outer ring and its holes
    lines: tuple[Floats, ...] = ()  # one point will do
    circles: tuple[tuple[float, float, float], ...] = ()  # latitude, longitude, radius in metres

    @classmethod
    def box(cls, west_deg: float, south_deg: float, east_deg: float, north_deg: float) -> "Shapes":
        """If west is the greater, the box crosses the antimeridian."""
        east_deg += 360 * (east_deg < west_deg)
        lon_deg = np.linspace(west_deg, east_deg, 4)  # so that no edge is taken the other way round
        ring = [(south_deg, lon) for lon in lon_deg] + [(north_deg, lon) for lon in lon_deg[::-1]]
        return cls(polygons=((np.array(ring),),))

    def __add__(self, other: "Shapes") -> "Shapes":
        return Shapes(
            self.polygons + other.polygons, self.lines + other.lines, self.circles + other.circles
        )


@dataclass(frozen=True, eq=False)
class Area:
    """Safe to use from several threads, and to send to another process."""

    frame: MapFrame  # centred on the area
    shape_m: BaseGeometry  # east and north in that frame
    _by_frame: dict[MapFrame, BaseGeometry] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, shapes: Shapes, margin_m: float | None = None) -> "Area":
        """All the shapes, and `margin_m` around them. By default only lines get a margin."""
        closed = [[np.vstack([ring, ring[:1]]) for ring in rings] for rings in shapes.polygons]
        if sum(_steps(line).sum() for line in chain(shapes.lines, *closed)) > MAX_POINTS:
            raise InputError(
                f"The area's outline is too long: the limit is {MAX_POINTS:,} points, counting one "
                f"for every {_STEP_M:.0f} m. Simplify it, or split it among several packs."
            )
        polygons = [[_traced(ring) for ring in rings] for rings in closed]
        lines = [_traced(line) for line in shapes.lines]
        centres = np.reshape(shapes.circles, (-1, 3))[:, :2]
        lat_deg, lon_deg = np.vstack([*(rings[0] for rings in polygons), *lines, centres]).T
        _require_one_region(lat_deg, lon_deg, max((c[2] for c in shapes.circles), default=0.0))
        frame = MapFrame.centred_on(lat_deg, lon_deg)

        def flat(points_deg: Floats) -> Floats:
            return np.column_stack(frame.to_grid(*points_deg.T))

        parts = [_filled([flat(ring) for ring in rings], margin_m or 0.0) for rings in polygons]
        parts += [
            _widened(shapely.Point(centre_m), circle[2] + (margin_m or 0.0))
            for centre_m, circle in zip(flat(centres), shapes.circles, strict=True)
        ]
        corridor_m = CORRIDOR_MARGIN_M if margin_m is None else margin_m
        parts += [_corridor(flat(line), corridor_m) for line in lines]
        shape_m = shapely.union_all(parts)
        if shape_m.area < 1:
            raise InputError(
                "The area is empty. Give a box or a polygon that encloses some ground, or a "
                "margin above zero around a line."
            )
        return cls(frame, shape_m)

    @classmethod
    def of_boxes(cls, frame: MapFrame, boxes_m: Iterable[Bounds]) -> "Area":
        return cls(frame, shapely.union_all([shapely.box(*box_m) for box_m in boxes_m]))

    @property
    def centre(self) -> tuple[float, float]:
        """(lat_deg, lon_deg) of the middle of the box around it."""
        return self.frame.origin_lat_deg, self.frame.origin_lon_deg

    @property
    def area_km2(self) -> float:
        return self.shape_m.area / 1e6

    def grown(self, margin_m: float) -> "Area":
        return Area(self.frame, _widened(self.shape_m, margin_m))

    def projected(self, project: Callable[[Floats, Floats], tuple[Floats, Floats]]) -> BaseGeometry:
        """The shape in other coordinates: `project(lat_deg, lon_deg)` gives (x, y)."""
        return shapely.transform(
            shapely.segmentize(self.shape_m, _STEP_M),
            lambda points_m: np.column_stack(project(*self.frame.to_geodetic(*points_m.T))),
        )

    def shape_in(self, frame: MapFrame) -> BaseGeometry:
        """Empty if the area is too far from the frame's origin to be drawn in it."""
        if frame not in self._by_frame:
            apart_m = distance_m(*self.centre, frame.origin_lat_deg, frame.origin_lon_deg)
            near = apart_m < 3 * MAX_SPAN_M
            self._by_frame[frame] = self.projected(frame.to_grid) if near else shapely.Polygon()
        return self._by_frame[frame]

    def bounds_m(self, frame: MapFrame) -> Bounds:
        """NaN, which overlaps nothing, if the area is far from the frame."""
        return Bounds(*self.shape_in(frame).bounds)

    def touches(
        self,
        frame: MapFrame,
        west_m: ArrayLike,
        south_m: ArrayLike,
        east_m: ArrayLike,
        north_m: ArrayLike,
    ) -> Any:
        """Whether a box meets the area. Arrays of edges give an array of answers."""
        edges_m = np.broadcast_arrays(west_m, south_m, east_m, north_m)
        west, south, east, north = (edge_m.ravel() for edge_m in edges_m)
        boxes = np.asarray(shapely.box(west, south, east, north))
        met = np.zeros(edges_m[0].shape, bool)
        # A tree prepares its own copy of the shape; one prepared in place is not thread-safe.
        met.flat[shapely.STRtree(boxes).query(self.shape_in(frame), "intersects")] = True
        return met if met.ndim else bool(met)


def _traced(points_deg: Floats) -> Floats:
    """With points added along each edge, which takes the short way round the Earth."""
    lat_deg, lon_deg = points_deg[:, 0], np.unwrap(points_deg[:, 1], period=360)
    knots = np.concatenate([[0], np.cumsum(_steps(points_deg))])
    along = np.arange(knots[-1] + 1)
    return np.column_stack([np.interp(along, knots, lat_deg), np.interp(along, knots, lon_deg)])


def _steps(points_deg: Floats) -> Floats:
    """For each edge. Near a pole, a short one may still turn through many degrees."""
    lengths_m = distance_m(*points_deg[:-1].T, *points_deg[1:].T)
    turns_deg = np.abs(np.diff(np.unwrap(points_deg[:, 1], period=360)))
    return np.asarray(np.ceil(np.maximum(lengths_m / _STEP_M, turns_deg)).clip(min=1))


def _require_one_region(lat_deg: Floats, lon_deg: Floats, radius_m: float) -> None:
    if (across_m := max(span_m(lat_deg, lon_deg), 2 * radius_m)) > MAX_SPAN_M:
        raise InputError(
            f"The area spans {across_m / 1000:,.0f} km, and the limit for one map is "
            f"{MAX_SPAN_M / 1000:.0f} km. Check the order of its coordinates and a mission's "
            "home position, or split it among several packs."
        )


def _filled(rings_m: list[Floats], margin_m: float) -> BaseGeometry:
    """An outline that crosses itself encloses each of its loops."""
    outer, *holes = (
        shapely.make_valid(shapely.Polygon(ring_m), method="structure", keep_collapsed=False)
        for ring_m in rings_m
    )
    inside = outer.difference(shapely.union_all(holes))
    return _widened(inside, margin_m) if margin_m else inside


def _corridor(points_m: Floats, margin_m: float) -> BaseGeometry:
    if len(points_m) == 1:
        return _widened(shapely.Point(points_m[0]), margin_m)
    # Leg by leg: widening a survey's many close lines at once takes time by their square.
    kept_m = shapely.get_coordinates(
        shapely.LineString(points_m).simplify(margin_m / 500, preserve_topology=False)
    )
    legs = np.asarray(shapely.linestrings(np.stack([kept_m[:-1], kept_m[1:]], axis=1)))
    return shapely.union_all(shapely.buffer(legs, margin_m))


def _widened(shape_m: BaseGeometry, margin_m: float) -> BaseGeometry:
    # The corners of the polygon that stands for a circle lie outside it, so no ground is lost.
    outward = 1 / math.cos(math.pi / 4 / _CIRCLE_QUARTER_SEGMENTS)
    return shape_m.buffer(margin_m * outward, quad_segs=_CIRCLE_QUARTER_SEGMENTS)
