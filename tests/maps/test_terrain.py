import numpy as np
import pytest
from pilotage.engines.errors import InputError
from pilotage.maps.elevation import read_terrain
from pilotage.maps.geodesy import MapFrame
from pilotage.maps.terrain import Terrain

FRAME = MapFrame(46.0, 8.0)
BOUNDS_M = (-200, -200, 200, 200)
FLAT = np.full((100, 100), 1000, np.float32)


@pytest.fixture
def read(tmp_path, write_raster):
    """Reads heights on a 10 m grid centred on the frame."""

    def read(heights, **options):
        options = {"crs": FRAME.crs.to_wkt(), "corner": (-500, 500), "size": 10, **options}
        return read_terrain(write_raster(tmp_path / "dem.tif", heights, **options), FRAME, BOUNDS_M)

    return read


def test_a_slope_in_degrees_comes_back_in_the_right_place(read):
    step_deg = 1 / 3600
    lon_deg, lat_deg = np.meshgrid(np.arange(72) + 0.5, np.arange(72) + 0.5)
    east_m, north_m = FRAME.to_grid(46.01 - lat_deg * step_deg, 7.99 + lon_deg * step_deg)
    heights_m = (900 + 0.5 * east_m - 0.3 * north_m).astype(np.float32)
    terrain = read(heights_m, crs="EPSG:4326", corner=(7.99, 46.01), size=step_deg)
    east_m, north_m = np.random.default_rng(0).uniform(-200, 200, (2, 5, 7))
    expected_m = 900 + 0.5 * east_m - 0.3 * north_m
    assert terrain.heights_m(east_m, north_m) == pytest.approx(expected_m, abs=0.3)
    assert terrain.median_m == pytest.approx(900, abs=5)


@pytest.mark.parametrize(("hole", "nodata"), [(np.nan, None), (0, 0), (-32768, None)])
def test_holes_take_the_nearest_height(read, hole, nodata):
    heights_m = FLAT.copy()
    heights_m[:, 50:] = 1010
    heights_m[45:55, 35:45] = heights_m[45:55, 55:65] = hole
    terrain = read(heights_m, nodata=nodata)
    assert terrain.heights_m([-100, 100], [0, 0]) == pytest.approx([1000, 1010], abs=0.01)
    assert terrain.samples_m.min() > 999.9


@pytest.mark.parametrize("dtype", ["float32", "int16", "uint16"])
def test_an_alpha_band_marks_holes(read, dtype):
    bands = np.dstack([FLAT, np.full_like(FLAT, 255)]).astype(dtype)
    bands[48:52, 48:52] = 0  # as `gdalwarp -dstalpha` leaves them
    assert read(bands, alpha="YES").range_m == pytest.approx((1000, 1000))


def test_edges_carry_on_and_nothing_is_nan():
    terrain = Terrain(np.float32([[1, 2], [3, 4]]), west_m=0, north_m=20, spacing_m=10)
    assert terrain.heights_m(10.0, 10.0) == 2.5
    assert terrain.heights_m([-1e9, np.inf], [1e9, -np.inf]).tolist() == [1, 4]
    assert np.isfinite(terrain.heights_m(np.nan, np.nan))


@pytest.mark.parametrize(
    ("options", "expected_m"), [({"units": ["ft"]}, 304.8), ({"scales": [0.1]}, 100)]
)
def test_units_and_scale_are_applied(read, options, expected_m):
    assert read(FLAT, **options).median_m == pytest.approx(expected_m, abs=0.01)


def test_a_grid_in_feet_must_state_its_height_unit(read):
    crs = "+proj=tmerc +lat_0=46 +lon_0=8 +datum=WGS84 +units=us-ft"
    with pytest.raises(InputError, match="metres or feet"):
        read(FLAT, crs=crs)


@pytest.mark.parametrize("west_m", [100, 50_000])
def test_a_model_that_misses_the_area_is_refused(read, west_m):
    with pytest.raises(InputError, match=r"covers \d+% of the imagery"):
        read(FLAT, corner=(west_m, 500))


def test_partial_cover_is_reported(read, caplog):
    read(FLAT, corner=(-100, 500))
    assert "covers 7" in caplog.text


def test_pictures_are_refused(read, texture):
    for picture in (texture(100, 100), texture(100, 100)[..., 0].astype(np.uint16) * 30):
        with pytest.raises(InputError, match="looks like a picture"):
            read(picture)


def test_a_folder_of_tiles_joins_and_the_finest_counts(tmp_path, write_raster, texture):
    options = {"crs": FRAME.crs.to_wkt(), "size": 10}
    write_raster(tmp_path / "east.tif", FLAT + 2, corner=(0, 500), **options)
    write_raster(tmp_path / "west.tif", FLAT, corner=(-1000, 500), **options)
    write_raster(tmp_path / "survey.tif", FLAT + 9, corner=(100, 200), **options | {"size": 1})
    write_raster(tmp_path / "photo.tif", texture(100, 100), corner=(-500, 500), **options)
    terrain = read_terrain(tmp_path, FRAME, BOUNDS_M)
    heights_m = terrain.heights_m([-100, 0, 100, 150], [0, 0, 0, 150])
    assert heights_m == pytest.approx([1000, 1001, 1002, 1009], abs=0.3)


def test_a_corridor_keeps_fine_terrain_at_the_cost_of_its_own_area(tmp_path, write_raster):
    along_m = np.arange(-30_000, 30_000, 30.0) + 15
    heights_m = (500 + 20 * np.sin(along_m / 100) - along_m[:, None] / 100).astype(np.float32)
    heights_m[np.abs(along_m + along_m[:, None]) > 1500] = np.nan  # all but the diagonal
    options = {"crs": FRAME.crs.to_wkt(), "corner": (-30_000, 30_000), "size": 30}
    dem = write_raster(tmp_path / "dem.tif", heights_m, **options)
    route_m = np.arange(-29_000, 29_000, 300.0)
    terrain = read_terrain(dem, FRAME, route_m[:, None] + (-200, -200, 200, 200))
    expected_m = 500 + 20 * np.sin(route_m / 100) + route_m / 100
    assert terrain.heights_m(route_m, route_m) == pytest.approx(expected_m, abs=0.5)
    assert terrain.samples_m.size < 0.05 * (60_000 / terrain.spacing_m) ** 2
    assert terrain.heights_m(-20e3, 20e3) == pytest.approx(500, abs=50)  # the nearest edge


def test_holes_count_only_where_there_is_imagery(tmp_path, write_raster, caplog):
    dem = write_raster(tmp_path / "a.tif", FLAT, crs=FRAME.crs.to_wkt(), corner=(90, 500), size=10)
    terrain = read_terrain(dem, FRAME, BOUNDS_M, lambda east_m, north_m: east_m > 100)
    assert terrain.range_m == pytest.approx((1000, 1000))
    assert not caplog.text
