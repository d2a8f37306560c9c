"""Fields, woods and water."""

import cmath
import math

from . import buildings, roads
from .geometry import (
    Plot,
    Polygon,
    blob,
    centre_of,
    chord,
    clearance_m,
    dot,
    edges,
    longest_side,
    meander,
    parcels,
    point_in,
    stations,
    unit,
)
from .seasons import Paint, shade
from .sketch import Layer, Sketch

RIVER_WIDTH_M = 22.0
_MUD: Paint = (132, 124, 98, 160)


def fields(sketch: Sketch, quad: Polygon) -> None:
    """Nothing here is a landmark, but margins, ditches and wet patches outlast every crop."""
    rng = sketch.fixed
    pieces, boundaries = parcels(quad, rng, longest_m=rng.uniform(95, 190), skew=0.16)
    for piece in pieces:
        _crop(sketch, piece)
        feature, at = (
            rng.random(),
            point_in(piece, rng.uniform(0.25, 0.75), rng.uniform(0.25, 0.75)),
        )
        if feature < 0.35:
            ditch = meander(point_in(piece, 0, rng.random()), point_in(piece, 1, 0.5), rng, 12)
            sketch.line(Layer.BANK, ditch, sketch.palette.grass, rng.uniform(3, 7))
            sketch.line(Layer.BANK, ditch, shade(sketch.palette.litter, 0.7), 1.2)
        elif feature < 0.65:
            radius_m = rng.uniform(6, 20)
            sketch.fill(Layer.BANK, blob(at, radius_m, rng), shade(sketch.palette.grass, 0.85))
            for _ in range(rng.randrange(int(radius_m))):
                offset = cmath.rect(radius_m * 0.6 * rng.random(), rng.uniform(0, math.tau))
                sketch.tree(at + offset, rng.uniform(2, 5))
    for start, end in boundaries:
        boundary(sketch, start, end)


def boundary(sketch: Sketch, start: complex, end: complex) -> None:
    rng = sketch.fixed
    kind = rng.random()
    if kind < 0.22:
        roads.track(sketch, start, end)
        return
    margin = shade(sketch.palette.grass, rng.uniform(0.7, 1.05))
    sketch.line(Layer.BANK, [start, end], margin, rng.uniform(1.5, 5))
    if kind < 0.72:
        growing = True
        for at in stations(start, end, 2.6):
            growing = rng.random() < (0.95 if growing else 0.15)
            if growing:
                radius_m = rng.uniform(3, 5.5) if rng.random() < 0.14 else rng.uniform(1.4, 2.4)
                sketch.tree(at + complex(rng.gauss(0, 0.6), rng.gauss(0, 0.6)), radius_m, 0.1)


def _crop(sketch: Sketch, field: Polygon) -> None:
    rng = sketch.passing
    if sketch.fixed.random() < 0.2:  # pasture stays pasture
        sketch.fill(Layer.GROUND, field, shade(sketch.palette.grass, rng.uniform(0.9, 1.12)))
        return
    paint = shade(rng.choice(sketch.palette.crops), rng.uniform(0.9, 1.1))
    sketch.fill(Layer.GROUND, field, paint)
    start, end = rng.choice(edges(field))
    along, middle = unit(end - start), centre_of(field)
    spacing_m, contrast = rng.choice((2.4, 3, 4.5, 6, 12)), rng.uniform(0.03, 0.1)
    headland = [corner + 8 * unit(middle - corner) for corner in field]
    sketch.ring(Layer.DETAIL, headland, shade(paint, 1 - contrast), 1)
    offsets_m = [dot(corner - middle, 1j * along) for corner in headland]
    for row in range(int(min(offsets_m) / spacing_m), int(max(offsets_m) / spacing_m) + 1):
        if furrow := chord(headland, middle + 1j * along * row * spacing_m, along):
            sketch.line(
                Layer.DETAIL, furrow, shade(paint, 1 - contrast * rng.uniform(0.2, 1.6)), 0.6
            )


