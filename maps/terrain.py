"""Ground heights on a grid in the map frame, read from an elevation model."""

import logging
import math
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import ArrayLike
from rasterio.enums import Resampling
from rasterio.io import DatasetReader
from rasterio.windows import Window

from ..engines.arrays import Floats, Mask
from ..engines.errors import InputError
from .geodesy import Bounds, MapFrame
from .raster import Raster
from .resample import Grid, resample

_MARGIN_M = 250.0  # the aircraft sees the map from a little outside it
_MIN_SPACING_M = 4.0
_MAX_SIDE_PX = 4096
_MIN_COVERAGE = 0.5
_QUIET_COVERAGE = 0.95
_HEIGHTS_ON_EARTH_M = (-500.0, 9000.0)  # anything else is a nodata value that was not declared
_MAX_MEDIAN_SLOPE = 2.0  # no ground is that steep nearly everywhere, but a picture is
_FOOT_M = 0.3048

_log = logging.getLogger(__name__)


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
        rows, columns = self.samples_m.shape
        left, right, across = _neighbours(
            np.subtract(east_m, self.west_m) / self.spacing_m, columns
        )
        top, bottom, down = _neighbours(np.subtract(self.north_m, north_m) / self.spacing_m, rows)
        upper_m = self.samples_m[top, left] * (1 - across) + self.samples_m[top, right] * across
        lower_m = (
            self.samples_m[bottom, left] * (1 - across) + self.samples_m[bottom, right] * across
        )
        return np.asarray(upper_m * (1 - down) + lower_m * down)


def _neighbours(from_edge_px: Floats, count: int) -> tuple[Floats, Floats, Floats]:
    """The samples on either side of a position, and the weight of the second."""
    position = np.fmin(np.fmax(from_edge_px - 0.5, 0), count - 1)  # unlike clip, these drop NaN
    first = position.astype(np.intp)
    return first, np.minimum(first + 1, count - 1), position - first


def read_terrain(
    path: Path, frame: MapFrame, bounds_m: tuple[float, float, float, float]
) -> Terrain:
    """The heights under (west, south, east, north). A hole takes the nearest height."""
    raster = Raster.open(path)
    area = Bounds(*bounds_m)
    width_m, height_m = area.width_m + 2 * _MARGIN_M, area.height_m + 2 * _MARGIN_M
    # Half the model's own spacing, or interpolating twice would round off its ridges.
    spacing_m = max(
        min(raster.gsd_m / 2, area.width_m / 4, area.height_m / 4),
        _MIN_SPACING_M,
        max(width_m, height_m) / _MAX_SIDE_PX,
    )
    columns, rows = math.ceil(width_m / spacing_m), math.ceil(height_m / spacing_m)
    grid = Grid(area.west_m - _MARGIN_M, area.north_m + _MARGIN_M, columns, rows, spacing_m)

    read = partial(_read_heights, _height_unit_m(raster))
    samples_m, known = np.zeros((rows, columns), np.float32), np.zeros((rows, columns), bool)
    for place, piece in grid.pieces():
        if layer := resample(raster, read, frame, piece, cv2.INTER_LINEAR):
            samples_m[place], known[place] = layer[0][..., 0], layer[1] > 0.5

    margin_px = int(_MARGIN_M / spacing_m)
    _require_coverage(path, known[margin_px : rows - margin_px, margin_px : columns - margin_px])
    slopes = np.abs(np.diff(samples_m))[known[:, 1:] & known[:, :-1]] / spacing_m
    if slopes.size and np.median(slopes) > _MAX_MEDIAN_SLOPE:
        raise _not_heights(path)
    return Terrain(_fill_holes(samples_m, known), grid.west_m, grid.north_m, spacing_m)


def _not_heights(path: Path) -> InputError:
    return InputError(
        f"{path} looks like a picture, not an elevation model. Give one band of heights, 16-bit "
        "or floating point, such as a Copernicus DEM or SRTM tile."
    )


def _height_unit_m(raster: Raster) -> float:
    with raster.reading() as dataset:
        if dataset.count > 2 or dataset.dtypes[0] == "uint8":
            raise _not_heights(raster.path)
        unit = (dataset.units[0] or "").lower()
    if unit.startswith(("metre", "meter")) or unit == "m":
        return 1.0
    if any(name in unit for name in ("ft", "foot", "feet")):
        return _FOOT_M
    axes = raster.crs.axis_info
    if not unit and axes[-1].direction == "up":
        return float(axes[-1].unit_conversion_factor)
    if not unit and "foot" not in axes[0].unit_name.lower():
        return 1.0
    raise InputError(
        f"{raster.path} does not say whether its heights are in metres or feet. State the unit "
        "with `gdal_edit -units m` or `gdal_edit -units ft`."
    )


def _read_heights(
    unit_m: float, dataset: DatasetReader, window: Window, shape: tuple[int, int]
) -> tuple[Floats, Mask]:
    # Nearest, since an average would mix undeclared nodata values into believable heights.
    stored = dataset.read(
        1, window=window, out_shape=shape, resampling=Resampling.nearest, masked=True
    )
    heights_m = (stored.data.astype(np.float64) * dataset.scales[0] + dataset.offsets[0]) * unit_m
    lowest_m, highest_m = _HEIGHTS_ON_EARTH_M
    valid = ~np.ma.getmaskarray(stored) & (heights_m > lowest_m) & (heights_m < highest_m)
    return np.where(valid, heights_m, 0).astype(np.float32)[..., None], valid


def _require_coverage(path: Path, known: Mask) -> None:
    coverage = float(known.mean())
    if coverage < _MIN_COVERAGE:
        raise InputError(
            f"The elevation model {path} covers {coverage:.0%} of the imagery's area. Give one "
            "that covers all of it (`gdalbuildvrt` joins tiles), or leave out --dem."
        )
    if coverage < _QUIET_COVERAGE:
        _log.warning(
            "%s covers %.0f%% of the area; the rest takes the nearest height.", path, 100 * coverage
        )


def _fill_holes(samples_m: Floats, known: Mask) -> Floats:
    # Labels count the known pixels in reading order, from 1.
    _, nearest = cv2.distanceTransformWithLabels(
        (~known).astype(np.uint8), cv2.DIST_L2, 5, labelType=cv2.DIST_LABEL_PIXEL
    )
    return np.asarray(samples_m[known][nearest.astype(np.intp) - 1])
