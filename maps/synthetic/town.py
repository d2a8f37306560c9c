"""Streets, and what stands between them."""

import cmath

from . import buildings, roads
from .geometry import (
    Plot,
    Polygon,
    centre_of,
    clearance_m,
    edges,
    meander,
    parcels,
    plot_within,
    point_in,
    stations,
    unit,
)
from .seasons import Paint, shade
from .sketch import Layer, Sketch
from .sports import sports_ground

_POOL: Paint = (104, 176, 196, 10)
_KERB_M = 7.0  # from a street's centre line to where building may begin


def town(sketch: Sketch, quad: Polygon) -> None:
    rng = sketch.fixed
    blocks, streets = parcels(quad, rng, longest_m=rng.uniform(115, 160), skew=0.05)
    for start, end in streets:
        roads.road(sketch, start, end, rng.uniform(5, 7.5))
        roads.intersection(sketch, start)
        roads.intersection(sketch, end)
    uses = (houses, _estate, _works, _tank_farm, _school, _sports, _park)
    weights = rng.choice(((20, 2, 1, 0, 1, 2, 1), (20, 2, 1, 0, 1, 2, 1), (4, 3, 6, 2, 2, 3, 1)))
    for block in blocks:
        sketch.fill(Layer.GROUND, block, shade(sketch.palette.grass, rng.uniform(0.9, 1.1)))
        rng.choices(uses, weights)[0](sketch, block)


def houses(sketch: Sketch, block: Polygon) -> None:
    rng = sketch.fixed
    frontage_m = rng.uniform(16, 25)
    taken: list[complex] = []
    for start, end in edges(block):
        along = unit(end - start)
        for gate in stations(start, end, frontage_m):
            lot = Plot(gate + 18j * along, along, frontage_m, 28)
            site = lot.at(rng.uniform(-1, 1), rng.uniform(-4.5, -1))
            crowded = any(abs(site - other) < frontage_m * 0.85 for other in taken)
            if not crowded and clearance_m(block, site) > 13 and rng.random() < 0.93:
                taken.append(site)
                _home(sketch, lot, site)
    for _ in range(rng.randrange(25, 110)):
        at, radius_m = point_in(block, rng.random(), rng.random()), rng.uniform(1.3, 5)
        if clearance_m(block, at) > 4 and all(abs(at - site) > 6 + radius_m for site in taken):
            sketch.tree(at, radius_m)


def _home(sketch: Sketch, lot: Plot, site: complex) -> None:
    rng, grass = sketch.fixed, sketch.palette.grass
    lawn = shade(grass, rng.uniform(0.8, 1.2) * sketch.passing.uniform(0.93, 1.07))
    sketch.fill(
        Layer.DETAIL, lot.corners, lawn if rng.random() < 0.8 else shade(roads.GRAVEL, 0.85)
    )
    fence = shade(grass, 0.6) if rng.random() < 0.7 else roads.CONCRETE
    sketch.line(Layer.DETAIL, lot.corners[1:], fence, 0.6)
    side = rng.choice((-1, 1))
    drive = lot.part(side * (lot.length_m / 2 - 2.5), -9, rng.uniform(2.4, 4), 14)
    sketch.fill(Layer.PAVING, drive.corners, shade(roads.CONCRETE, rng.uniform(0.7, 1.12)))
    if sketch.passing.random() < 0.5:
        roads.car(sketch, drive.at(0, 2), lot.along * 1j)
    extra = rng.random()
    if extra < 0.25:
        buildings.shed(sketch, lot.part(side * 4, 11, rng.uniform(5, 8), rng.uniform(3.5, 5)))
    elif extra < 0.33:
        sketch.fill(Layer.PAVING, lot.part(0, 10.5, 6, 3).corners, _POOL)
    length_m = lot.length_m * rng.uniform(0.48, 0.74)
    along = lot.along * cmath.rect(1, rng.gauss(0, 0.04))
    buildings.house(sketch, Plot(site, along, length_m, min(rng.uniform(7, 11), length_m)))


