"""Where a raster file lies on the Earth, whatever its coordinate system."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import rasterio
from pyproj import CRS, Transformer
from pyproj.exceptions import ProjError
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader

from ..engines.arrays import Floats
from ..engines.errors import InputError
from .geodesy import distance_m

_OPEN_FILES_PER_THREAD = 8
_OUTLINE_STEPS = 17  # an edge that is straight in one projection bows in another
_WGS84_RADIUS_M = 6378137.0

_this_thread = threading.local()


@dataclass(frozen=True, eq=False)
class Raster:
    """A georeferenced file. Pixel coordinates are (x, y) from the top-left pixel's outer corner."""

    path: Path
    crs: CRS
    crs_from_pixel: Floats  # (2, 3)
    width_px: int
    height_px: int

    @classmethod
    def open(cls, path: Path) -> "Raster":
        path.stat()  # a missing file gets the system's own message
        with _plain_errors(path), warnings.catch_warnings():
            warnings.simplefilter("ignore", NotGeoreferencedWarning)
            with rasterio.open(path) as dataset:
                crs = _read_crs(path, dataset)
                matrix = np.reshape(dataset.transform[:6], (2, 3))
                raster = cls(path, crs, matrix, dataset.width, dataset.height)
        lat_deg, lon_deg = raster.outline_deg
        on_earth = (np.abs(lat_deg) <= 90.001).all() and (np.abs(lon_deg) <= 360.001).all()
        if not (on_earth and min(raster.pixel_size_m) > 0):
            raise InputError(
                f"The coordinates of {path} are not on the Earth in its coordinate system "
                f"({crs.name}). Assign the right one with `gdal_edit -a_srs`."
            )
        return raster

    @contextmanager
    def reading(self) -> Iterator[DatasetReader]:
        """This thread's handle on the file. It stays open, so that GDAL's cache stays warm."""
        if not hasattr(_this_thread, "open"):
            _this_thread.open = lru_cache(_OPEN_FILES_PER_THREAD)(
                lambda raster: rasterio.open(raster.path)
            )
        # Outside an Env, GDAL prints its errors straight to stderr.
        with _plain_errors(self.path), rasterio.Env():
            yield _this_thread.open(self)

    def to_geodetic(self, x_px: Floats, y_px: Floats) -> tuple[Floats, Floats]:
        """(lat_deg, lon_deg)"""
        x, y = np.tensordot(self.crs_from_pixel, [x_px, y_px, np.ones_like(x_px)], 1)
        lon_deg, lat_deg = self._to_wgs84.transform(x, y)
        return lat_deg, lon_deg

    def to_pixel(self, lat_deg: Floats, lon_deg: Floats) -> tuple[Floats, Floats]:
        """(x_px, y_px)"""
        x, y = self._to_wgs84.transform(lon_deg, lat_deg, direction="INVERSE")
        if self.crs.is_geographic:  # a file that crosses the antimeridian counts on past 180
            middle = self.crs_from_pixel[0] @ (self.width_px / 2, self.height_px / 2, 1)
            x = x - 360 * np.round((x - middle) / 360)
        linear, (x0, y0) = self.crs_from_pixel[:, :2], self.crs_from_pixel[:, 2]
        x_px, y_px = np.tensordot(np.linalg.inv(linear), [x - x0, y - y0], 1)
        return x_px, y_px

    @cached_property
    def outline_deg(self) -> tuple[Floats, Floats]:
        """(lat_deg, lon_deg) of points along the four edges."""
        along = np.linspace(0, 1, _OUTLINE_STEPS)
        near, far = np.zeros_like(along), np.ones_like(along)
        return self.to_geodetic(
            np.concatenate([along, along, near, far]) * self.width_px,
            np.concatenate([near, far, along, along]) * self.height_px,
        )

    @cached_property
    def pixel_size_m(self) -> tuple[float, float]:
        """The middle pixel's width and height on the ground, which a CRS's units do not give."""
        lat_deg, lon_deg = self.to_geodetic(
            self.width_px / 2 + np.array([-0.5, 0.5, 0, 0]),
            self.height_px / 2 + np.array([0, 0, -0.5, 0.5]),
        )
        width_m, height_m = distance_m(lat_deg[::2], lon_deg[::2], lat_deg[1::2], lon_deg[1::2])
        return float(width_m), float(height_m)

    @property
    def gsd_m(self) -> float:
        return max(self.pixel_size_m)

    @cached_property
    def _to_wgs84(self) -> Transformer:
        try:
            return _transformer(self.crs.to_2d().to_wkt())
        except ProjError as error:
            raise InputError(
                f"The coordinate system of {self.path} ({self.crs.name}) has no known tie to "
                "WGS 84, so positions could be far off. Assign its EPSG code with "
                "`gdal_edit -a_srs`, or export it again in UTM on WGS 84."
            ) from error


@lru_cache(64)
def _transformer(crs_wkt: str) -> Transformer:
    crs = CRS.from_wkt(crs_wkt)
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
        raise InputError(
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
