"""Scores each patch of a view against the map cells around where it is expected."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from ...engines.arrays import Floats, Ints, Mask
from ...engines.matcher import CELL_PX, CHANNELS, PATCH_CELLS, SHARPNESS
from ...maps.pack import Level
from .magnified import MagnifiedLevel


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
    # One spare row lets `_slide` run past the last place without leaving the array.
    area = level.descriptors(
        int(top), int(left), int(rows.max()) + side + 1, int(columns.max()) + side
    )
    windows = sliding_window_view(area, (side + 1, side, CHANNELS))[rows, columns, 0]
    places = 2 * radius + 1
    logits = _slide(np.ascontiguousarray(windows), patches)[:, :places, :places]
    has_data = (area[..., 0] != 0) | (area[..., 1] != 0)
    mapped = sliding_window_view(has_data, (places, places))[rows + half, columns + half]
    return Surfaces(
        logits * (SHARPNESS / PATCH_CELLS**2), mapped, centres * (1, -1) * cell_m, cell_m
    )


def _slide(windows: Floats, patches: Floats) -> Floats:
    """Each patch's dot product with its window at every offset; the last five columns are junk.

    Six neighbouring cells are one run of memory, so six staggered views of a window are matrices
    that BLAS can multiply by a patch's rows as they lie, with no copy.
    """
    count, _, side, _ = windows.shape
    runs = -(-side * side // PATCH_CELLS)
    run_size, item = PATCH_CELLS * CHANNELS, windows.itemsize
    staggered = as_strided(
        windows,
        (count, PATCH_CELLS, runs, run_size),
        (windows.strides[0], CHANNELS * item, run_size * item, item),
        writeable=False,
    )
    products = patches.reshape(count, 1, PATCH_CELLS, run_size) @ staggered.swapaxes(2, 3)
    by_row = products.transpose(2, 0, 3, 1).reshape(PATCH_CELLS, count, -1)
    length = (side - PATCH_CELLS + 1) * side
    total = by_row[0, :, :length].copy()
    for row in range(1, PATCH_CELLS):
        total += by_row[row, :, row * side : row * side + length]
    return np.asarray(total.reshape(count, -1, side))
