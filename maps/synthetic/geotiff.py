"""The generated world as the georeferenced files that a user would bring.

Each is a square centred on the world's origin, in a transverse Mercator projection about that
origin, so its projected coordinates are the world's own east and north.
"""

import math
from itertools import pairwise, product
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.transform import Affine
from rasterio.windows import Window

from .painter import BLOCK_PX
from .seasons import Season
from .world import World

ORIGIN_LAT_DEG = 47.0
ORIGIN_LON_DEG = 8.0


def write_geotiff(
    world: World,
    path: Path,
    size_m: float,
    season: Season = Season.SUMMER,
    lat_deg: float = ORIGIN_LAT_DEG,
    lon_deg: float = ORIGIN_LON_DEG,
    gsd_m: float = 0.6,
    strip: tuple[int, int] = (0, 1),
) -> Path:
    """Write RGB imagery a tile at a time, so that its size is not limited by memory.

    `strip` is (i, n): only the i-th from the west of n strips that make up the square.
    """
    profile = _profile(size_m, gsd_m, lat_deg, lon_deg)
    half_px = profile["width"] // 2
    left_px, right_px = (2 * half_px * (strip[0] + end) // strip[1] for end in (0, 1))
    profile["width"] = right_px - left_px
    profile["transform"] = Affine(gsd_m, 0, (left_px - half_px) * gsd_m, 0, -gsd_m, half_px * gsd_m)
    encoding = {"compress": "jpeg", "photometric": "ycbcr", "jpeg_quality": 92}
    with rasterio.open(path, "w", count=3, dtype="uint8", **profile, **encoding) as raster:
        for rows, columns in product(
            _spans(-half_px, raster.height), _spans(left_px - half_px, raster.width)
        ):
            window = Window.from_slices(rows, columns)
            west_m, north_m = raster.xy(window.row_off, window.col_off, offset="ul")
            scene = world.render(west_m, north_m, window.width, window.height, gsd_m, season)
            raster.write(scene.bgr.transpose(2, 0, 1)[::-1], window=window)
    return path


def write_elevation(
    world: World,
    path: Path,
    size_m: float,
    lat_deg: float = ORIGIN_LAT_DEG,
    lon_deg: float = ORIGIN_LON_DEG,
    gsd_m: float = 10.0,
) -> Path:
    """Write the height of the bare ground, in metres."""
    profile = _profile(size_m, gsd_m, lat_deg, lon_deg)
    east_m = (np.arange(profile["width"]) + 0.5 - profile["width"] / 2) * gsd_m
    with rasterio.open(
        path, "w", count=1, dtype="float32", compress="deflate", **profile
    ) as raster:
        raster.write(world.elevation_m(east_m, -east_m[:, None]).astype(np.float32), 1)
    return path


def _spans(first_px: int, length_px: int) -> list[tuple[int, int]]:
    """Cut where the world's own blocks meet, so that each is painted once."""
    cuts_px = range(-first_px % BLOCK_PX or BLOCK_PX, length_px, BLOCK_PX)
    return list(pairwise([0, *cuts_px, length_px]))


def _profile(size_m: float, gsd_m: float, lat_deg: float, lon_deg: float) -> dict[str, Any]:
    half_px = math.ceil(round(size_m / gsd_m / 2, 6))
    return {
        "driver": "GTiff",
        "width": 2 * half_px,
        "height": 2 * half_px,
        "crs": f"+proj=tmerc +lat_0={lat_deg} +lon_0={lon_deg} +datum=WGS84 +units=m",
        "transform": Affine(gsd_m, 0, -half_px * gsd_m, 0, -gsd_m, half_px * gsd_m),
        "tiled": True,
        "blockxsize": BLOCK_PX,
        "blockysize": BLOCK_PX,
        "bigtiff": "if_safer",
    }
