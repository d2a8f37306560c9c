from pathlib import Path

import cv2
import numpy as np
import pytest
import rasterio
from pilotage.engines.errors import InputError
from pilotage.maps.imagery import open_imagery
from pyproj import CRS
from rasterio.transform import Affine


def read_all(*paths):
    imagery = open_imagery(paths)
    box = imagery.bounds_m
    size_px = round(box.width_m / 0.6), round(box.height_m / 0.6)
    return imagery.read(box.west_m, box.north_m, *size_px, 0.6)


def difference(first, second):
    return np.abs(first.astype(float) - second).mean()


@pytest.fixture
def rgb(texture):
    return texture(120, 160)


def test_colour_comes_back_as_bgr(tmp_path, write_raster, rgb):
    bgr, valid = read_all(write_raster(tmp_path / "a.tif", rgb))
    assert valid.all()
    assert difference(bgr, rgb[..., ::-1]) < 0.5


def test_grey_fills_all_channels(tmp_path, write_raster, rgb):
    bgr, _ = read_all(write_raster(tmp_path / "a.tif", rgb[..., 0]))
    assert difference(bgr, rgb[..., :1]) < 0.5


def test_a_palette_is_looked_up_before_resampling(tmp_path, write_raster):
    path = write_raster(tmp_path / "a.tif", np.tile(np.uint8([0, 2]), (240, 160)), size=0.3)
    with rasterio.open(path, "r+") as dataset:
        dataset.write_colormap(1, {0: (200, 0, 0), 1: (0, 255, 0), 2: (0, 0, 100)})
    assert difference(read_all(path)[0], (50, 0, 100)) < 1


@pytest.mark.parametrize(("dtype", "gain"), [("uint16", 8), ("int16", 8), ("float32", 1e-3)])
def test_deep_pixels_are_stretched(tmp_path, write_raster, rgb, dtype, gain):
    pixels = (rgb * float(gain)).astype(dtype)
    pixels[5, 5] = 30_000  # a glint must not set the scale
    bgr, _ = read_all(write_raster(tmp_path / "a.tif", pixels))
    assert np.corrcoef(bgr.ravel(), rgb[..., ::-1].ravel())[0, 1] > 0.99
    assert bgr.std() > 40


@pytest.mark.filterwarnings("ignore::rasterio.errors.NodataShadowWarning")
@pytest.mark.parametrize("kind", ["nodata", "alpha", "mask", "nan", "alpha and nodata"])
def test_gaps_are_invalid_and_do_not_bleed(tmp_path, write_raster, kind):
    shown = np.ones((240, 320), bool)
    shown[80:160, 80:160] = False
    pixels = np.where(shown[..., None], np.uint8([200, 0, 100]), np.uint8(0))
    options = {"nodata": {"nodata": 0}, "alpha and nodata": {"nodata": 7}}.get(kind, {})
    if "alpha" in kind:
        pixels = np.dstack([pixels, shown * np.uint8(255)])
    if kind == "nan":
        pixels = np.where(shown[..., None], pixels, np.nan).astype(np.float32)
    path = write_raster(tmp_path / "a.tif", pixels, size=0.3, **options)
    if kind == "mask":
        with rasterio.open(path, "r+") as dataset:
            dataset.write_mask(shown)
    bgr, valid = read_all(path)
    assert (valid == shown[::2, ::2]).all()
    assert np.ptp(bgr[valid], axis=0).max() <= 1
    assert not bgr[~valid].any()


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_alpha_may_run_from_zero_to_one(tmp_path, write_raster, rgb, dtype):
    shown = np.ones(rgb.shape[:2], bool)
    shown[40:80, 40:80] = False
    pixels = np.dstack([rgb, shown]).astype(dtype)
    _, valid = read_all(write_raster(tmp_path / "a.tif", pixels, photometric="RGB", alpha="YES"))
    assert (valid == shown).all()


