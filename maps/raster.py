"""Where a raster file lies on the Earth, whatever its coordinate system."""

import math
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import rasterio
from pyproj import CRS, Transformer
from pyproj.exceptions import ProjError
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader
from rasterio.windows import Window

from ..engines.arrays import Floats
from ..engines.errors import InputError
from .geodesy import Bounds, MapFrame, distance_m

_OPEN_FILES_PER_THREAD = 8
_OUTLINE_STEPS = 17  # an edge that is straight in one projection bows in another
_WGS84_RADIUS_M = 6378137.0

_this_thread = threading.local()


class WrongKind(InputError):
    """A sound file, but not the kind of raster that is wanted."""


@dataclass(frozen=True, eq=False)
class Raster:
    """A georeferenced file. Pixel coordinates are (x, y) from the top-left pixel's outer corner."""

    path: Path  # as the user gave it
    absolute_path: Path  # for a worker elsewhere
    crs_wkt: str
    crs_from_pixel: Floats  # (2, 3)
    width_px: int
    height_px: int
    focus_px: tuple[int, int, int, int]  # left, top, right, bottom: the part that is of interest

    @classmethod
    def open(cls, path: Path) -> "Raster":
        path.stat()  # a missing file gets the system's own message
        with _plain_errors(path), warnings.catch_warnings():
            warnings.simplefilter("ignore", NotGeoreferencedWarning)
            with rasterio.open(path.absolute()) as dataset:  # or zip:a.tif would be an address
                crs = _read_crs(path, dataset)
                matrix = np.reshape(dataset.transform[:6], (2, 3))
                size_px = dataset.width, dataset.height
        raster = cls(path, path.absolute(), crs.to_wkt(), matrix, *size_px, (0, 0, *size_px))
        lat_deg, lon_deg = raster.outline_deg
        on_earth = (np.abs(lat_deg) <= 90.001).all() and (np.abs(lon_deg) <= 360.001).all()
        if not (on_earth and min(raster.pixel_size_m) > 0):
            raise InputError(
                f"The coordinates of {path} are not on the Earth in its coordinate system "
                f"({crs.name}). Assign the right one with `gdal_edit -a_srs`."
            )
        return raster

    @property
    def crs(self) -> CRS:
        return _crs(self.crs_wkt)

    @property
    def focus(self) -> Window:
        left, top, right, bottom = self.focus_px
        return Window(left, top, right - left, bottom - top)

    @contextmanager
    def reading(self) -> Iterator[DatasetReader]:
        """This thread's handle on the file. It stays open, so that GDAL's cache stays warm."""
        if not hasattr(_this_thread, "open"):
            _this_thread.open = lru_cache(_OPEN_FILES_PER_THREAD)(_open_again)
        # Outside an Env, GDAL prints its errors straight to stderr.
        with _plain_errors(self.path), rasterio.Env():
            yield _this_thread.open(self)

    def files(self) -> list[Path]:
        """All that its pixels and their place depend on: sidecars, and the sources of a VRT."""
        prj = self.absolute_path.with_suffix(".prj")
        with _plain_errors(self.path), rasterio.Env():
            return sorted(_files_of(self.absolute_path) | ({prj} if prj.exists() else set()))

    def bounds_in(self, frame: MapFrame) -> Bounds:
        return Bounds.around(*frame.to_grid(*self.outline_deg))

    def parts_in(self, frame: MapFrame, bounds_m: Bounds) -> list["Raster"]:
        """The file, with its focus on what lies in a box, if anything does.

        A map of the world has two such parts where the box crosses its edge.
        """
        x, y = self._to_crs(*_lattice_deg(frame, bounds_m))
        x, y = np.compress(np.isfinite(x + y), [x, y], axis=1)
        if not x.size:
            return []
        shifts = [0.0]
        if period := _period(self.crs_wkt):
            x = _wrap(x, x[0], period)
            shifts = [_wrap(x[0], self._middle[0], period) - x[0] + n * period for n in (-1, 0, 1)]
        parts = []
        for shift in shifts:
            points_px = self._pixel_from_crs(x + shift, y)
            size_px = self.width_px, self.height_px
            left, top = (
                np.clip(np.floor(points_px.min(axis=1)) - 1, 0, size_px).astype(int).tolist()
            )
            right, bottom = (
                np.clip(np.ceil(points_px.max(axis=1)) + 1, 0, size_px).astype(int).tolist()
            )
            part = replace(self, focus_px=(left, top, right, bottom))
            if left < right and top < bottom and part.bounds_in(frame).overlaps(bounds_m):
                parts.append(part)
        return parts

    def to_geodetic(self, x_px: Floats, y_px: Floats) -> tuple[Floats, Floats]:
        """(lat_deg, lon_deg)"""
        x, y = np.tensordot(self.crs_from_pixel, [x_px, y_px, np.ones_like(x_px)], 1)
        lon_deg, lat_deg = self._to_wgs84.transform(x, y)
        return lat_deg, lon_deg

    def to_pixel(self, lat_deg: Floats, lon_deg: Floats) -> tuple[Floats, Floats]:
        """(x_px, y_px)"""
        x, y = self._to_crs(lat_deg, lon_deg)
        if period := _period(self.crs_wkt):  # a file at the antimeridian counts on past it
            x = _wrap(x, self._middle[0], period)
        x_px, y_px = self._pixel_from_crs(x, y)
        return x_px, y_px

    @cached_property
    def outline_deg(self) -> tuple[Floats, Floats]:
        """(lat_deg, lon_deg) of points along the four edges of the focus."""
        left, top, right, bottom = self.focus_px
        along = np.linspace(0, 1, _OUTLINE_STEPS)
        near, far = np.zeros_like(along), np.ones_like(along)
        return self.to_geodetic(
            left + np.concatenate([along, along, near, far]) * (right - left),
            top + np.concatenate([near, far, along, along]) * (bottom - top),
        )

    @cached_property
    def pixel_size_m(self) -> tuple[float, float]:
        """The middle pixel's width and height on the ground, which a CRS's units do not give."""
        x_px, y_px = self._middle_px
        lat_deg, lon_deg = self.to_geodetic(
            x_px + np.array([-0.5, 0.5, 0, 0]), y_px + np.array([0, 0, -0.5, 0.5])
        )
        width_m, height_m = distance_m(lat_deg[::2], lon_deg[::2], lat_deg[1::2], lon_deg[1::2])
        return float(width_m), float(height_m)

    @property
    def gsd_m(self) -> float:
        return max(self.pixel_size_m)

    @property
    def rank(self) -> float:
        """Sorts the finest first, and files of about one resolution as equals."""
        return float(f"{self.gsd_m:.2g}")

    @property
    def _middle_px(self) -> tuple[float, float]:
        left, top, right, bottom = self.focus_px
        return (left + right) / 2, (top + bottom) / 2

    @property
    def _middle(self) -> Floats:
        return self.crs_from_pixel @ (*self._middle_px, 1)

    def _to_crs(self, lat_deg: Floats, lon_deg: Floats) -> tuple[Floats, Floats]:
        x, y = self._to_wgs84.transform(lon_deg, lat_deg, direction="INVERSE")
        return x, y

    def _pixel_from_crs(self, x: Floats, y: Floats) -> Floats:
        linear, (x0, y0) = self.crs_from_pixel[:, :2], self.crs_from_pixel[:, 2]
        return np.tensordot(np.linalg.inv(linear), [x - x0, y - y0], 1)

    @property
    def _to_wgs84(self) -> Transformer:
        try:
            return _transformer(self.crs_wkt)
        except ProjError as error:
            raise InputError(
                f"The coordinate system of {self.path} ({self.crs.name}) has no known tie to "
                "WGS 84, so positions could be far off. Assign its EPSG code with "
                "`gdal_edit -a_srs`, or export it again in UTM on WGS 84."
            ) from error


