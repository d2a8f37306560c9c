"""Reads ground heights from elevation models onto tiles in a map frame."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import ArrayLike
from rasterio.enums import ColorInterp, Resampling
from rasterio.io import DatasetReader
from rasterio.windows import Window

from ..engines.arrays import Floats, Mask
from ..engines.errors import InputError
from .files import open_each
from .geodesy import Bounds, MapFrame
from .raster import Raster, WrongKind
from .resample import Grid, Layer, blend
from .terrain import TILE_SAMPLES, TiledTerrain, fill_holes

_MARGIN_M = 250.0  # the aircraft sees the map from a little outside it
_MIN_SPACING_M = 4.0
_MAX_SAMPLES = 16e6  # 64 MB in flight
_MAX_SIDE_TILES = 2048
_PIECE_TILES = 8  # a side; read, and filled, as one
_PROBES = 256
_R2_SEQUENCE = (0.7548777, 0.5698403)
_MIN_COVERAGE = 0.5
_QUIET_COVERAGE = 0.95
_HEIGHTS_ON_EARTH_M = (-500.0, 9000.0)  # anything else is a nodata value that was not declared
_MAX_MEDIAN_SLOPE = 2.0  # no ground is that steep nearly everywhere, but a picture is
_FOOT_M = 0.3048

_log = logging.getLogger(__name__)


def read_terrain(
    dem: Path | Sequence[Path],
    frame: MapFrame,
    boxes_m: ArrayLike,
    is_mapped: Callable[[float, float], bool] = lambda east_m, north_m: True,
) -> TiledTerrain:
    """The heights under one or more boxes (west, south, east, north), from files or folders.

    Where files overlap the finest counts. A hole takes the nearest height. `is_mapped` says where
    in the boxes a hole matters.
    """
    paths = [dem] if isinstance(dem, Path) else dem
    name = ", ".join(map(str, paths))
    boxes_m = np.reshape(boxes_m, (-1, 4))
    area_m = Bounds.around(boxes_m[:, ::2], boxes_m[:, 1::2])
    reach_m = area_m.grown(_MARGIN_M)
    models: list[Layer] = [
        (part, partial(_read_heights, unit_m), part.bounds_in(frame))
        for raster, unit_m in open_each(paths, _open_model)
        for part in raster.parts_in(frame, reach_m)
    ]
    if not models:
        raise _misses(name, 0.0)
    models.sort(key=lambda model: model[0].rank)

    # Half the model's own spacing, or interpolating twice would round off its ridges.
    spacing_m = max(
        min(models[0][0].gsd_m / 2, area_m.width_m / 4, area_m.height_m / 4),
        _MIN_SPACING_M,
        max(reach_m.width_m, reach_m.height_m) / (_MAX_SIDE_TILES * TILE_SAMPLES),
    )
    wanted = _tiles_under(boxes_m, reach_m, spacing_m)
    while (excess := wanted.sum() * TILE_SAMPLES**2 / _MAX_SAMPLES) > 1:
        spacing_m *= 1.05 * math.sqrt(excess)
        wanted = _tiles_under(boxes_m, reach_m, spacing_m)

    tiles = list(_read_tiles(models, frame, reach_m, spacing_m, wanted))
    if not tiles:
        raise _misses(name, 0.0)
    samples_m, known, places = map(np.array, zip(*tiles, strict=True))
    terrain = TiledTerrain(samples_m, reach_m.west_m, reach_m.north_m, spacing_m, places, 0.0)
    points_m = _spread_over(boxes_m)
    _require_coverage(name, _coverage(terrain, known, points_m, is_mapped))
    slopes = np.abs(np.diff(samples_m[:, ::4]))[known[:, ::4, 1:] & known[:, ::4, :-1]] / spacing_m
    if slopes.size and np.median(slopes) > _MAX_MEDIAN_SLOPE:
        raise _not_heights(name)
    return replace(terrain, mapped_median_m=float(np.median(terrain.heights_m(*points_m.T))))


def _tiles_under(boxes_m: Floats, reach_m: Bounds, spacing_m: float) -> Mask:
    tile_m = TILE_SAMPLES * spacing_m
    cols = (boxes_m[:, ::2] + (-_MARGIN_M, _MARGIN_M) - reach_m.west_m) / tile_m
    rows = (reach_m.north_m - boxes_m[:, :0:-2] + (-_MARGIN_M, _MARGIN_M)) / tile_m
    wanted = np.zeros((int(rows.max()) + 1, int(cols.max()) + 1), bool)
    for top, bottom, left, right in np.hstack([rows, cols]).astype(int).tolist():
        wanted[top : bottom + 1, left : right + 1] = True
    return wanted


def _read_tiles(
    models: list[Layer], frame: MapFrame, reach_m: Bounds, spacing_m: float, wanted: Mask
) -> Iterator[tuple[Floats, Mask, tuple[int, int]]]:
    """Each wanted tile that has heights near it: its samples, which are known, and its place."""
    side, tile_m = TILE_SAMPLES, TILE_SAMPLES * spacing_m
    for top, left in np.unique(np.argwhere(wanted) // _PIECE_TILES, axis=0) * _PIECE_TILES:
        chosen = wanted[top : top + _PIECE_TILES, left : left + _PIECE_TILES]
        corner_m = reach_m.west_m + left * tile_m, reach_m.north_m - top * tile_m
        grid = Grid(*corner_m, chosen.shape[1] * side, chosen.shape[0] * side, spacing_m)
        layers = (model for model in models if model[2].overlaps(grid.bounds_m))
        heights_m, known = blend(layers, frame, grid, cv2.INTER_LINEAR, 1)
        if known.any():
            heights_m = fill_holes(heights_m[..., 0], known)
            for row, col in np.argwhere(chosen):
                tile = np.s_[row * side : (row + 1) * side, col * side : (col + 1) * side]
                yield heights_m[tile].copy(), known[tile].copy(), (top + row, left + col)


def _spread_over(boxes_m: Floats) -> Floats:
    """(N, 2) points, evenly by area."""
    sizes_m = boxes_m[:, 2:] - boxes_m[:, :2]
    areas_m2 = np.cumsum(sizes_m.prod(axis=1))
    turns = np.arange(_PROBES)[:, None] + 0.5
    box = np.searchsorted(areas_m2, turns[:, 0] / _PROBES * areas_m2[-1])
    return np.asarray(boxes_m[box, :2] + sizes_m[box] * (turns * _R2_SEQUENCE % 1))


def _coverage(
    terrain: TiledTerrain, known: Mask, points_m: Floats, is_mapped: Callable[[float, float], bool]
) -> float:
    """The share of the points on mapped ground that have heights."""
    rows, cols = ((points_m - (terrain.west_m, terrain.north_m)) / terrain.spacing_m).T[::-1]
    tile, row, col = terrain.locate((-rows).astype(int), cols.astype(int))
    stored = terrain.places[tile] == np.column_stack([-rows, cols]) // TILE_SAMPLES
    covered = known[tile, row, col] & stored.all(axis=1)
    if covered.mean() < _QUIET_COVERAGE:  # only then is it worth reading the imagery
        mapped = np.array([is_mapped(*point_m) for point_m in points_m.tolist()])
        covered = covered[mapped] if mapped.any() else covered
    return float(covered.mean())


def _require_coverage(name: str, coverage: float) -> None:
    if coverage < _MIN_COVERAGE:
        raise _misses(name, coverage)
    if coverage < _QUIET_COVERAGE:
        _log.warning(
            "%s covers %.0f%% of the area; the rest takes the nearest height.", name, 100 * coverage
        )


def _misses(name: str, coverage: float) -> InputError:
    return InputError(
        f"The elevation model {name} covers {coverage:.0%} of the imagery's area. Give files that "
        "cover all of it (--dem takes a folder, and can be repeated), or leave out --dem."
    )


def _not_heights(name: object) -> InputError:
    return WrongKind(
        f"{name} looks like a picture, not an elevation model. Give one band of heights, 16-bit "
        "or floating point, such as a Copernicus DEM or SRTM tile."
    )


def _open_model(path: Path) -> tuple[Raster, float]:
    raster = Raster.open(path)
    return raster, _height_unit_m(raster)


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
    read = partial(dataset.read, window=window, out_shape=shape, resampling=Resampling.nearest)
    stored = read(1, masked=True)
    heights_m = (stored.data.astype(np.float64) * dataset.scales[0] + dataset.offsets[0]) * unit_m
    lowest_m, highest_m = _HEIGHTS_ON_EARTH_M
    valid = ~np.ma.getmaskarray(stored) & (heights_m > lowest_m) & (heights_m < highest_m)
    if dataset.colorinterp[1:] == (ColorInterp.alpha,):  # GDAL masks only by an unsigned one
        valid &= read(2) > 0
    return np.where(valid, heights_m, 0).astype(np.float32)[..., None], valid