def test_white_padding_of_16_bits_does_not_set_the_stretch(tmp_path, write_raster, rgb):
    pixels = rgb * np.uint16(8)
    pixels[:40, :50] = 65535
    bgr, valid = read_all(write_raster(tmp_path / "a.tif", pixels))
    assert not valid[:40, :50].any()
    assert bgr[valid].std() > 40


def test_a_name_is_never_taken_for_an_address(tmp_path, write_raster, rgb, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_raster(tmp_path / "zip:a.tif", rgb)
    assert read_all(Path("zip:a.tif"))[1].all()


def test_near_infrared_labelled_as_alpha_hides_nothing(tmp_path, write_raster, rgb):
    path = write_raster(tmp_path / "a.tif", np.dstack([rgb, rgb[..., 0] - 40]), alpha="YES")
    bgr, valid = read_all(path)
    assert valid.all()
    assert difference(bgr, rgb[..., ::-1]) < 0.5


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_tiles_join_without_a_gap_or_a_step(tmp_path, write_raster, dtype):
    ramp = np.tile(np.arange(30, 230), (100, 1)).astype(dtype)
    left = write_raster(tmp_path / "l.tif", ramp[:, :101], size=0.3)
    right = write_raster(tmp_path / "r.tif", ramp[:, 101:], size=0.3, corner=(500_030.3, 5e6))
    bgr, valid = read_all(left, right)
    assert valid.all()
    assert np.abs(np.diff(bgr[25, :, 0].astype(int))).max() <= 4


def test_the_finer_file_shows_where_two_overlap(tmp_path, write_raster):
    coarse = write_raster(tmp_path / "c.tif", np.full((50, 50), 50, np.uint8), size=1.2)
    fine = write_raster(tmp_path / "f.tif", np.full((50, 50), 200, np.uint8))
    bgr, _ = read_all(coarse, fine)
    assert (bgr[25, 25, 0], bgr[75, 75, 0]) == (200, 50)


@pytest.mark.parametrize("padding", [0, 255])
def test_undeclared_padding_does_not_hide_the_file_below(tmp_path, write_raster, rgb, padding):
    top = rgb.copy()
    top[:40, :50] = top[80:82, 80:82] = padding  # the second is a shadow or a glint
    bgr, valid = read_all(
        write_raster(tmp_path / "a.tif", top), write_raster(tmp_path / "b.tif", rgb)
    )
    assert valid.all()
    assert difference(bgr[:40, :50], rgb[:40, :50, ::-1]) < 0.5
    assert difference(bgr[80:82, 80:82], padding) < 3


def test_a_folder_gives_its_pictures_and_nothing_else(tmp_path, write_raster, rgb, caplog):
    (tmp_path / "east").mkdir()
    with pytest.raises(InputError, match="holds no raster"):
        open_imagery([tmp_path])
    first = write_raster(tmp_path / "west.TIF", rgb[:, :90])
    write_raster(tmp_path / "east" / "1.tiff", rgb[:, 70:], corner=(500_042, 5e6))
    write_raster(tmp_path / "dsm.tif", np.ones((50, 50), np.float32))
    cv2.imwrite(str(tmp_path / "preview.jpg"), rgb)
    (tmp_path / "._west.TIF").write_text("what macOS leaves on a memory stick")
    assert len(open_imagery([first, tmp_path]).sources) == 2
    assert "Left out 2 of the files" in caplog.text
    assert difference(read_all(tmp_path)[0], rgb[..., ::-1]) < 0.5
    (tmp_path / "broken.tif").write_bytes(first.read_bytes()[:20])
    with pytest.raises(InputError, match=r"broken\.tif cannot be read"):
        open_imagery([tmp_path])


@pytest.mark.parametrize("size_m", [0.25, 0.07])
def test_fine_detail_is_averaged_and_does_not_alias(tmp_path, write_raster, size_m):
    checks = (np.indices((600, 600)).sum(axis=0) % 2 * 200).astype(np.uint8)
    bgr, valid = read_all(write_raster(tmp_path / "a.tif", checks, size=size_m))
    assert np.abs(bgr[valid] - 100.0).max() < 12


def test_resolution_is_measured_on_the_ground(tmp_path, write_raster, rgb):
    at_60_north = (0, 8_399_738)
    path = write_raster(tmp_path / "a.tif", rgb, crs="EPSG:3857", corner=at_60_north, size=1)
    assert open_imagery([path]).gsd_m == pytest.approx(0.5, rel=0.005)


def test_a_file_stored_upside_down_reads_north_up(tmp_path, write_raster, rgb):
    transform = Affine(0.6, 0, 500_000, 0, 0.6, 5e6)
    bgr, _ = read_all(write_raster(tmp_path / "a.tif", rgb[::-1], transform=transform))
    assert difference(bgr, rgb[..., ::-1]) < 0.5


def test_reading_far_outside_gives_nothing(tmp_path, write_raster, rgb):
    bgr, valid = open_imagery([write_raster(tmp_path / "a.tif", rgb)]).read(1e5, 1e5, 8, 8, 0.6)
    assert not bgr.any()
    assert not valid.any()


def test_a_world_file_needs_its_prj(tmp_path, rgb):
    path = tmp_path / "a.png"
    cv2.imwrite(str(path), rgb)
    with pytest.raises(InputError, match="no georeference"):
        open_imagery([path])
    (tmp_path / "a.pgw").write_text("0.6\n0\n0\n-0.6\n500000.3\n4999999.7\n")
    with pytest.raises(InputError, match=r"no coordinate system.*a\.prj"):
        open_imagery([path])
    (tmp_path / "a.prj").write_text(CRS("EPSG:32633").to_wkt("WKT1_ESRI") + "\r\n", "utf-8-sig")
    assert open_imagery([path]).frame.origin_lon_deg == pytest.approx(15, abs=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"crs": "EPSG:4326"}, "not on the Earth"),
        ({"crs": "+proj=utm +zone=33 +ellps=bessel"}, "no known tie to WGS 84"),
        ({"crs": 'LOCAL_CS["site",UNIT["metre",1]]'}, "no known tie to WGS 84"),
        ({"size": 5000}, "limit for one map is 600 km"),
    ],
)
def test_an_unusable_georeference_is_refused(tmp_path, write_raster, rgb, options, message):
    with pytest.raises(InputError, match=message):
        open_imagery([write_raster(tmp_path / "a.tif", rgb, **options)])