def _street_trees(sketch: Sketch, plot: Plot) -> None:
    for start, end in edges(plot.corners):
        for at in stations(start, end, 9):
            if sketch.fixed.random() < 0.45:
                sketch.tree(at, sketch.fixed.uniform(2, 4.2))


def _halves(sketch: Sketch, block: Polygon) -> tuple[Plot, Plot]:
    """Two plots end to end, the first the longer, with trees around them."""
    plot = plot_within(block, _KERB_M + 2)
    _street_trees(sketch, plot.grown(2.5))
    first_m = plot.length_m * sketch.fixed.uniform(0.55, 0.68)
    second_m = plot.length_m - first_m
    return (
        plot.part(-second_m / 2, 0, first_m, plot.width_m).grown(-1.5),
        plot.part(first_m / 2, 0, second_m, plot.width_m).grown(-1.5).turned(),
    )


def _estate(sketch: Sketch, block: Polygon) -> None:
    rng = sketch.fixed
    homes, parking = _halves(sketch, block)
    roads.car_park(sketch, parking)
    tower = rng.random() < 0.3
    for at in stations(homes.at(0, -homes.width_m / 2), homes.at(0, homes.width_m / 2), 26):
        length_m = rng.uniform(20, 26) if tower else homes.length_m * rng.uniform(0.7, 1)
        buildings.flats(sketch, Plot(at, homes.along, length_m, 20 if tower else 12), tower)


def _works(sketch: Sketch, block: Polygon) -> None:
    rng = sketch.fixed
    sketch.fill(Layer.DETAIL, block, shade(roads.CONCRETE, rng.uniform(0.75, 1)))
    hall, parking = _halves(sketch, block)
    roads.car_park(sketch, parking)
    width_m = hall.width_m * rng.uniform(0.45, 0.8)
    y_m = (hall.width_m - width_m) / 2
    buildings.shed(sketch, hall.part(0, y_m, hall.length_m * rng.uniform(0.7, 1), width_m))
    if rng.random() < 0.5:
        buildings.round_tower(sketch, "chimney", hall.at(0, 2 - hall.width_m / 2), 3, 35)


def _tank_farm(sketch: Sketch, block: Polygon) -> None:
    rng = sketch.fixed
    plot = plot_within(block, _KERB_M)
    sketch.fill(Layer.DETAIL, plot.corners, shade(roads.GRAVEL, rng.uniform(0.75, 1)))
    pitch_m = rng.uniform(16, 28)
    for row in stations(plot.at(0, -plot.width_m / 2), plot.at(0, plot.width_m / 2), pitch_m):
        reach = plot.along * plot.length_m / 2
        for at in stations(row - reach, row + reach, pitch_m):
            if rng.random() < 0.75:
                radius_m = pitch_m * rng.uniform(0.28, 0.4)
                buildings.round_tower(sketch, "storage tank", at, radius_m, rng.uniform(7, 13))


def _school(sketch: Sketch, block: Polygon) -> None:
    main, yard = _halves(sketch, block)
    sketch.fill(Layer.DETAIL, main.corners, roads.CONCRETE)
    buildings.winged_building(sketch, main.grown(-2))
    sports_ground(sketch, yard)


def _sports(sketch: Sketch, block: Polygon) -> None:
    plot = plot_within(block, _KERB_M)
    _street_trees(sketch, plot.grown(2))
    sports_ground(sketch, plot)


def _park(sketch: Sketch, block: Polygon) -> None:
    rng = sketch.fixed
    for corner in block:
        sketch.line(Layer.DETAIL, meander(corner, centre_of(block), rng, 7), roads.GRAVEL, 1.8)
    for _ in range(rng.randrange(30, 80)):
        at = point_in(block, rng.uniform(0.1, 0.9), rng.uniform(0.1, 0.9))
        sketch.tree(at, rng.uniform(2.5, 6))
