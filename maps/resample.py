"""Resampling of a raster onto a north-up grid in a map frame."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np
from rasterio.io import DatasetReader
from rasterio.windows import Window

from ..engines.arrays import Floats, Image, Mask
from .geodesy import Bounds, MapFrame
from .raster import Raster

# Reads a window, shrunk to a (rows, columns) shape, as values and where they are valid.
WindowReader = Callable[[DatasetReader, Window, tuple[int, int]], tuple[Image, Mask]]
Layer = tuple[Raster, WindowReader, Bounds]  # and the box of the frame that it fills
Place = tuple[slice, slice]  # rows and columns

_PIECE_PX = 512  # bounds the memory that a read takes
_KNOTS = 9  # a side; between these exactly projected points a projection is as good as linear
_REACH_PX = 5  # of the averaging and the interpolation together


@dataclass(frozen=True)
class Grid:
    """North-up pixels. `west_m` and `north_m` are the outer edges of the first one."""

    west_m: float
    north_m: float
    width_px: int
    height_px: int
    gsd_m: float

    @property
    def bounds_m(self) -> Bounds:
        south_m = self.north_m - self.height_px * self.gsd_m
        return Bounds(self.west_m, south_m, self.west_m + self.width_px * self.gsd_m, self.north_m)

    def to_frame(self, column: Floats, row: Floats) -> tuple[Floats, Floats]:
        """(east_m, north_m) of pixel centres."""
        return self.west_m + (column + 0.5) * self.gsd_m, self.north_m - (row + 0.5) * self.gsd_m

    def pieces(self) -> Iterator[tuple[Place, "Grid"]]:
        """Small grids that tile this one, each with its place in this one's array."""
        for top in range(0, self.height_px, _PIECE_PX):
            for left in range(0, self.width_px, _PIECE_PX):
                yield self._part(top, left, top + _PIECE_PX, left + _PIECE_PX)

    def part_under(self, bounds_m: Bounds) -> tuple[Place, "Grid"]:
        """The pixels that a box touches, and their place. There may be none."""
        return self._part(
            math.floor((self.north_m - bounds_m.north_m) / self.gsd_m),
            math.floor((bounds_m.west_m - self.west_m) / self.gsd_m),
            math.ceil((self.north_m - bounds_m.south_m) / self.gsd_m),
            math.ceil((bounds_m.east_m - self.west_m) / self.gsd_m),
        )

    def _part(self, top: int, left: int, bottom: int, right: int) -> tuple[Place, "Grid"]:
        top, bottom = (min(max(row, 0), self.height_px) for row in (top, bottom))
        left, right = (min(max(column, 0), self.width_px) for column in (left, right))
        corner_m = self.west_m + left * self.gsd_m, self.north_m - top * self.gsd_m
        place = slice(top, bottom), slice(left, right)
        return place, Grid(*corner_m, right - left, bottom - top, self.gsd_m)


