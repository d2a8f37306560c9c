"""A user's own area, in the forms that users have it."""

import shutil

import cv2
import numpy as np
import pytest
import rasterio
from pilotage.engines.errors import InputError
from pilotage.maps.build import build_pack
from pilotage.maps.synthetic import Season, World, write_geotiff
from pilotage.models import pieces
from pilotage.models.training_data import load_training_data
from pilotage.service.weights import open_models

MODELS = open_models(None)


def load(*paths):
    return load_training_data(paths, MODELS.matcher())


def grounds(data):
    return [ground for sets in (data.held_back, data.train) for s in sets.values() for ground in s]


def assert_same_ground(first, second):
    for one, other in zip(grounds(first), grounds(second), strict=True):
        blurred = (cv2.blur(ground.map_bgr, (9, 9)).astype(int) for ground in (one, other))
        assert np.abs(np.subtract(*blurred)).mean() < 3


@pytest.fixture(scope="module")
def raster(tmp_path_factory):
    return write_geotiff(World(3), tmp_path_factory.mktemp("area") / "farm.tif", 240)


def test_a_small_area_is_cut_small_and_part_is_held_back(raster):
    data = load(raster)
    assert (len(data.train["farm"]), len(data.held_back["farm"])) == (3, 1)
    assert {ground.map_bgr.shape for ground in grounds(data)} == {(192, 192, 3)}
    assert len({ground.map_bgr.tobytes() for ground in grounds(data)}) == 4
    assert data.digest == load(raster).digest


def test_a_pack_a_folder_of_tiles_and_finer_imagery_give_the_same_ground(raster, tmp_path):
    build_pack([raster], tmp_path / "farm.map", MODELS)
    assert_same_ground(load(raster), load(tmp_path / "farm.map"))

    (tmp_path / "tiles").mkdir()
    with rasterio.open(raster) as source:
        fine = source.read().repeat(3, axis=1).repeat(3, axis=2)
        for index, half in enumerate(np.split(fine, 2, axis=1)):
            transform = rasterio.Affine(0.2, 0, -120, 0, -0.2, 120 - 120 * index)
            path = tmp_path / f"tiles/{index}.tif"
            with rasterio.open(
                path, "w", "GTiff", 1200, 600, 3, source.crs, transform, "uint8"
            ) as f:
                f.write(half)
    assert_same_ground(load(raster), load(tmp_path / "tiles"))
    assert_same_ground(load(raster), load(*sorted((tmp_path / "tiles").iterdir())))
    assert load(write_geotiff(World(4), tmp_path / "other.tif", 240)).digest != load(raster).digest


def test_two_dates_are_aligned_though_one_is_misplaced(raster, tmp_path):
    for date in "ab":
        (tmp_path / date).mkdir()
    shutil.copy(raster, tmp_path / "a")
    write_geotiff(World(3), tmp_path / "b/later.tif", 260, Season.SUMMER, lat_deg=47.00003)
    pairs = [ground for ground in grounds(load(tmp_path)) if ground.has_two_dates]
    assert len(pairs) >= 3
    for pair in pairs:
        shift_px, _ = cv2.phaseCorrelate(
            *(picture[..., 1].astype(np.float32) for picture in (pair.map_bgr, pair.camera_bgr))
        )
        assert np.hypot(*shift_px) < 1  # the georeference is 5.6 px out


def test_a_large_area_is_sampled(raster, monkeypatch):
    monkeypatch.setattr(pieces, "MOST_PIECES", 2)
    assert len(grounds(load(raster))) == 2


def test_plain_pictures_of_one_site_still_have_some_held_back(tmp_path):
    (tmp_path / "train").mkdir()
    (tmp_path / "flights").mkdir()
    for index, picture in enumerate(np.split(World(1).render(0, 0, 64, 256).bgr, 4)):
        cv2.imwrite(str(tmp_path / ("train" if index else "flights") / f"IMG_{index}.png"), picture)
    data = load(tmp_path)
    assert [ground.name for ground in grounds(data)] == [f"train/IMG_{i}" for i in (3, 1, 2)]
    assert len(data.held_back["train"]) == 1


def test_unusable_imagery_is_refused(tmp_path):
    with pytest.raises(InputError, match="too little imagery"):
        load(tmp_path)
    with pytest.raises(InputError, match="too small"):
        load(write_geotiff(World(3), tmp_path / "small.tif", 130))
    (tmp_path / "notes.pack").write_text("no pack")
    with pytest.raises(InputError, match="not a map pack"):
        load(tmp_path / "notes.pack")
