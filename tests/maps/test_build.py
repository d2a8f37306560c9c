import shutil
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from pilotage.engines.detector import FEATURE_SIZE, Landmarks
from pilotage.engines.errors import InputError
from pilotage.engines.graph import EMBEDDING_SIZE
from pilotage.maps.build import build_pack, upgrade_pack
from pilotage.maps.pack import MapPack


def test_an_upgrade_equals_a_fresh_build(small_pack, other_models, shipped_models, tmp_path):
    path, dem = tmp_path / "a.pack", small_pack.with_name("dem.tif")
    build_pack([small_pack.with_name("map.tif")], path, other_models, dem=dem, threads=3)
    assert path.read_bytes() != small_pack.read_bytes()
    assert upgrade_pack(path, shipped_models, threads=2)
    assert path.read_bytes() == small_pack.read_bytes()
    assert not upgrade_pack(path, shipped_models)
    assert list(tmp_path.iterdir()) == [path]


def test_only_a_pack_is_overwritten(small_pack, shipped_models, tmp_path):
    imagery = shutil.copy(small_pack.with_name("map.tif"), tmp_path / "map.tif")
    for output in (imagery, tmp_path):
        with pytest.raises(InputError, match="is not a map pack"):
            build_pack([imagery], output, shipped_models)
    assert imagery.read_bytes() == small_pack.with_name("map.tif").read_bytes()


def test_a_broken_pack_is_replaced_by_an_honest_one(
    small_pack, shipped_models, tmp_path, write_raster, texture
):
    path = tmp_path / "a.pack"
    path.write_bytes(small_pack.read_bytes()[:5000])
    imagery = write_raster(tmp_path / "a.tif", texture(50, 50), size=10)
    build_pack([imagery], path, shipped_models, accuracy_m=1, height_m=400)
    with MapPack.open(path) as pack:
        assert pack.accuracy_m == pytest.approx(5, abs=0.01)
        assert [level.gsd_m for level in pack.levels] == [4.8]
        assert pack.terrain is None


@pytest.mark.parametrize(
    ("side_px", "size_m", "gain", "message"),
    [(70, 0.6, 1, "too small"), (200, 50, 1, "too coarse"), (200, 0.6, 0, "blank")],
)
def test_useless_imagery_is_refused(
    shipped_models, tmp_path, write_raster, texture, side_px, size_m, gain, message
):
    imagery = write_raster(tmp_path / "a.tif", texture(side_px, side_px) * gain, size=size_m)
    with pytest.raises(InputError, match=message):
        build_pack([imagery], tmp_path / "a.pack", shipped_models)
    assert list(tmp_path.iterdir()) == [imagery]


@pytest.mark.parametrize(
    ("size_m", "height_m", "message"),
    [
        (10, 120, "too coarse for flight at 120 m.*from 366 m up.*of 2.5 m a pixel"),
        (2, 60, "from 91 m up.*of 1.2 m a pixel"),
        (0.6, 0, "out of range"),
        (0.6, float("nan"), "out of range"),
    ],
)
def test_imagery_too_coarse_for_the_height_is_refused(
    shipped_models, tmp_path, write_raster, texture, size_m, height_m, message
):
    imagery = write_raster(tmp_path / "a.tif", texture(200, 200), size=size_m)
    with pytest.raises(InputError, match=message):
        build_pack([imagery], tmp_path / "a.pack", shipped_models, height_m=height_m)


@pytest.mark.parametrize("accuracy_m", [0, -1, float("nan"), float("inf")])
def test_a_senseless_accuracy_is_refused(small_pack, shipped_models, tmp_path, accuracy_m):
    imagery = [small_pack.with_name("map.tif")]
    with pytest.raises(InputError, match="out of range"):
        build_pack(imagery, tmp_path / "a.pack", shipped_models, accuracy_m=accuracy_m)


def test_each_window_gets_its_landmarks_once_across_block_edges(
    shipped_models, tmp_path, write_raster, monkeypatch
):
    def detect(grey, valid):
        centres_px = cv2.connectedComponentsWithStats((grey > 128).astype(np.uint8))[3][1:] + 0.5
        count = len(centres_px)
        boxes_px = np.column_stack([centres_px, np.full((count, 2), 4)])
        return Landmarks(boxes_px, np.ones(count), np.zeros(count), np.ones((count, FEATURE_SIZE)))

    def embed(descriptors, landmarks, corners_cell):
        """Counts the landmarks in each window, and sums their places in it."""
        places_px = landmarks.boxes_px[None, :, :2] - 4 * corners_cell[:, None, ::-1]
        inside = ((places_px >= 0) & (places_px < 96)).all(axis=2, keepdims=True)
        sums = np.hstack([inside.sum(axis=1), (places_px * inside).sum(axis=1)])
        return np.pad(sums, [(0, 0), (0, EMBEDDING_SIZE - 3)]).astype(np.float32)

    monkeypatch.setattr(type(shipped_models), "detector", lambda _: SimpleNamespace(detect=detect))
    monkeypatch.setattr(type(shipped_models), "graph", lambda _: SimpleNamespace(embed=embed))
    pixels = np.full((128, 128), 50, np.uint8)
    for x_px, y_px in [(-10, -20), (12, -8), (-6, 30), (22, 14)]:  # one in each block
        pixels[62 + y_px : 66 + y_px, 62 + x_px : 66 + x_px] = 255
    build_pack([write_raster(tmp_path / "a.tif", pixels)], tmp_path / "a.pack", shipped_models)
    with MapPack.open(tmp_path / "a.pack") as pack:
        sums, _ = pack.levels[0].index.search(np.eye(3, EMBEDDING_SIZE), 1, (0, 0, 1))
    assert sums[:, 0] == pytest.approx([4, 18 + 4 * 48, 16 + 4 * 48], abs=0.1)
