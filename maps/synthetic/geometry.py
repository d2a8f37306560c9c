"""Plane geometry. A point is the complex number east + j north, in metres."""

import cmath
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random

Polygon = Sequence[complex]  # anticlockwise


def dot(a: complex, b: complex) -> float:
    return a.real * b.real + a.imag * b.imag


def unit(vector: complex) -> complex:
    return vector / abs(vector)


def edges(polygon: Polygon) -> list[tuple[complex, complex]]:
    return list(zip(polygon, [*polygon[1:], polygon[0]], strict=True))


def centre_of(polygon: Polygon) -> complex:
    return sum(polygon) / len(polygon)


def longest_side(polygon: Polygon) -> complex:
    return max((end - start for start, end in edges(polygon)), key=abs)


def clearance_m(polygon: Polygon, point: complex) -> float:
    """How far inside a convex polygon a point lies; negative outside."""
    return min(dot(point - start, 1j * unit(end - start)) for start, end in edges(polygon))


def point_in(quad: Polygon, u: float, v: float) -> complex:
    """Bilinear: (0, 0) is the first corner, (1, 0) the second."""
    return (quad[0] * (1 - u) + quad[1] * u) * (1 - v) + (quad[3] * (1 - u) + quad[2] * u) * v


def chord(polygon: Polygon, point: complex, along: complex) -> tuple[complex, complex] | None:
    """The part of a line that lies inside a convex polygon."""
    first, last = -math.inf, math.inf
    for start, end in edges(polygon):
        inward = 1j * (end - start)
        depth, rate = dot(point - start, inward), dot(along, inward)
        if rate > 1e-9:
            first = max(first, -depth / rate)
        elif rate < -1e-9:
            last = min(last, -depth / rate)
        elif depth < 0:
            return None
    return (point + first * along, point + last * along) if first < last else None


def parcels(
    quad: Polygon, rng: Random, longest_m: float, skew: float
) -> tuple[list[Polygon], list[tuple[complex, complex]]]:
    """Halve a convex quadrilateral again and again. Returns the pieces and the cuts."""
    a, b, c, d = quad
    if abs(b - a) + abs(c - d) < abs(c - b) + abs(d - a):
        a, b, c, d = b, c, d, a
    if abs(b - a) + abs(c - d) < 2 * longest_m * rng.uniform(0.75, 1.25):
        return [(a, b, c, d)], []
    share = rng.uniform(0.36, 0.64)
    start, end = a + (b - a) * share, d + (c - d) * (share + rng.uniform(-skew, skew))
    left, left_cuts = parcels((a, start, end, d), rng, longest_m, skew)
    right, right_cuts = parcels((start, b, c, end), rng, longest_m, skew)
    return left + right, [(start, end), *left_cuts, *right_cuts]


def stations(start: complex, end: complex, step_m: float) -> Iterator[complex]:
    """Evenly spaced points, the outer ones half a step from the ends."""
    count = int(abs(end - start) / step_m)
    return (start + (end - start) * (i + 0.5) / count for i in range(count))


def meander(start: complex, end: complex, rng: Random, sway_m: float) -> list[complex]:
    """A winding line that leaves and arrives along the straight one."""
    across = 1j * unit(end - start) * sway_m
    waves = [(rng.uniform(3, 7) * k, rng.uniform(0, math.tau), 1 / k) for k in (1, 2.3)]
    return [
        start
        + (end - start) * t
        + across * math.sin(math.pi * t) ** 2 * sum(a * math.sin(f * t + p) for f, p, a in waves)
        for t in (i / 32 for i in range(33))
    ]


def blob(centre: complex, radius_m: float, rng: Random) -> list[complex]:
    """A natural outline that stays within `radius_m` of its centre."""
    phases = [(k, rng.uniform(0, math.tau)) for k in (2, 3, 5, 8)]
    return [
        centre
        + cmath.rect(radius_m * (0.7 + sum(0.25 / k * math.sin(k * a + p) for k, p in phases)), a)
        for a in (math.tau * i / 48 for i in range(48))
    ]


def circle(centre: complex, radius_m: float, sides: int = 24) -> list[complex]:
    return [centre + cmath.rect(radius_m, math.tau * i / sides) for i in range(sides)]


@dataclass(frozen=True)
class Plot:
    """A rectangle with its own axes: x along its length, y to the left of that."""

    centre: complex
    along: complex  # unit vector
    length_m: float
    width_m: float

    def at(self, x_m: float, y_m: float) -> complex:
        return self.centre + self.along * complex(x_m, y_m)

    def part(self, x_m: float, y_m: float, length_m: float, width_m: float) -> "Plot":
        return Plot(self.at(x_m, y_m), self.along, length_m, width_m)

    def grown(self, by_m: float) -> "Plot":
        return Plot(self.centre, self.along, self.length_m + 2 * by_m, self.width_m + 2 * by_m)

    def turned(self) -> "Plot":
        """The same ground, with its axes a quarter turn on."""
        return Plot(self.centre, self.along * 1j, self.width_m, self.length_m)

    @property
    def corners(self) -> list[complex]:
        x, y = self.along * self.length_m / 2, self.along * self.width_m * 0.5j
        return [self.centre - x - y, self.centre + x - y, self.centre + x + y, self.centre - x + y]


def plot_within(polygon: Polygon, margin_m: float) -> Plot:
    """A large rectangle inside a convex polygon, parallel to its longest side."""
    side = longest_side(polygon)
    plot = Plot(centre_of(polygon), unit(side), 8.0, 8.0)
    for _ in range(int(abs(side) / 3)):
        for extra_length_m, extra_width_m in ((3, 0), (0, 2)):
            larger = plot.part(0, 0, plot.length_m + extra_length_m, plot.width_m + extra_width_m)
            if all(clearance_m(polygon, corner) > margin_m for corner in larger.corners):
                plot = larger
    return plot
