"""The user's image files, seen as one north-up colour picture in a map frame."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np

from ..engines.arrays import Floats, Image, Mask
from ..engines.errors import InputError
from .area import Area
from .bands import Bands, require_picture
from .files import open_each
from .geodesy import MAX_SPAN_M, Bounds, MapFrame, span_m
from .raster import Raster
from .resample import Grid, blend

_MIN_SIDE_PX = 16


@dataclass(frozen=True)
class Source:
    raster: Raster
    bands: Bands
    bounds_m: Bounds


@dataclass(frozen=True)
class Imagery:
    """Safe to read from several threads."""

    frame: MapFrame
    bounds_m: Bounds
    sources: tuple[Source, ...]  # where they overlap, the first one shows
    area: Area | None = None  # the part that is wanted; `read` keeps only to the box around it

    @property
    def gsd_m(self) -> float:
        """The true ground resolution of the finest file."""
        return min(source.raster.gsd_m for source in self.sources)

    def read(
        self, west_m: float, north_m: float, width_px: int, height_px: int, gsd_m: float
    ) -> tuple[Image, Mask]:
        """(H, W, 3) BGR and where it is valid; black elsewhere.

        `west_m` and `north_m` are the outer edges of the top-left pixel.
        """
        bgr = np.zeros((height_px, width_px, 3), np.uint8)
        valid = np.zeros((height_px, width_px), bool)
        for place, piece in Grid(west_m, north_m, width_px, height_px, gsd_m).pieces():
            bgr[place], valid[place] = self._mosaic(piece)
        return bgr, valid

    def under(self, bounds_m: Bounds) -> "Imagery":
        """With only the files that reach into a box."""
        west_m, south_m, east_m, north_m = self._boxes_m.T
        across = (west_m < bounds_m.east_m) & (bounds_m.west_m < east_m)
        near = across & (south_m < bounds_m.north_m) & (bounds_m.south_m < north_m)
        return Imagery(self.frame, bounds_m, tuple(self.sources[i] for i in np.flatnonzero(near)))

    @cached_property
    def _boxes_m(self) -> Floats:
        return np.reshape([source.bounds_m for source in self.sources], (-1, 4))

    def _mosaic(self, grid: Grid) -> tuple[Image, Mask]:
        near = self.under(grid.bounds_m).sources
        layers = ((source.raster, source.bands.read, source.bounds_m) for source in near)
        bgr, valid = blend(layers, self.frame, grid, cv2.INTER_CUBIC, 3)
        return bgr if bgr.dtype == np.uint8 else np.clip(bgr + 0.5, 0, 255).astype(np.uint8), valid


def open_imagery(paths: Sequence[Path], area: Area | None = None) -> Imagery:
    """From files and folders. Where files overlap the finest shows, and among equals the first.

    With an area, the files may lie anywhere and be of any size.
    """
    if not paths:
        raise InputError("No imagery was given. Name at least one georeferenced image.")
    rasters = open_each(paths, _open_picture)
    if area:
        frame = area.frame
        wanted_m = area.bounds_m(frame)
        parts = [part for raster in rasters for part in raster.parts_in(frame, wanted_m)]
        if not parts:
            raise misses_area(rasters[0], area)
        rasters = parts
    else:
        lat_deg, lon_deg = np.concatenate([raster.outline_deg for raster in rasters], axis=1)
        _require_one_region(lat_deg, lon_deg)
        frame = MapFrame.centred_on(lat_deg, lon_deg)

    rasters.sort(key=lambda raster: raster.rank)
    boxes_m = np.array([raster.bounds_in(frame) for raster in rasters])
    if area:
        boxes_m = np.clip(boxes_m, wanted_m[:2] * 2, wanted_m[2:] * 2)
    all_bands = _share_stretch(list(map(Bands.of, rasters)))
    sources = tuple(map(Source, rasters, all_bands, map(Bounds._make, boxes_m.tolist())))
    return Imagery(frame, Bounds.around(boxes_m[:, ::2], boxes_m[:, 1::2]), sources, area)


def misses_area(raster: Raster, area: Area) -> InputError:
    lat_deg, lon_deg = (angles[0] for angles in raster.outline_deg)
    return InputError(
        "No imagery lies in the area, which is around {:.4f}, {:.4f}. ".format(*area.centre)
        + f"{raster.path} has a corner at {lat_deg:.4f}, {lon_deg:.4f}. Check the order of "
        "latitude and longitude, or give imagery of that area."
    )


def _open_picture(path: Path) -> Raster:
    raster = Raster.open(path)
    if max(raster.width_px, raster.height_px) < _MIN_SIDE_PX:
        raise InputError(
            f"{path} is too small: it opens as {raster.width_px} x {raster.height_px} pixels. "
            "Export the area again as a GeoTIFF at full resolution."
        )
    require_picture(raster)
    return raster


def _require_one_region(lat_deg: Image, lon_deg: Image) -> None:
    if (across_m := span_m(lat_deg, lon_deg)) > MAX_SPAN_M:
        raise InputError(
            f"The imagery spans {across_m / 1000:,.0f} km, and the limit for one map is "
            f"{MAX_SPAN_M / 1000:.0f} km. Name a smaller area, or leave out other regions' files."
        )


def _share_stretch(all_bands: list[Bands]) -> list[Bands]:
    """Tiles of one 16-bit scene get one stretch, or their joins would look like features.

    A file whose range is far from the common one comes from another sensor and keeps its own.
    """
    stretches = [bands.stretch for bands in all_bands if bands.stretch]
    if not stretches:
        return all_bands
    black, white = min(low for low, _ in stretches), max(high for _, high in stretches)
    return [
        replace(bands, stretch=(black, white))
        if bands.stretch and bands.stretch[1] - bands.stretch[0] > (white - black) / 8
        else bands
        for bands in all_bands
    ]