def _open_again(raster: Raster) -> DatasetReader:
    dataset = rasterio.open(raster.absolute_path)
    same_size = dataset.shape == (raster.height_px, raster.width_px)
    if not (same_size and np.allclose(dataset.transform[:6], raster.crs_from_pixel.flat, 1e-12, 0)):
        raise InputError(
            f"{raster.absolute_path} is not the file that the build began with. Leave it unchanged "
            "while the build runs, and at that same path on every worker."
        )
    return dataset


def _files_of(path: Path) -> set[Path]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        with rasterio.open(path) as dataset:
            files = {path, *map(Path, dataset.files)}
    nested = [file for file in files - {path} if file.suffix.lower() == ".vrt"]
    return files.union(*map(_files_of, nested))


@lru_cache(4)
def _lattice_deg(frame: MapFrame, bounds_m: Bounds) -> tuple[Floats, Floats]:
    east_m, north_m = np.linspace(bounds_m[:2], bounds_m[2:], _OUTLINE_STEPS).T
    return frame.to_geodetic(np.tile(east_m, _OUTLINE_STEPS), north_m.repeat(_OUTLINE_STEPS))


def _wrap(x: Floats, middle: float, period: float) -> Floats:
    return np.asarray(x - period * np.round((x - middle) / period))


@lru_cache(64)
def _period(crs_wkt: str) -> float | None:
    """How far x runs once around the Earth, if meridians are straight and evenly spaced."""
    crs = _crs(crs_wkt).to_2d()
    if crs.is_geographic:
        return math.tau / float(crs.axis_info[0].unit_conversion_factor)
    project = Transformer.from_crs(crs.geodetic_crs, crs, always_xy=True).transform
    x, _ = project(np.array([1.0, 2.0, 3.0] * 2), np.repeat([0.0, 50.0], 3))
    if not (np.isfinite(x).all() and np.allclose(x[:3], x[3:], 0, 1e-3)):
        return None
    return 360 * float(np.abs(np.diff(x[:3])).min())


