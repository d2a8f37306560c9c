"""Pitches and courts, at their real sizes where the plot allows."""

import cmath
import math

from .geometry import Plot, circle, stations
from .roads import CONCRETE, WHITE_LINE
from .seasons import Paint, shade
from .sketch import Layer, Sketch

_TURF: Paint = (84, 122, 72, 50)
_CLAY: Paint = (172, 112, 88, 40)
_SAND: Paint = (196, 170, 130, 50)
_HARD_COURTS: tuple[Paint, ...] = (_CLAY, (74, 104, 140, 20), (82, 122, 100, 20))


def sports_ground(sketch: Sketch, plot: Plot) -> None:
    if plot.length_m > 60 and plot.width_m > 40 and sketch.fixed.random() < 0.75:
        pitch = plot.part(0, 0, min(plot.length_m, 105), min(plot.width_m, plot.length_m / 1.5, 68))
        sketch.fixed.choice((_football, _rugby, _baseball, _running_track))(sketch, pitch)
        return
    for at in stations(plot.at(-plot.length_m / 2, 0), plot.at(plot.length_m / 2, 0), 21):
        court = Plot(at, plot.along * 1j, min(32, plot.width_m), 17)
        sketch.fixed.choice((_tennis, _basketball))(sketch, court)


def _surface(sketch: Sketch, class_name: str, plot: Plot, paint: Paint, border_m: float) -> Plot:
    """Lay the surface, its outline and its halfway line. Returns the area of play."""
    sketch.fill(Layer.PAVING, plot.corners, shade(paint, sketch.passing.uniform(0.9, 1.1)))
    sketch.landmark(class_name, plot.corners)
    play = plot.grown(-border_m)
    _mark(sketch, play)
    _mark(sketch, play.part(0, 0, 0, play.width_m))
    return play


def _mark(sketch: Sketch, plot: Plot) -> None:
    sketch.ring(Layer.MARKING, plot.corners, WHITE_LINE, 0.3)


def _goal_areas(sketch: Sketch, play: Plot, depth_share: float, width_share: float) -> None:
    depth_m = play.length_m * depth_share
    for end in (-0.5, 0.5):
        x_m = end * (play.length_m - depth_m)
        _mark(sketch, play.part(x_m, 0, depth_m, play.width_m * width_share))


def _football(sketch: Sketch, plot: Plot) -> None:
    play = _surface(sketch, "football field", plot, _TURF, 2)
    _goal_areas(sketch, play, 0.16, 0.6)
    sketch.ring(Layer.MARKING, circle(play.centre, play.width_m * 0.135), WHITE_LINE, 0.3)


def _rugby(sketch: Sketch, plot: Plot) -> None:
    play = _surface(sketch, "rugby field", plot, _TURF, 2)
    for depth_share in (0.08, 0.26, 0.41):
        _goal_areas(sketch, play, depth_share, 1)


def _tennis(sketch: Sketch, plot: Plot) -> None:
    play = _surface(sketch, "tennis court", plot, sketch.fixed.choice(_HARD_COURTS), 3.3)
    _mark(sketch, play.part(0, 0, play.length_m * 0.54, play.width_m * 0.75))
    _mark(sketch, play.part(0, 0, play.length_m * 0.54, 0))


def _basketball(sketch: Sketch, plot: Plot) -> None:
    play = _surface(sketch, "basketball court", plot, sketch.fixed.choice(_HARD_COURTS), 1)
    _goal_areas(sketch, play, 0.2, 0.33)
    sketch.ring(Layer.MARKING, circle(play.centre, 1.8), WHITE_LINE, 0.3)


def _baseball(sketch: Sketch, plot: Plot) -> None:
    home = plot.at(-plot.width_m / 2, -plot.width_m / 2)

    def fan(radius_m: float) -> list[complex]:
        return [
            home,
            *(home + plot.along * cmath.rect(radius_m, math.pi * i / 12) for i in range(7)),
        ]

    side_m = plot.width_m * 0.28
    sketch.fill(Layer.PAVING, fan(plot.width_m), _TURF)
    sketch.ring(Layer.PAVING, fan(plot.width_m), _SAND, 2)
    sketch.fill(Layer.PAVING, fan(plot.width_m * 0.52), _SAND)
    infield = Plot(home + plot.along * (1 + 1j) * (side_m / 2 + 2), plot.along, side_m, side_m)
    sketch.fill(Layer.PAVING, infield.corners, _TURF)
    sketch.fill(Layer.PAVING, circle(infield.centre, 2), _SAND)
    sketch.landmark("baseball field", fan(plot.width_m))


def _running_track(sketch: Sketch, plot: Plot) -> None:
    """The paper's "playground", which is what a school's athletics ground is called in China."""

    def oval(radius_m: float, points_per_bend: int) -> list[complex]:
        bend_m = (plot.length_m - plot.width_m) / 2
        turns = [math.pi * (i / (points_per_bend - 1) - 0.5) for i in range(points_per_bend)]
        return [
            plot.centre + end * plot.along * (bend_m + cmath.rect(radius_m, turn))
            for end in (1, -1)
            for turn in turns
        ]

    radius_m = plot.width_m / 2
    sketch.fill(Layer.PAVING, oval(radius_m, 13), _CLAY)
    sketch.fill(Layer.PAVING, oval(radius_m - 6, 13), _TURF)
    sketch.ring(Layer.MARKING, oval(radius_m - 6, 13), CONCRETE, 0.3)
    sketch.landmark("playground", oval(radius_m, 4))
