"""Real files, in the forms that users bring."""

import cv2
import numpy as np
import pytest
import rasterio
from pilotage.engines.errors import InputError
from pilotage.maps.build import build_pack
from pilotage.maps.elevation import read_terrain
from pilotage.maps.geodesy import MapFrame, distance_m
from pilotage.maps.imagery import open_imagery
from pilotage.maps.pack import MapPack
from pilotage.maps.raster import Raster
from pilotage.service.localization.camera import Camera
from pilotage.service.localization.localizer import Localizer
from pilotage.service.localization.records import Attitude, Datum, Height, Observation, Status
from rasterio.transform import Affine
from rasterio.warp import Resampling, reproject

JOPLIN = ["utm.tif", "3857.mbtiles", "stateplane_usft.tif", "utm.gpkg", "utm.jp2", "worldfile.jpg"]
PICTURES = [
    "cog_3857_jpeg.tif",
    "joplin_post_4326.tif",
    "naip_utm_rgb_nir.tif",
    "odm_orthophoto_rgba.tif",
    "pix4d_utm_south_rgba.tif",
    "spacenet_pan_uint16.tif",
    "spot_stateplane_usft_nad27.tif",
]
MODELS = ["N10W110.hgt.zip", "dem_4326_lisbon.tif", "dem_compound_crs.tif", "odm_dsm_nan.tif"]
REFUSED = {
    "denver_tiles.gpkg": "opens as 1 x 1 pixels. Export",
    "hro_utm_internal_mask.tif": "too small to navigate by.*Give imagery",
    "hro_utm_nodata.tif": "too small to navigate by.*Give imagery",
    "palette_utm.tif": "too coarse.*Use finer",
    **dict.fromkeys(MODELS, "elevation model.*--dem"),
}


def warped_by_gdal(path, frame, side_px, gsd_m):
    """The first band around the frame's origin, and NaN where it has no data."""
    half_m = side_px * gsd_m / 2
    with rasterio.open(path) as dataset:
        return reproject(
            rasterio.band(dataset, 1),
            np.zeros((side_px, side_px), np.float32),
            dst_crs=frame.crs.to_wkt(),
            dst_transform=Affine(gsd_m, 0, -half_m, 0, -gsd_m, half_m),
            dst_nodata=np.nan,
            resampling=Resampling.bilinear,
        )[0]


def test_one_date_gives_one_fix_in_every_format(data_dir, shipped_models, tmp_path):
    with rasterio.open(data_dir / "rasters" / "joplin_utm.tif") as dataset:
        image = dataset.read(2)[120:360, 150:390]
    (lat_deg,), (lon_deg,) = Raster.open(data_dir / "rasters" / "joplin_utm.tif").to_geodetic(
        np.array([270.0]), np.array([240.0])
    )
    for name in JOPLIN:
        build_pack([data_dir / "rasters" / f"joplin_{name}"], tmp_path / "a.pack", shipped_models)
        with MapPack.open(tmp_path / "a.pack") as pack:
            localizer = Localizer(pack, Camera.from_hfov(240, 240, 90.0), shipped_models)
            seen = Observation(0.0, image, Attitude(0, 0, -0.9), Height(72, Datum.GROUND))
            fix = localizer.process(seen)
        assert fix.status is Status.FIX, name
        # Within half a metre of the truth, so any two are within one.
        assert distance_m(fix.place.lat_deg, fix.place.lon_deg, lat_deg, lon_deg) < 0.5, name


@pytest.mark.parametrize("name", PICTURES)
def test_a_picture_lies_where_gdal_puts_it(data_dir, name):
    imagery = open_imagery([data_dir / "rasters" / name])
    gsd_m = max(imagery.gsd_m, 0.6)
    bgr, valid = imagery.read(-48 * gsd_m, 48 * gsd_m, 96, 96, gsd_m)
    expected = np.nan_to_num(warped_by_gdal(data_dir / "rasters" / name, imagery.frame, 96, gsd_m))
    assert valid.mean() > 0.9
    assert np.corrcoef(bgr[valid, 2], expected[valid])[0, 1] > 0.9
    assert np.hypot(*cv2.phaseCorrelate(expected, bgr[..., 2].astype(np.float32))[0]) < 0.25


@pytest.mark.parametrize("name", MODELS)
def test_an_elevation_model_gives_the_heights_that_gdal_does(data_dir, name):
    raster = Raster.open(data_dir / "rasters" / name)
    frame, half_m = MapFrame.centred_on(*raster.outline_deg), 20 * raster.gsd_m
    terrain = read_terrain(raster.path, frame, (-half_m, -half_m, half_m, half_m))
    along_m = (np.arange(80) - 39.5) * half_m / 40
    errors_m = terrain.heights_m(along_m, -along_m[:, None])
    errors_m -= warped_by_gdal(raster.path, frame, 80, half_m / 40)
    assert np.nanmedian(np.abs(errors_m)) < 0.7


@pytest.mark.parametrize("name", REFUSED)
def test_the_rest_are_refused_with_a_cure(data_dir, shipped_models, tmp_path, name):
    with pytest.raises(InputError, match=REFUSED[name]):
        build_pack([data_dir / "rasters" / name], tmp_path / "a.pack", shipped_models)
    assert not list(tmp_path.iterdir())
