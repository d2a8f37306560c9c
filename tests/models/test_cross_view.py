"""The benchmarks' layouts, filled with generated ground, and `pilotage evaluate` on them."""

import json
import math
import tracemalloc
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import pytest
from pilotage.engines.detector import Landmarks
from pilotage.engines.errors import InputError
from pilotage.maps.synthetic import Season, World
from pilotage.models.alignment import align
from pilotage.models.cross_view import Task, find_tasks, find_training_places, read_positions
from pilotage.models.evaluation import retrieval
from pilotage.models.evaluation.embedding import carry
from pilotage.models.thumbnails import describe_thumbnails
from pilotage.models.training_data import load_training_data
from pilotage.service.weights import open_models

MODELS = open_models(None)
VIEWS = ("query_drone", "query_satellite", "gallery_drone", "gallery_satellite")


@cache
def ground(place, season):
    return World(50 + place).render(-96, 96, 320, 320, season=season).bgr


def satellite(place):
    return ground(place, Season.SUMMER)


def drone(place, turn_deg=None, zoom=1.5):
    """Another season, another heading and a narrower view, in a frame that is not square."""
    turn_deg = 40 + 97 * place if turn_deg is None else turn_deg
    warp = cv2.getRotationMatrix2D((159.5, 159.5), turn_deg, zoom)
    warp[0, 2] += 20
    return cv2.warpAffine(ground(place, Season.AUTUMN), warp, (360, 320))