def farm(sketch: Sketch, quad: Polygon) -> None:
    """Fields with a farmstead among them."""
    rng = sketch.fixed
    fields(sketch, quad)
    along = unit(quad[1] - quad[0]) * cmath.rect(1, rng.uniform(-0.3, 0.3))
    share = rng.uniform(0.25, 0.75)
    yard = Plot(point_in(quad, share, rng.uniform(0.18, 0.4)), along, 56, 44)
    roads.track(sketch, point_in(quad, share, 0), yard.centre)
    sketch.fill(Layer.VERGE, yard.grown(7).corners, sketch.palette.grass)
    sketch.fill(Layer.PAVING, blob(yard.centre, 28, rng), roads.GRAVEL)
    buildings.house(sketch, yard.part(-17, -14, rng.uniform(11, 16), 9))
    buildings.shed(sketch, yard.part(rng.uniform(-12, 4), 14, rng.uniform(18, 32), 12))
    buildings.shed(sketch, yard.part(20, -7, rng.uniform(7, 12), rng.uniform(12, 22)).turned())
    if rng.random() < 0.4:
        buildings.round_tower(sketch, "storage tank", yard.at(26, 16), 4, 10)
    boundary(sketch, *yard.grown(7).corners[2:])


def wood(sketch: Sketch, quad: Polygon, clearings: int = 2) -> None:
    rng = sketch.fixed
    sketch.fill(Layer.GROUND, quad, sketch.palette.litter)
    glades = [
        (point_in(quad, rng.uniform(0.2, 0.8), rng.uniform(0.2, 0.8)), rng.uniform(10, 40))
        for _ in range(clearings)
    ]
    for at, radius_m in glades:
        sketch.fill(Layer.DETAIL, blob(at, radius_m * 1.4, rng), sketch.palette.grass)
    evergreen_share = rng.choice((0.1, 0.35, 0.85)) if clearings else 0.4
    count = int(abs(longest_side(quad)) / 7.5)
    for index in range(count * count):
        row, column = divmod(index, count)
        at = point_in(quad, (column + rng.random()) / count, (row + rng.random()) / count)
        if all(abs(at - glade) > radius_m for glade, radius_m in glades):
            sketch.tree(at, 2.6 + 3 * rng.random(), evergreen_share)


def lake(sketch: Sketch, quad: Polygon) -> None:
    rng = sketch.fixed
    sketch.fill(Layer.GROUND, quad, sketch.palette.grass)
    middle = centre_of(quad)
    shore = blob(middle, clearance_m(quad, middle) - 10, rng)
    sketch.ring(Layer.BANK, shore, _MUD, 5)
    sketch.fill(Layer.WATER, shore, sketch.palette.water)
    for point in shore[2:-1]:
        for _ in range(rng.randrange(7)):
            inland = unit(point - middle) * complex(rng.uniform(5, 32), rng.uniform(-8, 8))
            if clearance_m(quad, point + inland) > 7:
                sketch.tree(point + inland, rng.uniform(2, 5.5))
    sketch.line(
        Layer.PAVING, [shore[0], shore[0] + 14 * unit(middle - shore[0])], roads.CONCRETE, 3
    )
    buildings.round_tower(sketch, "lighthouse", shore[0] + 5 * unit(shore[0] - middle), 3.5, 22)


def river(sketch: Sketch, quad: Polygon) -> None:
    """It runs from the middle of the first side to the middle of the third, between fields."""
    rng = sketch.fixed
    sketch.fill(Layer.GROUND, quad, sketch.palette.grass)
    for low, high in ((0.0, 0.28), (0.72, 1.0)):
        bank = [point_in(quad, u, v) for u, v in ((low, 0), (high, 0), (high, 1), (low, 1))]
        fields(sketch, bank)
    course = meander(point_in(quad, 0.5, 0), point_in(quad, 0.5, 1), rng, 32)
    sketch.line(Layer.BANK, course, _MUD, RIVER_WIDTH_M + 5)
    sketch.line(Layer.WATER, course, sketch.palette.water, RIVER_WIDTH_M)
    for start, end in edges(course)[2:-3]:
        for _ in range(rng.randrange(8)):
            offset_m = rng.choice((-1, 1)) * (RIVER_WIDTH_M / 2 + 2 + rng.expovariate(1 / 7) % 25)
            at = start + (end - start) * rng.random() + 1j * unit(end - start) * offset_m
            sketch.tree(at, rng.uniform(2, 5.5), 0.05)
