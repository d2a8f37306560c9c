"""The lattice of districts that covers the plane, and what each one is used for."""

import cmath
import math
from collections.abc import Callable
from enum import Enum
from random import Random

from . import country, roads, town
from .geometry import Plot, Polygon, point_in, stations, unit
from .seasons import Paint, Season, shade
from .sketch import District, Layer, Sketch


class Landscape(str, Enum):
    MIXED = "mixed"
    FARMLAND = "farmland"  # locatable, but with no landmarks
    ORCHARD = "orchard"
    SOLAR_FARM = "solar-farm"
    STREET_GRID = "street-grid"
    FOREST = "forest"  # unbroken canopy
    WATER = "water"


# These repeat exactly, eastward and northward, down to their finest texture.
PERIODS_M = {Landscape.ORCHARD: 12.0, Landscape.SOLAR_FARM: 12.0, Landscape.STREET_GRID: 96.0}

_DISTRICT_M = 300.0
_REPEATING_DISTRICT_M = 96.0
_CORNER_JITTER = 0.17  # of a district; small enough that every district stays convex
_OVERHANG_M = 25.0  # how far a district's shapes may reach beyond it
_RIVER_EVERY = 8  # columns
_PANEL: Paint = (52, 62, 88, 15)


class Lattice:
    def __init__(self, seed: int, landscape: Landscape) -> None:
        self._seed = seed
        self._landscape = landscape
        rng = Random(f"lattice {seed}")
        if landscape in PERIODS_M:
            self._step, self._jitter = complex(_REPEATING_DISTRICT_M), 0.0
        else:
            self._step = cmath.rect(_DISTRICT_M, rng.uniform(0, math.tau))
            self._jitter = _CORNER_JITTER
        self._river_column = rng.choice((-2, 1))

    def near(self, low_m: complex, high_m: complex) -> list[tuple[int, int]]:
        """The districts that may draw between a south-west and a north-east corner, in order."""
        corners = (
            low_m,
            high_m,
            complex(low_m.real, high_m.imag),
            complex(high_m.real, low_m.imag),
        )
        spots = [corner / self._step for corner in corners]
        slack = self._jitter + _OVERHANG_M / abs(self._step)

        def span(values: list[float]) -> range:
            return range(math.floor(min(values) - slack), math.floor(max(values) + slack) + 1)

        def touches(quad: Polygon) -> bool:
            east_m, north_m = [p.real for p in quad], [p.imag for p in quad]
            gap_east_m = max(min(east_m) - high_m.real, low_m.real - max(east_m))
            gap_north_m = max(min(north_m) - high_m.imag, low_m.imag - max(north_m))
            return max(gap_east_m, gap_north_m) < _OVERHANG_M

        columns, rows = span([s.real for s in spots]), span([s.imag for s in spots])
        return [(c, r) for c in columns for r in rows if touches(self._quad(c, r))]

    def plan(self, column: int, row: int, season: Season) -> District:
        place = "anywhere" if self._landscape in PERIODS_M else f"{column} {row}"
        sketch, quad = Sketch(self._seed, place, season), self._quad(column, row)
        if self._landscape is Landscape.MIXED:
            self._mixed(sketch, quad, column, row)
        else:
            _UNIFORM[self._landscape](sketch, quad)
        return sketch.finish()

    def _quad(self, column: int, row: int) -> Polygon:
        return [self._corner(column + c, row + r) for c, r in ((0, 0), (1, 0), (1, 1), (0, 1))]

    def _corner(self, column: int, row: int) -> complex:
        rng = Random(f"corner {self._seed} {column} {row}")
        jitter = complex(rng.uniform(-1, 1), rng.uniform(-1, 1)) * self._jitter
        return (complex(column, row) + jitter) * self._step

    def _use(self, column: int, row: int) -> str:
        if column % _RIVER_EVERY == self._river_column % _RIVER_EVERY:
            return "river"
        if (column, row) in ((0, 0), (-1, -1)):  # a flight from the origin starts over a town
            return "town"
        built_up = Random(f"region {self._seed} {column // 2} {row // 2}").random() < 0.45
        weights = (32, 2, 2, 2, 1) if built_up else (4, 10, 14, 7, 1)
        rng = Random(f"use {self._seed} {column} {row}")
        return rng.choices(("town", "fields", "farm", "forest", "lake"), weights)[0]

    def _has_road(self, column: int, row: int, first_side: bool) -> bool:
        """A district draws two of its sides: the first, and the last."""
        beyond = self._use(column, row - 1) if first_side else self._use(column - 1, row)
        through_road = (row if first_side else column) % 3 == 0
        return through_road or "town" in (self._use(column, row), beyond)

    def _mixed(self, sketch: Sketch, quad: Polygon, column: int, row: int) -> None:
        use = self._use(column, row)
        _USES[use](sketch, quad)
        first, last = self._has_road(column, row, True), self._has_road(column, row, False)
        for paved, end in ((first, quad[1]), (last, quad[3])):
            if paved:
                roads.road(sketch, quad[0], end, sketch.fixed.uniform(7, 9))
            elif use != "river" or end == quad[3]:
                country.boundary(sketch, quad[0], end)
        if use == "river" and first:
            along = unit(quad[1] - quad[0])
            roads.bridge(
                sketch, Plot(point_in(quad, 0.5, 0), along, country.RIVER_WIDTH_M + 14, 13)
            )
        arriving = self._has_road(column - 1, row, True) + self._has_road(column, row - 1, False)
        if first + last + arriving >= 3:
            roads.intersection(sketch, quad[0])


