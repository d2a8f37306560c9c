"""Roads, tracks, bridges, car parks and the cars on them."""

from .geometry import Plot, circle, stations, unit
from .seasons import Paint, shade
from .sketch import Layer, Sketch

ASPHALT: Paint = (122, 122, 122, 40)
CONCRETE: Paint = (172, 168, 158, 55)
GRAVEL: Paint = (172, 160, 136, 90)
WHITE_LINE: Paint = (196, 196, 192, 40)
_CARS: tuple[Paint, ...] = (
    (228, 228, 228, 0),
    (176, 180, 184, 0),
    (44, 46, 52, 0),
    (80, 84, 92, 0),
    (150, 52, 48, 0),
    (58, 80, 128, 0),
)


def road(sketch: Sketch, start: complex, end: complex, width_m: float) -> None:
    along = unit(end - start)
    sketch.line(Layer.VERGE, [start, end], shade(CONCRETE, 0.92), width_m + 2.6)
    sketch.line(Layer.ROAD, [start, end], shade(ASPHALT, sketch.fixed.uniform(0.85, 1.15)), width_m)
    if width_m >= 7:
        for at in stations(start + 6 * along, end - 6 * along, 10):
            sketch.line(Layer.MARKING, [at - 1.5 * along, at + 1.5 * along], WHITE_LINE, 0.3)
    for at in stations(start, end, 9):
        if sketch.passing.random() < 0.14:
            car(sketch, at + sketch.passing.choice((-0.27j, 0.27j)) * along * width_m, along)


def track(sketch: Sketch, start: complex, end: complex) -> None:
    sketch.line(Layer.VERGE, [start, end], shade(sketch.palette.grass, 0.95), 6)
    sketch.line(Layer.PAVING, [start, end], shade(GRAVEL, sketch.fixed.uniform(0.85, 1.1)), 2.6)


def intersection(sketch: Sketch, at: complex) -> None:
    sketch.landmark("intersection", circle(at, 10, 8))


def bridge(sketch: Sketch, deck: Plot) -> None:
    sketch.fill(Layer.PAVING, deck.corners, shade(CONCRETE, 1.15), height_m=4)
    sketch.landmark("bridge", deck.corners)


def car(sketch: Sketch, at: complex, along: complex) -> None:
    paint = sketch.passing.choice(_CARS)
    sketch.fill(Layer.MARKING, Plot(at, along, 3.9, 1.2).corners, paint)
    sketch.line(Layer.MARKING, Plot(at, along, 1.6, 0.8).corners[1:3], shade(paint, 0.55), 0.5)


def car_park(sketch: Sketch, plot: Plot) -> None:
    sketch.fill(Layer.PAVING, plot.corners, shade(ASPHALT, sketch.fixed.uniform(0.75, 1.2)))
    across = plot.along * 1j
    taken_share = sketch.passing.uniform(0.15, 0.8)
    for row in stations(plot.at(0, -plot.width_m / 2), plot.at(0, plot.width_m / 2), 8):
        reach = plot.along * (plot.length_m / 2 - 3)
        for bay in stations(row - reach, row + reach, 2.8):
            side = bay + 1.4 * plot.along
            line = [side - 2.2 * across, side + 2.2 * across]
            sketch.line(Layer.ROAD, line, shade(WHITE_LINE, 0.85), 0.2)
            if sketch.passing.random() < taken_share:
                car(sketch, bay, across)
    sketch.landmark("parking lot", plot.corners)
