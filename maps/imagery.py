"""The user's image files, seen as one north-up colour picture in a map frame."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from ..engines.arrays import Image, Mask
from ..engines.errors import InputError
from .bands import Bands
from .geodesy import Bounds, MapFrame, distance_m
from .raster import Raster
from .resample import Grid, resample

MAX_SPAN_M = 600_000.0  # beyond it, one flat grid no longer has a true scale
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

    def _mosaic(self, grid: Grid) -> tuple[Image, Mask]:
        summed = np.zeros((grid.height_px, grid.width_px, 3), np.float32)
        covered = np.zeros(summed.shape[:2], np.float32)
        wanted_m = grid.bounds_m
        for source in self.sources:
            if not source.bounds_m.overlaps(wanted_m):
                continue
            layer = resample(source.raster, source.bands.read, self.frame, grid, cv2.INTER_CUBIC)
            if layer is None:
                continue
            values, share = layer
            if values.dtype == np.uint8 and not covered.any():  # one file fills the whole grid
                return values, share > 0
            # Shares add up along the join of two files, so the join leaves no gap.
            share = np.minimum(share, 1 - covered)
            summed += values * share[..., None]
            covered += share
            if covered.min() > 0.99:
                break
        valid = covered > 0.5
        summed *= (valid / np.maximum(covered, 0.5))[..., None]
        return np.clip(summed + 0.5, 0, 255).astype(np.uint8), valid


def open_imagery(paths: Sequence[Path]) -> Imagery:
    """Where files overlap the finest shows, and among equals the one named first."""
    if not paths:
        raise InputError("No imagery was given. Name at least one georeferenced image.")
    rasters = [_open_picture(path) for path in paths]
    lat_deg, lon_deg = np.concatenate([raster.outline_deg for raster in rasters], axis=1)
    _require_one_region(lat_deg, lon_deg)
    frame = MapFrame.centred_on(lat_deg, lon_deg)

    rasters.sort(key=lambda raster: float(f"{raster.gsd_m:.2g}"))
    sources = tuple(
        Source(raster, bands, Bounds.around(*frame.to_grid(*raster.outline_deg)))
        for raster, bands in zip(rasters, _share_stretch(list(map(Bands.of, rasters))), strict=True)
    )
    return Imagery(frame, Bounds.around(*frame.to_grid(lat_deg, lon_deg)), sources)


def _open_picture(path: Path) -> Raster:
    raster = Raster.open(path)
    if max(raster.width_px, raster.height_px) < _MIN_SIDE_PX:
        raise InputError(
            f"{path} is too small: it opens as {raster.width_px} x {raster.height_px} pixels. "
            "Export the area again as a GeoTIFF at full resolution."
        )
    return raster


def _require_one_region(lat_deg: Image, lon_deg: Image) -> None:
    end = 0
    for _ in range(2):  # the point farthest from any point is one end of the longest span
        origin = np.full_like(lat_deg, lat_deg[end]), np.full_like(lon_deg, lon_deg[end])
        spans_m = distance_m(*origin, lat_deg, lon_deg)
        end = int(spans_m.argmax())
    if spans_m[end] > MAX_SPAN_M:
        raise InputError(
            f"The imagery spans {spans_m[end] / 1000:,.0f} km, and the limit for one map is "
            f"{MAX_SPAN_M / 1000:.0f} km. Crop it, or leave out the files of other regions."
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
