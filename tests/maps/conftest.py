import shutil

import cv2
import numpy as np
import pytest
import rasterio
from pilotage.maps.build import build_pack
from pilotage.service.weights import open_models
from rasterio.transform import Affine


def _texture(rows, cols, seed=0):
    rng = np.random.default_rng(seed)
    coarse = rng.uniform(40, 215, (rows // 8 + 2, cols // 8 + 2, 3)).astype(np.uint8)
    return cv2.resize(coarse, (cols, rows), interpolation=cv2.INTER_LINEAR)


def _write_raster(
    path, pixels, *, crs="EPSG:32633", corner=(500_000, 5_000_000), size=0.6, **options
):
    bands = np.moveaxis(np.atleast_3d(pixels), 2, 0)
    attributes = {name: options.pop(name) for name in ("units", "scales") if name in options}
    transform = Affine(size, 0, corner[0], 0, -size, corner[1])
    options = {"driver": "GTiff", "transform": transform, **options}
    count, height, width = bands.shape
    with rasterio.open(
        path, "w", count=count, height=height, width=width, dtype=bands.dtype, crs=crs, **options
    ) as dataset:
        dataset.write(bands)
        for name, value in attributes.items():
            setattr(dataset, name, value)
    return path


@pytest.fixture(scope="session")
def texture():
    """texture(rows, cols, seed) gives smooth random colours."""
    return _texture


@pytest.fixture(scope="session")
def write_raster():
    """write_raster(path, pixels) writes a GeoTIFF, by default at 0.6 m on UTM's meridian."""
    return _write_raster


@pytest.fixture(scope="session")
def shipped_models():
    return open_models(None)


@pytest.fixture(scope="session")
def other_models(shipped_models, tmp_path_factory):
    """The same networks under another digest."""
    folder = shutil.copytree(shipped_models.path, tmp_path_factory.mktemp("models") / "other")
    with (folder / "matcher.onnx").open("ab") as file:
        file.write(b"\x32\x05other")  # the protobuf field of the model's description
    return open_models(folder)


@pytest.fixture(scope="session")
def small_pack(shipped_models, tmp_path_factory):
    """192 m square with a 36 m hole, beside the map.tif and dem.tif that it came from."""
    folder = tmp_path_factory.mktemp("pack")
    pixels = _texture(320, 320)
    pixels[20:80, 20:80] = 0
    imagery = _write_raster(folder / "map.tif", pixels, nodata=0)
    heights_m = np.full((40, 40), 321, np.float32)
    dem = _write_raster(folder / "dem.tif", heights_m, corner=(499_900, 5_000_100), size=10)
    build_pack([imagery], folder / "small.pack", shipped_models, dem=dem, threads=1)
    return folder / "small.pack"
