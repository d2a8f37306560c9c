"""Scores each patch of a view against the map cells around where it is expected."""

from dataclasses import dataclass

import numpy as np

from ...engines.arrays import Floats, Ints, Mask
from ...engines.matcher import CELL_PX, CHANNELS, PATCH_CELLS, SHARPNESS
from ...maps.pack import Level
from .magnified import MagnifiedLevel
from .squares import squares

_CACHE_BYTES = 500_000  # products made at a time, so that they are summed while still in the cache
_ONES = np.ones((1, PATCH_CELLS), np.float32)


@dataclass(frozen=True)
class Surfaces:
    """For N patches, a square of places of side 2 * radius + 1, rows running south."""

    logits: Floats  # (N, side, side)
    mapped: Mask  # (N, side, side): whether the map has data at the place
    centres_m: Floats  # (N, 2): east, north of the middle place
    cell_m: float

    @property
    def radius(self) -> int:
        return int(self.logits.shape[1]) // 2

    def to_places(self, points_m: Floats) -> Floats:
        """(..., N, 2) east, north to each patch's own fractional column, row."""
        return np.asarray((points_m - self.centres_m) * (1, -1) / self.cell_m + self.radius)

    def to_ground(self, places: Floats) -> Floats:
        return np.asarray(self.centres_m + (places - self.radius) * (1, -1) * self.cell_m)


def correlate(
    patches: Floats, expected_m: Floats, level: Level | MagnifiedLevel, radius: int
) -> Surfaces:
    """`patches` is (N, 6, 6, 16) and `expected_m` (N, 2); `radius` is in cells."""
    cell_m = level.gsd_m * CELL_PX
    half = PATCH_CELLS // 2
    centres: Ints = np.rint(expected_m * (1, -1) / cell_m).astype(np.intp)
    corners = centres - (half + radius)
    left, top = corners.min(axis=0)
    columns, rows = (corners - (left, top)).T
    side = 2 * radius + PATCH_CELLS
    area = level.descriptors(int(top), int(left), int(rows.max()) + side, int(columns.max()) + side)
    planes = np.ascontiguousarray(area.transpose(2, 0, 1))
    windows = squares(planes, side).transpose(1, 2, 0, 3, 4)
    weights = patches.reshape(len(patches), -1, CHANNELS) * np.float32(SHARPNESS / PATCH_CELLS**2)
    places = 2 * radius + 1
    logits = np.empty((len(patches), places, places), np.float32)
    count = max(_CACHE_BYTES // (4 * (side * PATCH_CELLS) ** 2), 1)
    for first in range(0, len(patches), count):
        some = slice(first, first + count)
        logits[some] = _slide(windows[rows[some], columns[some]], weights[some])
    has_data = (planes[0] != 0) | (planes[1] != 0)
    mapped = squares(has_data, places)[rows + half, columns + half]
    return Surfaces(logits, mapped, centres * (1, -1) * cell_m, cell_m)


def _slide(windows: Floats, patches: Floats) -> Floats:
    """Each (36, 16) patch's dot product with its (16, side, side) window, at every offset.

    Every cell of the patch meets every cell of the window in one matrix product. A view that
    shifts each cell's products by its place in the patch then lines them up to be summed.
    """
    count, _, side, _ = windows.shape
    places = side - PATCH_CELLS + 1
    products = patches @ windows.reshape(count, CHANNELS, -1)
    by_patch, by_cell, item = products.strides
    shape = (count, PATCH_CELLS, PATCH_CELLS, (places - 1) * side + places)
    strides = (by_patch, PATCH_CELLS * by_cell + side * item, by_cell + item, item)
    lined_up: Floats = np.ndarray(shape, np.float32, products, 0, strides)
    total = _ONES @ (_ONES @ lined_up)[:, :, 0]
    strides_of_total = (total.strides[0], side * item, item)
    return np.ndarray((count, places, places), np.float32, total, 0, strides_of_total)