def _farmland(sketch: Sketch, quad: Polygon) -> None:
    country.fields(sketch, quad)
    country.boundary(sketch, quad[0], quad[1])
    country.boundary(sketch, quad[0], quad[3])


def _orchard(sketch: Sketch, quad: Polygon) -> None:
    sketch.fill(Layer.GROUND, quad, sketch.palette.grass)
    for start in stations(quad[0], quad[3], 6):
        end = start + quad[1] - quad[0]
        sketch.line(Layer.DETAIL, [start, end], shade(roads.GRAVEL, 0.8), 1.8)
        for at in stations(start, end, 6):
            sketch.crown(at, 1.9, 4, sketch.palette.leaves[0])


def _solar_farm(sketch: Sketch, quad: Polygon) -> None:
    sketch.fill(Layer.GROUND, quad, sketch.palette.grass)
    for start in stations(quad[0], quad[3], 6):
        for at in stations(start, start + quad[1] - quad[0], 12):
            sketch.fill(Layer.ROOF, Plot(at, 1, 10.2, 2.4).corners, _PANEL, height_m=1.8)


def _street_grid(sketch: Sketch, quad: Polygon) -> None:
    sketch.fill(Layer.GROUND, quad, sketch.palette.grass)
    town.houses(sketch, quad)
    roads.road(sketch, quad[0], quad[1], 7)
    roads.road(sketch, quad[0], quad[3], 7)
    roads.intersection(sketch, quad[0])


def _canopy(sketch: Sketch, quad: Polygon) -> None:
    country.wood(sketch, quad, clearings=0)


def _open_water(sketch: Sketch, quad: Polygon) -> None:
    sketch.fill(Layer.WATER, quad, (*sketch.palette.water[:3], 0))


_USES: dict[str, Callable[[Sketch, Polygon], None]] = {
    "town": town.town,
    "fields": country.fields,
    "farm": country.farm,
    "forest": country.wood,
    "lake": country.lake,
    "river": country.river,
}
_UNIFORM = {
    Landscape.FARMLAND: _farmland,
    Landscape.ORCHARD: _orchard,
    Landscape.SOLAR_FARM: _solar_farm,
    Landscape.STREET_GRID: _street_grid,
    Landscape.FOREST: _canopy,
    Landscape.WATER: _open_water,
}
