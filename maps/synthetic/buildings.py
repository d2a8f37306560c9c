"""Buildings as they look from above."""

from .geometry import Plot, circle, dot, edges, stations
from .seasons import Paint, shade
from .sketch import Layer, Sketch

_TILES: tuple[Paint, ...] = (
    (164, 104, 84, 50),
    (140, 92, 78, 50),
    (120, 120, 122, 45),
    (84, 86, 92, 45),
    (150, 142, 130, 45),
    (176, 176, 174, 35),
    (112, 98, 88, 55),
    (208, 208, 204, 25),
)
_SHEETS: tuple[Paint, ...] = (
    (214, 216, 214, 25),
    (176, 180, 182, 30),
    (132, 136, 138, 40),
    (92, 96, 100, 45),
    (128, 148, 168, 25),
    (184, 174, 156, 40),
)
_ABSENT_SHARE = 0.025  # of houses in any one season: not yet built, or pulled down


def house(sketch: Sketch, plot: Plot) -> None:
    rng = sketch.fixed
    paint = shade(rng.choice(_TILES), rng.uniform(0.85, 1.12))
    height_m, hipped = rng.uniform(3.5, 7.5), rng.random() < 0.5
    wings = [plot]
    if rng.random() < 0.5:
        span_m = plot.length_m * rng.uniform(0.35, 0.5)
        x_m = rng.choice((-0.5, 0.5)) * (plot.length_m - span_m)
        wings.insert(0, plot.part(x_m, plot.width_m * 0.42, span_m, plot.width_m * 0.84).turned())
    stack = plot.part(rng.uniform(-0.3, 0.3) * plot.length_m, rng.uniform(-2, 2), 0.7, 0.7)
    stack_paint = shade(paint, rng.choice((0.6, 1.3)))
    if sketch.passing.random() < _ABSENT_SHARE:
        return
    for wing in wings:
        _pitched_roof(sketch, wing, paint, height_m, hipped)
    sketch.fill(Layer.ROOF, stack.corners, stack_paint)
    sketch.landmark("low-rise residential", [point for wing in wings for point in wing.corners])


def shed(sketch: Sketch, plot: Plot) -> None:
    """A barn, a garage or a warehouse."""
    rng = sketch.fixed
    paint = shade(rng.choice(_SHEETS), rng.uniform(0.9, 1.08))
    height_m = min(2 + plot.width_m / 4, 9)
    if rng.random() < 0.5:
        _pitched_roof(sketch, plot, paint, height_m, hipped=False)
    else:
        _flat_roof(sketch, plot, paint, height_m)
    sketch.landmark("building", plot.corners)


def flats(sketch: Sketch, plot: Plot, tower: bool) -> None:
    rng = sketch.fixed
    height_m = rng.uniform(30, 42) if tower else rng.uniform(12, 22)
    _flat_roof(sketch, plot, rng.choice(_SHEETS), height_m)
    sketch.landmark("high-rise residential" if tower else "mid-rise residential", plot.corners)


def winged_building(sketch: Sketch, plot: Plot) -> None:
    """A school or an office: a spine along one side of the plot, with wings of unequal length."""
    rng = sketch.fixed
    paint, height_m = rng.choice(_SHEETS + _TILES), rng.uniform(6, 12)
    depth_m = min(rng.uniform(10, 14), plot.width_m / 2)
    wings = [plot.part(0, (depth_m - plot.width_m) / 2, plot.length_m, depth_m)]
    for side, share in ((-0.5, 1.0), (rng.choice((0.1, 0.5)), rng.uniform(0.6, 1))):
        reach_m = plot.width_m * share
        x_m, y_m = side * (plot.length_m - depth_m), (reach_m - plot.width_m) / 2
        wings.append(plot.part(x_m, y_m, depth_m, reach_m).turned())
    for wing in wings:
        _pitched_roof(sketch, wing, paint, height_m, hipped=True)
    outline = [*wings[0].corners[:2], *wings[1].corners, *wings[2].corners[1:3]]
    sketch.landmark("irregular building", outline)


def round_tower(
    sketch: Sketch, class_name: str, at: complex, radius_m: float, height_m: float
) -> None:
    """A tank, a chimney or a lighthouse: a rim around a cap."""
    rim, cap = {
        "storage tank": ((196, 196, 192, 20), (218, 218, 214, 30)),
        "chimney": ((158, 120, 104, 30), (30, 28, 28, 10)),
        "lighthouse": ((232, 232, 228, 10), (170, 56, 48, 10)),
    }[class_name]
    gain = sketch.fixed.uniform(0.7, 1.05)
    sketch.fill(Layer.ROOF, circle(at, radius_m), shade(rim, gain), height_m)
    sketch.fill(Layer.ROOF, circle(at, radius_m - 1.5), shade(cap, gain))
    sketch.line(Layer.ROOF, [at, at + radius_m * sketch.sun.toward], shade(cap, gain * 1.1), 0.6)
    sketch.landmark(class_name, circle(at, radius_m, 8))


def _pitched_roof(sketch: Sketch, plot: Plot, paint: Paint, height_m: float, hipped: bool) -> None:
    ridge_m = max(plot.length_m - plot.width_m * hipped, 0) / 2
    back, front = plot.at(-ridge_m, 0), plot.at(ridge_m, 0)
    a, b, c, d = plot.corners
    faces = [((b, c, front), 1 + 0j), ((d, a, back), -1 + 0j)] if hipped else []
    for face, facing in (*faces, ((a, b, front, back), -1j), ((c, d, back, front), 1j)):
        light = 0.94 + 0.3 * dot(plot.along * facing, sketch.sun.toward) / sketch.sun.rise**0.5
        sketch.fill(Layer.ROOF, face, shade(paint, light), height_m)


def _flat_roof(sketch: Sketch, plot: Plot, paint: Paint, height_m: float) -> None:
    rng = sketch.fixed
    sketch.fill(Layer.ROOF, plot.corners, shade(paint, rng.uniform(0.95, 1.2)), height_m)
    sketch.fill(Layer.ROOF, plot.grown(-1).corners, paint)
    if plot.width_m < 9:
        return
    for start, end in edges(plot.grown(-plot.width_m * 0.32).corners)[::2]:
        for at in stations(start, end, rng.uniform(6, 14)):
            if rng.random() < 0.6:
                vent = Plot(at, plot.along, rng.uniform(0.8, 3), rng.uniform(0.8, 2))
                vent_paint = shade(paint, rng.uniform(0.6, 1.35))
                sketch.fill(Layer.ROOF, vent.corners, vent_paint, height_m + 1.2)
