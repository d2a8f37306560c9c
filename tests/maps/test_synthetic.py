import cv2
import numpy as np
import pyproj
import pytest
import rasterio
from pilotage.engines.detector import CLASS_NAMES
from pilotage.maps.synthetic import (
    PERIODS_M,
    Landscape,
    Season,
    World,
    write_elevation,
    write_geotiff,
)
from pilotage.maps.synthetic.landscape import Lattice


@pytest.fixture(scope="module")
def world():
    return World(3, relief_m=100)


def grey(scene):
    return cv2.cvtColor(scene.bgr, cv2.COLOR_BGR2GRAY).astype(np.float32)


def correlation(a, b):
    return np.corrcoef(a.ravel(), b.ravel())[0, 1]


def test_adjoining_windows_agree_and_share_out_the_landmarks(world):
    whole = world.render(-120, 120, 400, 400)
    left, right = (World(3).render(west_m, 120, 200, 400) for west_m in (-120, 0))
    assert np.array_equal(np.hstack([left.bgr, right.bgr]), whole.bgr)
    assert np.array_equal(np.hstack([left.heights_m, right.heights_m]), whole.heights_m)
    assert len(left.classes) + len(right.classes) == len(whole.classes) > 10


def test_no_seam_shows_between_blocks(world):
    steps = np.abs(np.diff(grey(world.render(-6, 300, 20, 1000)), axis=1)).mean(axis=0)
    assert steps[9] < 1.15 * np.delete(steps, 9).max()


def test_another_seed_is_another_place(world):
    scenes = (each.render(0, 0, 400, 400) for each in (world, World(4)))
    assert abs(correlation(*map(grey, scenes))) < 0.3


@pytest.mark.parametrize("gsd_m", [0.3, 1.2])
def test_every_resolution_shows_the_ground_in_the_same_place(world, gsd_m):
    size_px = round(240 / gsd_m)
    other = grey(world.render(-120, 120, size_px, size_px, gsd_m))
    other = cv2.resize(other, (400, 400), interpolation=cv2.INTER_AREA)
    shift_px, _ = cv2.phaseCorrelate(grey(world.render(-120, 120, 400, 400)), other)
    assert np.hypot(*shift_px) < 0.25


def test_a_window_may_start_between_pixels(world):
    wide = grey(world.render(0, 0, 101, 101))
    expected = 0.75 * wide[:-1] + 0.25 * wide[1:]
    expected = (expected[:, :-1] + expected[:, 1:]) / 2
    assert np.abs(grey(world.render(0.3, -0.15, 100, 100)) - expected).max() < 2


def test_seasons_change_the_look_and_keep_the_layout(world):
    summer, winter = (
        world.render(-300, 300, 1000, 1000, season=season)
        for season in (Season.SUMMER, Season.WINTER)
    )
    assert 0.1 < correlation(grey(summer), grey(winter)) < 0.8
    before, after = ({tuple(box) for box in s.boxes_px.tolist()} for s in (summer, winter))
    assert 0.85 < len(before & after) / len(before | after) < 1


def test_houses_stand_where_their_boxes_say(world):
    scene = world.render(-300, 300, 1000, 1000)
    houses = scene.boxes_px[scene.classes == CLASS_NAMES.index("low-rise residential")]
    x, y = houses[:, :2].astype(int).T
    assert len(houses) > 50
    assert (scene.heights_m[y, x] >= 3.5).mean() > 0.95
    assert (scene.heights_m >= 3.5).mean() < 0.6


def test_mixed_land_holds_every_class():
    lattice = Lattice(0, Landscape.MIXED)
    districts = (lattice.plan(c, r, Season.SUMMER) for c in range(16) for r in range(16))
    seen = {int(index) for district in districts for index in district.classes}
    assert seen == set(range(len(CLASS_NAMES)))


@pytest.mark.parametrize("landscape", [Landscape.FARMLAND, Landscape.FOREST, Landscape.WATER])
def test_open_country_has_no_landmarks(landscape):
    scene = World(1, landscape).render(0, 0, 1024, 512)
    assert scene.boxes_px.shape == (0, 4)
    assert (grey(scene).std() < 1) == (landscape is Landscape.WATER)


@pytest.mark.parametrize("landscape", PERIODS_M)
def test_repeating_ground_truly_repeats(landscape):
    repeating, period_m = World(1, landscape), PERIODS_M[landscape]
    here = grey(repeating.render(0, 0, 300, 300))
    assert here.std() > 8
    for east, north in ((1, 0), (0, -1), (-40, 31)):
        there = grey(repeating.render(east * period_m, north * period_m, 300, 300))
        assert np.abs(here - there).mean() < 0.3


def test_the_geotiff_is_the_world_about_its_origin(world, tmp_path):
    path = write_geotiff(world, tmp_path / "map.tif", 360, Season.SUMMER, -33.5, 151.2)
    with rasterio.open(path) as raster:
        to_grid = pyproj.Transformer.from_crs(4326, raster.crs.to_wkt(), always_xy=True)
        assert to_grid.transform(151.2, -33.5) == pytest.approx((0, 0), abs=1e-3)
        assert tuple(raster.bounds) == pytest.approx((-180, -180, 180, 180))
        bgr = raster.read()[::-1].transpose(1, 2, 0)
    assert np.abs(bgr.astype(int) - world.render(-180, 180, 600, 600).bgr).mean() < 3


def test_the_elevation_file_samples_the_hills(world, tmp_path):
    with rasterio.open(write_elevation(world, tmp_path / "dem.tif", 4000)) as raster:
        heights_m = raster.read(1)
        assert heights_m[30, 250] == pytest.approx(world.elevation_m(*raster.xy(30, 250)), abs=1e-3)
    assert 0 <= heights_m.min() < 20 < 80 < heights_m.max() <= 100
    assert World(3).elevation_m(120.0, 45.0) == 0