_crs = lru_cache(64)(CRS.from_wkt)


@lru_cache(64)
def _transformer(crs_wkt: str) -> Transformer:
    crs = _crs(crs_wkt).to_2d()
    # An unnamed datum on the ellipsoid of WGS 84 is a modern one. An unnamed datum on another
    # ellipsoid can lie hundreds of metres away, and PROJ would silently take that as zero.
    modern = crs.ellipsoid is not None and abs(crs.ellipsoid.semi_major_metre - _WGS84_RADIUS_M) < 1
    return Transformer.from_crs(crs, "EPSG:4326", always_xy=True, allow_ballpark=modern)


def _read_crs(path: Path, dataset: DatasetReader) -> CRS:
    if dataset.count == 0 and dataset.subdatasets:
        raise InputError(
            f"{path} holds several rasters. Extract one: "
            f"`gdal_translate {dataset.subdatasets[0]} out.tif`."
        )
    if dataset.transform.is_identity:
        if dataset.gcps[0] or dataset.rpcs:
            raise InputError(f"{path} is not rectified yet. Run it through `gdalwarp` first.")
        raise WrongKind(
            f"{path} has no georeference. Export it as a GeoTIFF, or put its world file and "
            "its .prj file beside it."
        )
    if dataset.crs:
        return CRS.from_wkt(dataset.crs.to_wkt(version="WKT2_2019"))
    sidecar = path.with_suffix(".prj")  # GDAL reads the world file of a JPEG or PNG, but not this
    try:
        return CRS.from_user_input(sidecar.read_text("utf-8-sig", errors="replace").strip())
    except (FileNotFoundError, ProjError) as error:
        raise InputError(
            f"{path} names no coordinate system, so its georeference is incomplete. Put a valid "
            f"{sidecar.name} beside it, or assign one with `gdal_translate -a_srs`."
        ) from error


@contextmanager
def _plain_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except RasterioError as error:
        cause = str(error.__cause__ or error).rstrip(". \n")
        raise InputError(
            f"{path} cannot be read as a raster ({cause}). Give a whole, georeferenced image "
            "file, such as a GeoTIFF."
        ) from error
