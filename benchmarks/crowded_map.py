"""A flight's map among all other real imagery of the data, and generated ground.

Generated ground pads the map to 100 km2. Some is added even where real imagery alone is more.
"""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import cast

import cv2
import numpy as np
import rasterio
from pilotage.engines.arrays import Image, Mask
from pilotage.engines.detector import Detector, Landmarks
from pilotage.engines.errors import InputError
from pilotage.engines.model_folder import ModelFolder
from pilotage.maps.imagery import open_imagery
from pilotage.maps.pack import MapPack
from pilotage.maps.synthetic import World, write_geotiff
from pilotage.service.flightlog.folder import read_flight

from .sites import Workshop

AREA_KM2 = 100.0
_LEAST_GENERATED_KM2 = 10.0
_GSD_M = 0.6
_SHELF_PX = 12_288
_GAP_M = 500.0
_WORLD_SEED = 30_000  # it only pads, so it may be one that a network has seen


def crowded_pack(shop: Workshop, name: str) -> MapPack:
    """The imagery is made once, and the pack is recomputed when the models change."""
    own = shop.data_dir / "flights" / name / "map.tif"
    real, generated = (shop.work_dir / f"{name}-{part}.tif" for part in ("real", "generated"))
    if not generated.exists():
        shop.work_dir.mkdir(parents=True, exist_ok=True)
        imagery = open_imagery([own])
        bounds_m, frame = imagery.bounds_m, imagery.frame
        shelves = _shelve(list(_other_pictures(shop.data_dir, name)))
        _write_raster(real, shelves, *frame.to_geodetic(bounds_m.east_m + _GAP_M, 0.0))
        real_km2 = np.count_nonzero(shelves[..., 0]) * _GSD_M**2 / 1e6
        side_m = 1e3 * math.sqrt(max(AREA_KM2 - real_km2, _LEAST_GENERATED_KM2))
        lat_deg, lon_deg = frame.to_geodetic(bounds_m.west_m - _GAP_M - side_m / 2, 0.0)
        partial = generated.with_suffix(".partial")
        write_geotiff(World(_WORLD_SEED), partial, side_m, lat_deg=lat_deg, lon_deg=lon_deg)
        partial.replace(generated)
    models = _RememberingModels(**vars(shop.models), kept_in=shop.work_dir)
    return replace(shop, models=models).pack(f"{name}-crowded", [own, real, generated])


@dataclass(frozen=True)
class _RememberingModels(ModelFolder):
    """Detecting is most of a build, and need not be repeated for a new graph network."""

    kept_in: Path

    def detector(self, threads: int = 1) -> Detector:
        digests = (self.digests.get(role, "")[:12] for role in ("detector", "box-head"))
        folder = self.kept_in / f"landmarks-{''.join(digests)}"
        folder.mkdir(exist_ok=True)
        detect = super().detector(threads).detect

        def remembered(grey: Image, valid: Mask) -> Landmarks:
            path = folder / f"{hashlib.sha256(grey.tobytes() + valid.tobytes()).hexdigest()}.npz"
            if not path.exists():
                np.savez(folder / "partial.npz", **vars(detect(grey, valid)))
                (folder / "partial.npz").replace(path)
            with np.load(path) as stored:
                return Landmarks(**stored)

        return cast(Detector, SimpleNamespace(detect=remembered))


def _other_pictures(data_dir: Path, name: str) -> Iterator[Image]:
    """Frames and fine rasters are shrunk to the map's scale; the rest go in pixel for pixel."""
    for folder in ("train", "pairs", "landmarks"):
        for path in sorted((data_dir / folder).rglob("*")):
            if path.suffix in (".jpg", ".png") and (bgr := cv2.imread(str(path))) is not None:
                yield np.maximum(bgr, 1)
    others = [path for path in sorted((data_dir / "flights").glob("*/")) if path.name != name]
    for flight in map(read_flight, filter(Path.is_dir, others)):
        for row in flight.rows:
            if row.height and (bgr := cv2.imread(str(row.path))) is not None:
                zoom = np.clip(row.height.metres / flight.camera.fx_px / _GSD_M, 0.1, 1.0)
                small = cv2.resize(bgr, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
                yield np.maximum(small, 1)
    maps = [folder / "map.tif" for folder in others]
    for path in filter(Path.exists, [*maps, *sorted((data_dir / "rasters").iterdir())]):
        try:
            imagery = open_imagery([path])
        except InputError:  # elevation models, and the files that go with a raster
            continue
        box_m, gsd_m = imagery.bounds_m, max(imagery.gsd_m, _GSD_M)
        size_px = round(box_m.width_m / gsd_m), round(box_m.height_m / gsd_m)
        bgr, valid = imagery.read(box_m.west_m, box_m.north_m, *size_px, gsd_m)
        yield np.maximum(bgr, valid[..., None])


def _shelve(pictures: list[Image]) -> Image:
    """Side by side in rows, tallest first. Black is no data."""
    rows: list[Image] = []
    left_px = _SHELF_PX
    for picture in sorted(pictures, key=len, reverse=True):
        height_px, width_px = picture.shape[:2]
        if left_px + width_px > _SHELF_PX:
            rows.append(np.zeros((height_px, _SHELF_PX, 3), np.uint8))
            left_px = 0
        rows[-1][:height_px, left_px : left_px + width_px] = picture
        left_px += width_px
    return np.vstack(rows)


def _write_raster(path: Path, bgr: Image, west_lat_deg: float, west_lon_deg: float) -> None:
    rows, columns = bgr.shape[:2]
    crs = f"+proj=tmerc +lat_0={west_lat_deg} +lon_0={west_lon_deg} +datum=WGS84 +units=m"
    transform = rasterio.Affine(_GSD_M, 0, 0, 0, -_GSD_M, rows * _GSD_M / 2)
    with rasterio.open(
        path, "w", "GTiff", columns, rows, 3, crs, transform, "uint8", nodata=0, tiled=True
    ) as file:
        file.write(bgr.transpose(2, 0, 1)[::-1])