@pytest.mark.parametrize(("dtype", "unit"), [("float32", ""), ("int16", ""), ("uint16", "m")])
def test_an_elevation_model_is_not_imagery(tmp_path, write_raster, dtype, unit):
    with pytest.raises(InputError, match="--dem"):
        open_imagery([write_raster(tmp_path / "a.tif", np.ones((50, 50), dtype), units=[unit])])


@pytest.mark.parametrize(("name", "driver"), [("a.tif", "GTiff"), ("a.jpg", "JPEG")])
def test_a_file_cut_short_is_refused(tmp_path, write_raster, rgb, name, driver):
    path = write_raster(tmp_path / name, rgb, driver=driver)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match="cannot be read"):
        read_all(path)


@pytest.mark.parametrize(
    "name", ["3857.mbtiles", "stateplane_usft.tif", "utm.gpkg", "utm.jp2", "worldfile.jpg"]
)
def test_real_formats_put_the_same_ground_in_the_same_place(data_dir, name):
    def middle(imagery):
        east_m, north_m = imagery.frame.to_grid(37.0748, -94.4979)
        return imagery.read(east_m, north_m, 256, 256, 0.6)[0].mean(axis=2)

    reference, other = (
        middle(open_imagery([data_dir / "rasters" / f"joplin_{end}"])) for end in ("utm.tif", name)
    )
    shift_px, strength = cv2.phaseCorrelate(reference, other)
    assert strength > 0.5
    assert np.hypot(*shift_px) < 0.25