def resample(
    raster: Raster, read: WindowReader, frame: MapFrame, grid: Grid, interpolation: int
) -> tuple[Image, Floats] | None:
    """(H, W, C) values and the (H, W) share of each pixel that has data; None if none has.

    A finer source is averaged over each pixel's footprint, and a coarser one interpolated.
    Gaps never bleed into the values around them.
    """
    knots = np.linspace(0, grid.width_px, _KNOTS), np.linspace(0, grid.height_px, _KNOTS)
    with np.errstate(invalid="ignore"):
        knots_px = np.array(
            raster.to_pixel(*frame.to_geodetic(*grid.to_frame(*np.meshgrid(*knots))))
        )
    if not np.isfinite(knots_px).all():
        return None

    # All pairs below are (x, y). GDAL shrinks a very fine source by a whole factor as it reads.
    footprint_px = grid.gsd_m / np.array(raster.pixel_size_m)
    shrink = np.maximum(footprint_px // 2, 1).astype(int)
    knots_px /= shrink[:, None, None]
    wanted_start = np.floor(knots_px.min((1, 2))).astype(int) - _REACH_PX
    wanted_stop = np.ceil(knots_px.max((1, 2))).astype(int) + _REACH_PX
    start = np.maximum(wanted_start, 0)
    stop = np.minimum(wanted_stop, (raster.width_px, raster.height_px) // shrink)
    if (stop <= start).any():
        return None
    columns, rows = (stop - start).tolist()
    window = Window(*(start * shrink).tolist(), *((stop - start) * shrink).tolist())
    with raster.reading() as dataset:
        values, valid = read(dataset, window, (rows, columns))
    if not valid.any():
        return None

    # OpenCV puts whole coordinates at pixel centres, and GDAL at corners.
    knots_px = (knots_px - start[:, None, None] - 0.5).astype(np.float32)
    across_px = _spread(knots_px.transpose(0, 2, 1), grid.width_px).transpose(0, 2, 1)
    x_px, y_px = _spread(np.ascontiguousarray(across_px), grid.height_px)
    box_x, box_y = map(_box_kernel, footprint_px / shrink)

    def warp(layer: Image) -> Image:
        if box_x.size > 1 or box_y.size > 1:
            layer = cv2.sepFilter2D(layer, -1, box_x, box_y, borderType=cv2.BORDER_CONSTANT)
        return cv2.remap(layer, x_px, y_px, interpolation).reshape(*x_px.shape, -1)

    if valid.all() and (start == wanted_start).all() and (stop == wanted_stop).all():
        return warp(values), np.ones(x_px.shape, np.float32)
    # The margin lets the average spill past the file's edge, where a neighbour may complete it.
    margin = [(_REACH_PX, _REACH_PX)] * 2
    x_px, y_px = x_px + _REACH_PX, y_px + _REACH_PX
    share = warp(np.pad(valid, margin).astype(np.float32))
    summed = warp(np.pad(np.where(valid[..., None], values, 0), [*margin, (0, 0)]).astype("f4"))
    return summed / np.maximum(share, 1e-6), np.clip(share[..., 0], 0, 1)


def blend(
    layers: Iterable[Layer], frame: MapFrame, grid: Grid, interpolation: int, channels: int
) -> tuple[Image, Mask]:
    """Resampled files, the first on top, as one: its values and where they are valid."""
    shape = grid.height_px, grid.width_px
    summed, covered = np.zeros((*shape, channels), np.float32), np.zeros(shape, np.float32)
    for raster, read, bounds_m in layers:
        place, part = grid.part_under(bounds_m.grown(2 * max(raster.gsd_m, grid.gsd_m)))
        if (covered[place] > 0.99).all():
            continue
        if not (layer := resample(raster, read, frame, part, interpolation)):
            continue
        values, share = layer
        if share.shape == shape and share.min() == 1 and not covered.any():
            return values, np.ones(shape, bool)
        # Shares add up along the join of two files, so the join leaves no gap.
        share = np.minimum(share, 1 - covered[place])
        summed[place] += values * share[..., None]
        covered[place] += share
    valid = covered > 0.5
    return summed * (valid / np.maximum(covered, 0.5))[..., None], valid


def _spread(knots: Floats, length_px: int) -> Floats:
    """(2, knots, N) to (2, length_px, N), linearly. A matrix product would wake BLAS's threads."""
    before, part = np.divmod(np.arange(length_px) * (_KNOTS - 1), length_px)
    spread = np.diff(knots, axis=1).take(before, axis=1)
    spread *= (part / length_px).astype(np.float32)[:, None]
    spread += knots.take(before, axis=1)
    return spread


def _box_kernel(width_px: float) -> Floats:
    """A centred average over a width that need not be whole."""
    reach = math.ceil(width_px / 2 - 0.55)  # a tenth of a pixel more is not worth a pass
    weights = np.clip(width_px / 2 + 0.5 - np.abs(np.arange(-max(reach, 0), reach + 1)), 0, 1)
    return weights / weights.sum() if reach > 0 else np.ones(1)
