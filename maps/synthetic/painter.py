"""Turns districts into the pixels of one square block: surfaces, then foliage, then light."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from ...engines.arrays import Floats, Image, Ints
from .noise import value_noise
from .seasons import PALETTES, Season, sun_for
from .sketch import District

BLOCK_PX = 512

_SHADOW_REACH_M = 24.0
_SUBPIXEL_BITS = 4
_SKYLIGHT = (0.40, 0.44, 0.52)  # the share of red, green and blue that reaches into a shadow
_HAZE = (9.0, 10.0, 13.0)


class Painter:
    """Paints one block, with a margin so that shadows and blur cross its edges unbroken."""

    def __init__(
        self, seed: int, season: Season, period_m: float | None, row: int, column: int, gsd_m: float
    ) -> None:
        self._seed, self._season, self._period_m, self._gsd_m = seed, season, period_m, gsd_m
        self._sun = sun_for(seed, season)
        self._margin_px = math.ceil(_SHADOW_REACH_M / gsd_m) + 8
        self._size_px = BLOCK_PX + 2 * self._margin_px
        self._origin_px = np.array([column, row]) * BLOCK_PX - self._margin_px
        left_px, top_px = self._origin_px.tolist()
        self.low_m = complex(left_px, -top_px - self._size_px) * gsd_m
        self.high_m = complex(left_px + self._size_px, -top_px) * gsd_m
        self._first_m = complex(left_px + 0.5, -top_px - 0.5) * gsd_m

    def paint(self, districts: Sequence[District]) -> tuple[Image, Floats]:
        """The block in BGR, and the heights of what stands on it."""
        surfaces, built_m = self._draw_surfaces(districts)
        foliage, crowns_m = self._draw_trees(np.concatenate([d.trees for d in districts]))
        grain = self._noise(1.2, lasting=False)
        clumps = 0.8 * self._noise(3, lasting=True) + 0.5 * self._noise(2.4, lasting=False)
        *ground, roughness = cv2.split(surfaces)
        *leaves, density = cv2.split(foliage)
        ground_gain = 1 + roughness * self._mottle(grain, clumps)

        # Noise frays the round crowns, and opens gaps in those that have lost their leaves.
        extent = self._blur(((crowns_m > built_m) * np.float32(1)), 0.7)
        cover = np.clip(3 * extent - 1 + extent * (0.9 * clumps + 0.5 * grain), 0, 1)
        cover *= np.clip(density * np.float32(1 / 110) - 0.55 + 0.45 * grain, 0, 1)
        canopy_m = self._blur(crowns_m, 0.9) * (1 + 0.09 * clumps)
        leaf_gain = (1 + 0.13 * grain + 0.14 * self._facing_sun(canopy_m)) * cover
        heights_m = np.maximum(built_m, canopy_m * cover)

        # Crowns scatter light, so shadows on them are weaker than on the ground.
        shadow = self._shadow(heights_m) * (1 - 0.4 * cover)
        ground_gain *= 1 - cover
        channels = [
            cv2.convertScaleAbs(
                self._blur((soil * ground_gain + leaf * leaf_gain) * (1 - (1 - sky) * shadow), 0.3),
                beta=haze,
            )
            for soil, leaf, sky, haze in zip(ground, leaves, _SKYLIGHT, _HAZE, strict=True)
        ]
        inner = (slice(self._margin_px, -self._margin_px),) * 2
        return cv2.merge([channel[inner] for channel in channels[::-1]]), heights_m[inner].copy()

    def _draw_surfaces(self, districts: Sequence[District]) -> tuple[Image, Floats]:
        canvas = np.empty((self._size_px, self._size_px, 4), np.uint8)
        cv2.rectangle(canvas, (0, 0), canvas.shape[:2], PALETTES[self._season].grass, cv2.FILLED)
        heights_m = np.zeros(canvas.shape[:2], np.float32)
        visible = []
        for district in districts:
            points = self._fixed_point(district.points.real, district.points.imag)
            for index in np.flatnonzero(self._overlaps(*district.bounds_m.T)).tolist():
                shape = district.shapes[index]
                visible.append((shape, points[shape.points]))
        for shape, points in sorted(visible, key=lambda item: item[0].layer):
            if shape.width_m:
                # An anti-aliased line comes out about a pixel wider than it is asked to be.
                width_px = max(round(shape.width_m / self._gsd_m - 0.7), 1)
                cv2.polylines(
                    canvas, [points], False, shape.paint, width_px, cv2.LINE_AA, _SUBPIXEL_BITS
                )
                continue
            cv2.fillPoly(canvas, [points], shape.paint, cv2.LINE_AA, _SUBPIXEL_BITS)
            if shape.height_m:
                cv2.fillConvexPoly(heights_m, points, (shape.height_m,), shift=_SUBPIXEL_BITS)
        return canvas, heights_m

    def _draw_trees(self, trees: Floats) -> tuple[Image, Floats]:
        canvas = np.zeros((self._size_px, self._size_px, 4), np.uint8)
        heights_m = np.zeros(canvas.shape[:2], np.float32)
        east_m, north_m, radius_m = trees[:, :3].T
        trees = trees[
            self._overlaps(
                east_m - radius_m, north_m - radius_m, east_m + radius_m, north_m + radius_m
            )
        ]
        trees = trees[np.argsort(trees[:, 3], kind="stable")]
        centres = self._fixed_point(trees[:, 0], trees[:, 1]).tolist()
        per_m, bits = 2**_SUBPIXEL_BITS / self._gsd_m, _SUBPIXEL_BITS
        for centre, (radius, height_m, *paint) in zip(centres, trees[:, 2:].tolist(), strict=True):
            cv2.circle(canvas, centre, int((radius + 1.2) * per_m), paint, -1, shift=bits)
            cv2.circle(heights_m, centre, int(radius * per_m), (0.72 * height_m,), -1, shift=bits)
            cv2.circle(heights_m, centre, int(0.55 * radius * per_m), (height_m,), -1, shift=bits)
        return canvas, heights_m

    def _mottle(self, grain: Floats, clumps: Floats) -> Floats:
        """The change in brightness for each unit of a surface's roughness."""
        patches = self._noise(12, lasting=True)
        soil = self._noise(48, lasting=True) + 0.3 * patches
        # Where the soil's noise crosses zero, it leaves winding marks like old stream beds.
        marks = np.maximum(1 - 7 * np.abs(soil), 0)
        growth = self._noise(32, lasting=False)
        mottle = 0.5 * grain + 0.55 * clumps + 0.5 * patches + 0.9 * (soil - marks) + 0.6 * growth
        return np.asarray(mottle * np.float32(0.00085))

    def _facing_sun(self, heights_m: Floats) -> Floats:
        toward = self._sun.toward / (2 * self._gsd_m)
        x, y = toward.real, -toward.imag
        downhill = np.array([[0, y, 0], [x, 0, -x], [0, -y, 0]], np.float32)
        return np.asarray(np.clip(cv2.filter2D(heights_m, -1, downhill), -2, 2))

    def _shadow(self, heights_m: Floats) -> Floats:
        """0 in sunlight to 1 in shadow. Each pass doubles how far the shadows have been swept."""
        shaded_below_m = heights_m.copy()
        reach_px = _SHADOW_REACH_M / self._gsd_m
        for halvings in range(1, math.ceil(math.log2(reach_px)) + 1):
            step = -self._sun.toward.conjugate() * reach_px / 2**halvings
            x_px, y_px = round(step.real), round(step.imag)
            drop_m = math.hypot(x_px, y_px) * self._gsd_m * self._sun.rise
            target = shaded_below_m[self._moved(y_px), self._moved(x_px)]
            source = shaded_below_m[self._moved(-y_px), self._moved(-x_px)]
            np.maximum(target, source - drop_m, out=target)
        return self._blur(np.clip((shaded_below_m - heights_m) * 0.9, 0, 1), 0.35)

    def _moved(self, by_px: int) -> slice:
        return slice(max(by_px, 0), self._size_px + min(by_px, 0))

    def _noise(self, wavelength_m: float, lasting: bool) -> Floats:
        key = f"{self._seed} {'' if lasting else self._season.value}"
        return value_noise(
            key, self._first_m, self._size_px, self._gsd_m, wavelength_m, self._period_m
        )

    def _blur(self, values: Floats, sigma_m: float) -> Floats:
        return cv2.GaussianBlur(values, (0, 0), sigma_m / self._gsd_m)

    def _overlaps(self, west_m: Floats, south_m: Floats, east_m: Floats, north_m: Floats) -> Floats:
        across = (east_m > self.low_m.real) & (west_m < self.high_m.real)
        return across & (north_m > self.low_m.imag) & (south_m < self.high_m.imag)

    def _fixed_point(self, east_m: Floats, north_m: Floats) -> Ints:
        """OpenCV's drawing coordinates, in which a pixel's centre is a whole number."""
        pixels = np.column_stack([east_m, -north_m]) / self._gsd_m - 0.5 - self._origin_px
        # The nudge makes ties round one way everywhere, which exact repetition depends on.
        return np.asarray(np.rint(pixels * 2**_SUBPIXEL_BITS + 1e-4), np.int32)
