import numpy as np
import pytest
from pilotage.maps.blocks import BlockReader
from pilotage.maps.draft import drafting
from pilotage.maps.imagery import open_imagery
from pilotage.maps.levels import level_gsds_m
from pilotage.maps.pyramid import plan_cover, store_pyramid
from pilotage.maps.workers import open_workers
from pyproj import Geod, Transformer
from rasterio.transform import Affine


@pytest.mark.parametrize(
    ("source_m", "finest_m"),
    [(0.02, 0.6), (0.25, 0.6), (1, 0.6), (1.5, 1.2), (10, 4.8), (40, 19.2)],
)
def test_the_finest_level_suits_the_source(source_m, finest_m):
    levels_m = level_gsds_m(source_m)
    assert (levels_m[0], levels_m[-1]) == (finest_m, 19.2)


@pytest.mark.parametrize(
    ("crs", "lat_deg", "lon_deg", "pixel", "side_px", "turn_deg"),
    [
        ("EPSG:32633", 69.0, 17.9, (0.6, 0.6), 400, 0),  # far from its meridian
        ("EPSG:32722", -29.4, -51.9, (0.25, 0.25), 900, 0),
        ("EPSG:32722", -29.4, -51.9, (0.13, 0.13), 1600, 0),  # shrunk by GDAL first
        ("EPSG:32633", 45.0, 15.0, (1.2, 1.2), 200, 25),  # enlarged, and turned
        ("EPSG:3857", 52.0, 5.0, (1.19, 1.19), 300, 0),
        ("EPSG:3420", 37.1, -94.5, (3.0, 3.0), 250, 0),  # feet
        ("EPSG:4326", -16.8, 180.0, (5e-6, 3e-6), 700, 0),  # across the antimeridian
        ("EPSG:27700", 51.5, -0.1, (10, 10), 200, 0),  # another datum
    ],
)
def test_a_mark_lands_within_a_tenth_of_a_pixel_at_every_level(
    tmp_path, write_raster, crs, lat_deg, lon_deg, pixel, side_px, turn_deg
):
    mark = Transformer.from_crs("EPSG:4326", crs, always_xy=True).transform(lon_deg, lat_deg)
    mark_px = side_px * np.array([0.5123, 0.4771])
    linear = np.reshape(Affine.rotation(turn_deg), (3, 3))[:2, :2] * (pixel[0], -pixel[1])
    transform = Affine(*np.column_stack([linear, mark - linear @ mark_px]).ravel())
    distance_px = np.hypot(*(np.indices((side_px, side_px))[::-1].T + 0.5 - mark_px).T)
    blob = np.rint(30 + 200 * np.exp(-0.5 * (distance_px / (side_px / 40)) ** 2)).astype(np.uint8)
    imagery = open_imagery([write_raster(tmp_path / "a.tif", blob, crs=crs, transform=transform)])

    # From the geodesic, so that the frame's own projection is under test too.
    origin = imagery.frame.origin_lon_deg, imagery.frame.origin_lat_deg
    bearing_deg, _, range_m = Geod(ellps="WGS84").inv(*origin, lon_deg, lat_deg)
    mark_m = range_m * np.array([np.sin(np.radians(bearing_deg)), np.cos(np.radians(bearing_deg))])

    with drafting(tmp_path / "pack", "recipe") as draft, open_workers(None, 1) as workers:
        records = store_pyramid(imagery, plan_cover(imagery), draft, workers)
        assert len(records) >= 2
        for number, record in enumerate(records):
            bgr, _ = BlockReader(draft.archive.read, number, record.blocks).imagery(
                -100, -100, 200, 200
            )
            weights = np.maximum(bgr[..., 1] - 40.0, 0)
            row, col = (np.indices(weights.shape) * weights).sum((1, 2)) / weights.sum() - 99.5
            assert np.hypot(*(np.array([col, -row]) - mark_m / record.gsd_m)) < 0.1
