"""The generated world: any window of it, in any season, from a seed."""

import cmath
import math
from dataclasses import dataclass
from functools import lru_cache
from random import Random

import cv2
import numpy as np

from ...engines.arrays import Floats, Image, Ints
from .landscape import PERIODS_M, Landscape, Lattice
from .painter import BLOCK_PX, Painter
from .seasons import Season

_COARSEST_DRAWING_M = 0.9  # thin things would be drawn too bold, so coarser views are averaged down
_HILL_WAVELENGTHS_M = (2300, 1500, 950, 600)


@dataclass(frozen=True)
class Scene:
    """A north-up window and the landmarks centred in it. (0, 0) is its top-left corner."""

    bgr: Image  # (H, W, 3) uint8
    heights_m: Floats  # (H, W) of buildings and trees, above the ground
    boxes_px: Floats  # (N, 4) centre x, centre y, width, height; not clipped to the window
    classes: Ints  # (N,) indices into the detector's CLASS_NAMES
    outlines_px: Floats  # (N, 8, 2) x, y of points that bound each landmark at any rotation


class World:
    """Pixels are painted in blocks that are fixed to the ground, so windows agree exactly."""

    def __init__(
        self, seed: int, landscape: Landscape = Landscape.MIXED, relief_m: float = 0.0
    ) -> None:
        self.seed = seed
        self.landscape = landscape
        self.relief_m = relief_m
        self._lattice = Lattice(seed, landscape)
        self._district = lru_cache(maxsize=256)(self._lattice.plan)
        self._block = lru_cache(maxsize=36)(self._paint_block)

    def render(
        self,
        west_m: float,
        north_m: float,
        width_px: int,
        height_px: int,
        gsd_m: float = 0.6,
        season: Season = Season.SUMMER,
    ) -> Scene:
        """The window whose north-west corner is at (west_m, north_m).

        It is sharpest when both are multiples of `gsd_m`; otherwise it is interpolated.
        """
        zoom = math.ceil(gsd_m / _COARSEST_DRAWING_M)
        layers = self._pixels(
            west_m, north_m, width_px * zoom, height_px * zoom, gsd_m / zoom, season
        )
        bgr, heights_m = (
            cv2.resize(layer, (width_px, height_px), interpolation=cv2.INTER_AREA)
            for layer in layers
        )
        corner_m = complex(west_m, north_m)
        places = self._lattice.near(corner_m - 1j * height_px * gsd_m, corner_m + width_px * gsd_m)
        districts = [self._district(*place, season) for place in places]
        outlines = (np.concatenate([d.outlines for d in districts]) - corner_m) / gsd_m
        outlines_px = np.stack([outlines.real, -outlines.imag], axis=-1).astype(np.float32)
        boxes_px = boxes_around(outlines_px)
        inside = ((boxes_px[:, :2] >= 0) & (boxes_px[:, :2] < (width_px, height_px))).all(axis=1)
        classes = np.concatenate([d.classes for d in districts])
        return Scene(bgr, heights_m, boxes_px[inside], classes[inside], outlines_px[inside])

    def elevation_m(self, east_m: Floats | float, north_m: Floats | float) -> Floats:
        """Smooth hills between 0 and `relief_m`. The imagery is orthorectified, so ignores them."""
        rng = Random(f"hills {self.seed}")
        total = np.zeros(np.broadcast(east_m, north_m).shape)
        for wavelength_m in _HILL_WAVELENGTHS_M:
            wave = cmath.rect(math.tau / wavelength_m, rng.uniform(0, math.tau))
            phase = wave.real * east_m + wave.imag * north_m + rng.uniform(0, math.tau)
            total += wavelength_m * np.sin(phase)
        return np.asarray(self.relief_m * (0.5 + 0.5 * total / sum(_HILL_WAVELENGTHS_M)))

    def _pixels(
        self,
        west_m: float,
        north_m: float,
        width_px: int,
        height_px: int,
        gsd_m: float,
        season: Season,
    ) -> list[Floats]:
        left_px, part_x = divmod(round(west_m / gsd_m, 4), 1)
        top_px, part_y = divmod(round(-north_m / gsd_m, 4), 1)
        shape = (height_px + (part_y > 0), width_px + (part_x > 0))
        layers: list[Floats] = [np.empty((*shape, 3), np.uint8), np.empty(shape, np.float32)]
        for row, rows_in, rows_out in _block_spans(int(top_px), shape[0]):
            for column, columns_in, columns_out in _block_spans(int(left_px), shape[1]):
                for layer, block in zip(
                    layers, self._block(row, column, gsd_m, season), strict=True
                ):
                    layer[rows_out, columns_out] = block[rows_in, columns_in]
        if part_x or part_y:
            weights = np.outer([1 - part_y, part_y], [1 - part_x, part_x])
            layers = [cv2.filter2D(layer, -1, weights, anchor=(0, 0)) for layer in layers]
        return [layer[:height_px, :width_px] for layer in layers]

    def _paint_block(
        self, row: int, column: int, gsd_m: float, season: Season
    ) -> tuple[Image, Floats]:
        painter = Painter(self.seed, season, PERIODS_M.get(self.landscape), row, column, gsd_m)
        places = self._lattice.near(painter.low_m, painter.high_m)
        return painter.paint([self._district(*place, season) for place in places])


def boxes_around(outlines_px: Floats) -> Floats:
    """(N, P, 2) points to (N, 4) upright boxes: centre x, centre y, width, height."""
    low_px, high_px = outlines_px.min(axis=1), outlines_px.max(axis=1)
    return np.hstack([(low_px + high_px) / 2, high_px - low_px])


def _block_spans(first_px: int, length_px: int) -> list[tuple[int, slice, slice]]:
    """Along one axis: each block that a window touches, the part taken and where it goes."""
    spans = []
    for block in range(first_px // BLOCK_PX, (first_px + length_px - 1) // BLOCK_PX + 1):
        origin_px = block * BLOCK_PX
        start_px, end_px = max(first_px, origin_px), min(first_px + length_px, origin_px + BLOCK_PX)
        taken = slice(start_px - origin_px, end_px - origin_px)
        spans.append((block, taken, slice(start_px - first_px, end_px - first_px)))
    return spans
