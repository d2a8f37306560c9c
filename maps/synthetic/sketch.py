"""The shapes of one district, collected before any pixel is drawn."""

from dataclasses import dataclass
from enum import IntEnum
from random import Random
from typing import NamedTuple

import numpy as np

from ...engines.arrays import Floats, Ints
from ...engines.detector import CLASS_NAMES
from .geometry import Polygon
from .seasons import NEEDLES, PALETTES, Paint, Season, shade, sun_for

OUTLINE_POINTS = 8


class Layer(IntEnum):
    """Drawing order, across districts too."""

    GROUND = 0
    DETAIL = 1
    BANK = 2
    WATER = 3
    VERGE = 4
    PAVING = 5
    ROAD = 6
    MARKING = 7
    ROOF = 8


class Shape(NamedTuple):
    layer: Layer
    paint: Paint
    points: slice
    width_m: float  # of a line; 0 fills a polygon
    height_m: float


@dataclass(frozen=True)
class District:
    shapes: list[Shape]
    points: Floats  # (P,) complex
    bounds_m: Floats  # (S, 4) west, south, east, north of each shape
    trees: Floats  # (T, 8) east, north, radius and height in metres, then the paint
    outlines: Floats  # (N, OUTLINE_POINTS) complex, around each landmark
    classes: Ints  # (N,)


class Sketch:
    """`fixed` draws what lasts and `passing` what one season shows.

    No draw from `fixed` may depend on the season, or everything after it would move.
    """

    def __init__(self, seed: int, place: str, season: Season) -> None:
        self.fixed = Random(f"{seed} {place}")
        self.passing = Random(f"{seed} {place} {season.value}")
        self.palette = PALETTES[season]
        self.sun = sun_for(seed, season)
        self._shapes: list[Shape] = []
        self._points: list[complex] = []
        self._trees: list[tuple[float, ...]] = []
        self._outlines: list[Polygon] = []
        self._classes: list[int] = []

    def fill(self, layer: Layer, polygon: Polygon, paint: Paint, height_m: float = 0.0) -> None:
        self._add(layer, polygon, paint, 0.0, height_m)

    def line(self, layer: Layer, points: Polygon, paint: Paint, width_m: float) -> None:
        self._add(layer, points, paint, width_m, 0.0)

    def ring(self, layer: Layer, polygon: Polygon, paint: Paint, width_m: float) -> None:
        self.line(layer, [*polygon, polygon[0]], paint, width_m)

    def tree(self, at: complex, radius_m: float, evergreen_share: float = 0.2) -> None:
        evergreen = self.fixed.random() < evergreen_share
        height_m = radius_m * (2.2 + self.fixed.random() + evergreen)
        paint = NEEDLES if evergreen else self.passing.choice(self.palette.leaves)
        self.crown(at, radius_m, height_m, shade(paint, 0.85 + 0.3 * self.passing.random()))

    def crown(self, at: complex, radius_m: float, height_m: float, paint: Paint) -> None:
        self._trees.append((at.real, at.imag, radius_m, height_m, *paint))

    def landmark(self, class_name: str, outline: Polygon) -> None:
        """`outline` has four or eight points."""
        self._outlines.append([*outline] * (OUTLINE_POINTS // len(outline)))
        self._classes.append(CLASS_NAMES.index(class_name))

    def finish(self) -> District:
        points = np.array(self._points)
        east_north = np.column_stack([points.real, points.imag])
        starts = [shape.points.start for shape in self._shapes]
        widths_m = np.array([[shape.width_m] for shape in self._shapes])
        low_m = np.minimum.reduceat(east_north, starts) - widths_m
        high_m = np.maximum.reduceat(east_north, starts) + widths_m
        return District(
            self._shapes,
            points,
            np.hstack([low_m, high_m]),
            np.array(self._trees).reshape(-1, 8),
            np.array(self._outlines, complex).reshape(-1, OUTLINE_POINTS),
            np.array(self._classes, np.int64),
        )

    def _add(
        self, layer: Layer, points: Polygon, paint: Paint, width_m: float, height_m: float
    ) -> None:
        span = slice(len(self._points), len(self._points) + len(points))
        self._shapes.append(Shape(layer, paint, span, width_m, height_m))
        self._points.extend(points)