def write(path, picture=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    if picture is None:
        path.touch()
    else:
        cv2.imwrite(str(path), picture)


def lay_out(root, folders, places, names=("1.jpg",)):
    for folder in folders:
        for place in places:
            for name in names:
                write(root / folder / place / name)


def summary(tasks):
    return [
        (
            task.part,
            task.direction,
            *(sum(map(len, s.values())) for s in (task.queries, task.gallery)),
        )
        for task in tasks
    ]


def test_university_1652(tmp_path):
    lay_out(tmp_path, [f"train/{v}" for v in ("drone", "satellite", "street", "google")], ["0839"])
    lay_out(tmp_path, [f"test/{view}" for view in (*VIEWS, "query_street")], ["0000", "0001"])
    lay_out(tmp_path, ["test/query_drone"], ["0000"], ["image-02.jpeg", "._1.jpg", "Thumbs.db"])
    lay_out(tmp_path, ["test/gallery_satellite"], ["1650"])
    expected = [("", "drone-to-satellite", 3, 3), ("", "satellite-to-drone", 2, 2)]
    assert summary(find_tasks(tmp_path)) == summary(find_tasks(tmp_path / "test")) == expected
    assert [place.name for place in find_training_places(tmp_path)] == ["839"]
    assert read_positions(tmp_path) is None


def test_sues_200_is_scored_at_each_height_and_trained_on_all(tmp_path):
    for height in (150, 300):
        lay_out(tmp_path / f"Training/{height}", ["drone", "satellite"], ["0001"])
        lay_out(tmp_path / f"Testing/{height}", VIEWS, ["0008"])
        lay_out(tmp_path / f"Testing/{height}", VIEWS[2:], ["0001"])
    assert summary(find_tasks(tmp_path))[::2] == [
        ("150 m", "drone-to-satellite", 1, 2),
        ("300 m", "drone-to-satellite", 1, 2),
    ]
    (place,) = find_training_places(tmp_path)
    assert (len(place.drone), len(place.satellite)) == (2, 1)


def test_sues_200_as_downloaded_is_split_by_its_list(tmp_path, caplog):
    places = ["0001", "0002", "0003"]
    lay_out(tmp_path, ["satellite-view"], places, ["0.png"])
    lay_out(tmp_path, ["drone_view_512"], places, ["150/0.jpg", "150/1.jpg", "200/0.jpg"])
    assert summary(find_tasks(tmp_path))[0] == ("150 m", "drone-to-satellite", 6, 3)
    assert "indexs.yaml" in caplog.text
    (tmp_path / "indexs.yaml").write_text("index : ['0001', '0003']\n")
    assert summary(find_tasks(tmp_path))[:3] == [
        ("150 m", "drone-to-satellite", 2, 3),
        ("150 m", "satellite-to-drone", 1, 6),
        ("200 m", "drone-to-satellite", 1, 3),
    ]
    assert [(p.name, len(p.drone)) for p in find_training_places(tmp_path)] == [("1", 3), ("3", 3)]


def test_ir_vl328_keeps_its_test_split_at_the_root(tmp_path):
    lay_out(tmp_path, ["train/drone", "train/satellite"], ["0001"])
    lay_out(tmp_path, VIEWS, ["0201", "0202"], ["a.jpg", "b.png"])
    assert [row[2:] for row in summary(find_tasks(tmp_path))] == [(4, 4), (4, 4)]
    assert len(find_training_places(tmp_path)) == 1


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_denseuav_lists_longitude_first(tmp_path, line_end):
    lines = [
        "\ufefftrain/drone/000007/H80.JPG E120.5 N30.25 80",
        "",
        "/my data/000008/H.tif E1 N-2",
    ]
    (tmp_path / "Dense_GPS_ALL.txt").write_bytes(line_end.join(lines).encode())
    assert read_positions(tmp_path / "test") == {"7": (30.25, 120.5), "8": (-2.0, 1.0)}
    (tmp_path / "Dense_GPS_ALL.txt").write_text("a/1/H80.JPG E30.2 N120.5")
    with pytest.raises(InputError, match="Line 1"):
        read_positions(tmp_path)


@pytest.fixture
def dense_uav(tmp_path):
    """Three places in a row, 0.0004 degrees apart. The last one's query shows the first."""
    for place in range(3):
        name = f"{place:06d}"
        for kind in ("query", "gallery"):
            write(tmp_path / f"test/{kind}_satellite/{name}/H80.tif", satellite(place))
        write(tmp_path / f"test/query_drone/{name}/H80.JPG", drone(place % 2))
        write(tmp_path / f"test/gallery_drone/{name}/H80.JPG", drone(place))
    (tmp_path / "Dense_GPS_ALL.txt").write_text(
        "".join(f"test/drone/{p:06d}/H80.JPG E0.0 N{0.0004 * p:.4f} 80\n" for p in range(3))
    )
    return tmp_path


def test_the_command_finds_turned_pictures_in_both_directions(pilotage, dense_uav):
    status, out, err = pilotage("evaluate", "--json", dense_uav)
    assert status == 0 and "drone-to-satellite" in err
    from_drone, from_satellite = (result["figures"] for result in json.loads(out)["results"])
    assert from_drone["recall@1"] == from_drone["ma@50m"] == pytest.approx(2 / 3)
    assert from_drone["recall@5"] == from_drone["ma@100m"] == 1
    assert from_drone["sdm@1"] == pytest.approx((2 + math.exp(-4)) / 3)
    assert from_satellite["recall@1"] == from_satellite["ap"] == 1

    options = "--direction", "satellite-to-drone", "--turns", 1
    status, out, _ = pilotage("evaluate", "retrieval", dense_uav, *options)
    assert status == 0 and "drone-to-satellite" not in out
    assert ["Recall@5", "100.00%"] in [line.split() for line in out.splitlines()]


def test_bad_folders_get_one_error(pilotage, dense_uav):
    def error(folder):
        status, out, err = pilotage("evaluate", folder)
        assert (status, out) == (2, "") and "Traceback" not in err
        return err

    assert "no test split" in error(dense_uav / "test/query_drone")
    (dense_uav / "test/gallery_satellite/000001/H80.tif").write_text("not a picture")
    assert "H80.tif is missing or is not a readable image" in error(dense_uav)
    (dense_uav / "Dense_GPS_ALL.txt").write_text("a/000000/H80.JPG E0.0 N0.0\n")
    assert "no position for place 1" in error(dense_uav)


def test_the_drones_embeddings_are_not_kept(monkeypatch):
    class Embedder:
        def __init__(self, models, turns):
            self.drone = lambda path: np.ones((72, 320), np.float32)
            self.satellite = lambda path: np.ones((4, 320), np.float32)

    monkeypatch.setattr(retrieval, "PictureEmbedder", Embedder)
    task = Task("", False, {"1": [Path("s")]}, {"1": [Path("d")] * 1000})
    tracemalloc.start()
    retrieval.evaluate_tasks([task], None, MODELS, 24, 2, lambda *progress: None)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 1000 * 72 * 320 * 4 / 20

    huge = Task("", True, {"1": [Path("d")] * 2**15}, {"1": [Path("s")] * 2**14})
    with pytest.raises(InputError, match="limit"):
        retrieval.evaluate_tasks([huge], None, MODELS, 24, 2, lambda *progress: None)


def test_landmarks_turn_with_the_thumbnails():
    thumbnails = describe_thumbnails(satellite(0)[:192, :192, 0], MODELS.matcher(), 4, [1.0, 0.5])
    box = Landmarks(np.array([[176.0, 96, 20, 8]]), np.ones(1), np.zeros(1, int), np.ones((1, 64)))
    boxes_px = carry(box, thumbnails).boxes_px
    boxes_px[:, :2] -= thumbnails.corners_cell[:4, ::-1] * 4
    # East, then north, west and south; the closer views do not reach it.
    expected = [[88, 48, 10, 4], [48, 8, 4, 10], [8, 48, 10, 4], [48, 88, 4, 10]]
    assert boxes_px == pytest.approx(np.array(expected), abs=1e-3)


def test_a_slanted_picture_is_laid_on_its_tile_and_a_foreign_one_is_not():
    corners = np.float32([[0, 0], [400, 0], [400, 300], [0, 300]])
    footprint = np.float32([[300, 120], [180, 310], [40, 170], [130, 30]])
    warp = cv2.getPerspectiveTransform(footprint, corners)
    seen = cv2.warpPerspective(ground(0, Season.AUTUMN), warp, (400, 300))
    alignment = align(seen, satellite(0), MODELS.matcher())
    assert alignment.proved

    def error(truth):
        return np.abs(alignment.bgr.astype(int) - truth)[alignment.valid].mean()

    truth = ground(0, Season.AUTUMN)
    assert error(truth) < 0.6 * error(np.roll(truth, 2, axis=1))
    assert not align(seen, satellite(1), MODELS.matcher()).proved


def test_training_takes_aligned_pairs_and_never_the_test_split(dense_uav):
    with pytest.raises(InputError, match="test split"):
        load_training_data([dense_uav], MODELS.matcher())
    for place, shown in enumerate([0, 2, 2]):
        write(dense_uav / f"train/satellite/{10 + place}/H80.tif", satellite(place))
        write(dense_uav / f"train/drone/{10 + place}/H80.JPG", drone(shown))
    data, name = load_training_data([dense_uav], MODELS.matcher()), dense_uav.name

    def names(sets):
        return {key: [g.name[len(name) + 1 :] for g in grounds] for key, grounds in sets.items()}

    assert names(data.train) == {name: ["10", "11", "11/0"], f"{name}, aligned": ["10/0"]}
    assert names(data.held_back) == {name: ["12"], f"{name}, aligned": ["12/0"]}
    (pair,) = data.train[f"{name}, aligned"]
    assert pair.has_two_dates and pair.camera_bgr.any(axis=2).all()
    assert pair.map_bgr.shape == pair.camera_bgr.shape
