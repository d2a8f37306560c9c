"""Ground heights on a grid in the map frame."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import ArrayLike

from ..engines.arrays import Floats, Ints, Mask

TILE_SAMPLES = 32  # a side


@dataclass(frozen=True, eq=False)
class Terrain:
    """Heights in the vertical datum of the elevation model that they came from."""

    samples_m: Floats  # (rows, columns), at pixel centres, all finite
    west_m: float  # outer edges of the first pixel
    north_m: float
    spacing_m: float

    @cached_property
    def median_m(self) -> float:
        return float(np.median(self.samples_m))

    @cached_property
    def range_m(self) -> tuple[float, float]:
        return float(self.samples_m.min()), float(self.samples_m.max())

    def heights_m(self, east_m: ArrayLike, north_m: ArrayLike) -> Floats:
        """Bilinear, in the shape of the inputs. Past the grid, its edge carries on."""
        rows, columns = self._shape
        east_m, north_m = np.broadcast_arrays(east_m, north_m)
        sides, across = _neighbours((east_m - self.west_m) / self.spacing_m, columns)
        ends, down = _neighbours((self.north_m - north_m) / self.spacing_m, rows)
        corners_m = self._samples_at(ends[:, None], sides)
        upper_m, lower_m = corners_m[:, 0] * (1 - across) + corners_m[:, 1] * across
        return np.asarray(upper_m * (1 - down) + lower_m * down)

    @property
    def _shape(self) -> tuple[int, ...]:
        return self.samples_m.shape

    def _samples_at(self, rows: Ints, cols: Ints) -> Floats:
        return np.asarray(self.samples_m[rows, cols])


@dataclass(frozen=True, eq=False)
class TiledTerrain(Terrain):
    """Only some tiles of the grid, so that a corridor costs its own area.

    `samples_m` is (tiles, 32, 32). Elsewhere the edge of the nearest tile carries on.
    """

    places: Ints  # (tiles, 2) each one's row and column, in tiles
    mapped_median_m: float  # of the ground that the tiles were read for, which they overhang

    @cached_property
    def median_m(self) -> float:
        return self.mapped_median_m

    def locate(self, rows: Ints, cols: Ints) -> tuple[Ints, Ints, Ints]:
        """The tile, row and column of the stored sample that stands for each of the grid's."""
        last_row, last_col = (count - 1 for count in self._nearest.shape)
        tile = self._nearest[
            np.minimum(rows // TILE_SAMPLES, last_row), np.minimum(cols // TILE_SAMPLES, last_col)
        ]
        row, col = (
            np.minimum(np.maximum(index - first[tile], 0), TILE_SAMPLES - 1)
            for index, first in zip((rows, cols), self._firsts, strict=True)
        )
        return tile, row, col

    @property
    def _shape(self) -> tuple[int, ...]:
        return tuple(count * TILE_SAMPLES for count in self._nearest.shape)

    def _samples_at(self, rows: Ints, cols: Ints) -> Floats:
        return np.asarray(self.samples_m[self.locate(rows, cols)])

    @cached_property
    def _firsts(self) -> Ints:
        return np.ascontiguousarray(self.places.T * TILE_SAMPLES)

    @cached_property
    def _nearest(self) -> Ints:
        tiles = np.full(self.places.max(axis=0) + 1, -1, np.int32)
        tiles[tuple(self.places.T)] = np.arange(len(self.places))
        return fill_holes(tiles, tiles >= 0)


def fill_holes(values: Floats, known: Mask) -> Floats:
    """Each unknown value becomes the nearest known one."""
    # Labels count the known pixels in reading order, from 1.
    _, nearest = cv2.distanceTransformWithLabels(
        (~known).astype(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    return np.asarray(values[known][nearest.astype(np.intp) - 1])


def _neighbours(from_edge_px: Floats, count: int) -> tuple[Ints, Floats]:
    """The samples on either side of a position, along a new first axis, and the second's weight."""
    position = np.fmin(np.fmax(from_edge_px - 0.5, 0), count - 1)  # unlike clip, these drop NaN
    first = position.astype(np.intp)
    return np.array([first, np.minimum(first + 1, count - 1)]), position - first
