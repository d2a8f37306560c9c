import shutil
from dataclasses import replace
from importlib.resources import files

import cv2
import numpy as np
import pytest

pytest.importorskip("torch_geometric")

import torch
from pilotage.engines.detector import Landmarks
from pilotage.engines.graph import LANDMARK_SIZE, LAYOUT_SIZE, landmark_rows
from pilotage.models.graph import ablations, examples, fit, train
from pilotage.models.graph.examples import Examples, ExampleStore
from pilotage.models.graph.network import GraphEmbedder
from pilotage.models.graph.scores import graph_vectors, retrieval_scores
from pilotage.models.graph.tasks import Tasks
from pilotage.models.graph.variant import Architecture, Objective
from pilotage.models.graph.windows import View, map_from_camera_window, matching_corners
from pilotage.models.imagery import generated_grounds
from pilotage.models.training_data import TrainingData
from pilotage.models.views import ViewPair

CPU = torch.device("cpu")
MAP_FROM_CAMERA = cv2.getRotationMatrix2D((96, 96), 15, 1.2) + np.array([[0, 0, 50], [0, 0, 9]])


def ignore(*arguments):
    pass


def invented(count, seed):
    """Pairs whose global nodes say nothing, and whose landmarks agree."""
    torch.manual_seed(seed)
    landmarks = torch.rand(count, 5, LANDMARK_SIZE) * (torch.arange(5) < 3)[:, None]
    landmarks[:, :3, :2] -= 0.5
    landmarks = torch.stack([landmarks, landmarks * (1 + torch.randn_like(landmarks) / 20)])
    landmarks[..., 5] = 0
    layouts = torch.nn.functional.normalize(torch.randn(2, count, LAYOUT_SIZE), dim=2)
    unmoved = torch.eye(2, 3).repeat(count, 1, 1)
    return Examples(layouts, landmarks, unmoved, torch.arange(count), torch.arange(count) % 3)


@pytest.fixture(scope="module")
def first_store(tmp_path_factory):
    """With everything computed that YOLOv8 needs."""
    folder = shutil.copytree(
        files("pilotage.models") / "weights", tmp_path_factory.mktemp("g") / "m"
    )
    grounds = generated_grounds(3, "train", size_px=320)[1:]
    data = TrainingData({"town": grounds[:1]}, {"town": grounds[1:]}, "digest")
    store = ExampleStore(folder / "graph-cache", data, folder, 4, 0, 0, ignore)
    store.projection()
    for part in ("train", "validation", "held-back"):
        store.examples(part, "yolov8", GraphEmbedder(Architecture()))
    return store


@pytest.fixture
def store(first_store, tmp_path):
    folder = shutil.copytree(first_store.models_dir, tmp_path / "models")
    return replace(first_store, folder=folder / "graph-cache", models_dir=folder)


@pytest.fixture
def exported(monkeypatch):
    networks = []
    monkeypatch.setattr(train, "export_graph", lambda network, path: networks.append(network))
    return networks


def test_matching_windows_show_the_same_ground_and_are_half_in_view():
    valid = np.broadcast_to(np.arange(192) < 150, (192, 192))
    pair = ViewPair(np.zeros((256, 256)), np.zeros((192, 192)), valid, MAP_FROM_CAMERA)
    camera_cell, map_cell = matching_corners(pair)
    camera_xy, map_xy = (cells[:, ::-1] * 4 + 47.5 for cells in (camera_cell, map_cell))
    assert np.abs(cv2.transform(camera_xy[None], MAP_FROM_CAMERA)[0] - map_xy).max() <= 6
    assert map_cell.min() >= 0 and map_cell.max() <= 64 - 24
    padded = np.pad(valid, 96)
    shares = [padded[row:, col:][:96, :96].mean() for row, col in camera_cell * 4 + 96]
    assert 0.5 <= min(shares) < 0.6 and max(shares) == 1


def test_a_landmarks_place_carries_from_the_cameras_window_to_the_maps():
    corners_cell = np.array([[[6, 12]], [[9, 24]]])
    seen_px = np.array([110.0, 60.0])
    mapped_px = MAP_FROM_CAMERA @ [*(seen_px - 0.5), 1] + 0.5
    seen, mapped = (
        landmark_rows(
            Landmarks(np.array([[*px, 9, 9]]), np.ones(1), np.ones(1), np.ones((1, 64))), at
        )
        for px, at in zip((seen_px, mapped_px), corners_cell, strict=True)
    )
    carry = map_from_camera_window(View("", None, None, None, MAP_FROM_CAMERA, corners_cell, None))
    np.testing.assert_allclose(carry[0] @ [*seen[0, 0, :2], 1], mapped[0, 0, :2], atol=1e-5)


def test_scores_rank_both_ways_pass_over_a_views_other_windows_and_lose_ties():
    products = torch.tensor([[5.0, 9, 1, 1], [9, 5, 1, 6], [7, 7, 5, 1], [1, 1, 5, 8]])
    pairs = invented(4, 0)._replace(views=torch.tensor([0, 0, 1, 2]))
    pairs.landmarks[0, 1] = 0
    pairs.map_from_camera[2:] *= 1.2
    scores = retrieval_scores(torch.stack([products, torch.eye(4)]), pairs)
    assert scores["camera to map, R@1"] == 0.5 and scores["map to camera, R@1"] == 0.25
    assert scores["camera to map, AP"] == pytest.approx((1 + 1 / 4 + 1 / 6 + 1) / 4)
    assert scores["with landmarks, R@1"] == pytest.approx(2 / 3)
    assert scores["far out, R@1"] == 0.5


def test_the_graphs_learn_from_landmarks_and_earn_their_weight(tmp_path, monkeypatch):
    monkeypatch.setattr(fit, "_STEPS_PER_UPDATE", 10)
    unseen = invented(200, 2)  # which also seeds the network
    tasks = Tasks(GraphEmbedder(Architecture()), Objective(), 3)

    def recall():
        vectors = graph_vectors(tasks.network.eval(), unseen)
        return retrieval_scores(vectors, unseen)["camera to map, R@1"]

    before = recall()
    fit.fit(tasks, invented(500, 0), invented(50, 1), 30, 0, tmp_path / "checkpoint", ignore)
    assert recall() > max(before + 0.3, 0.8)
    assert tasks.network.graphs_weight >= 0.5
    assert tasks.balance.weights.tolist() != pytest.approx([3 / 7, 2 / 7, 2 / 7], abs=1e-4)


def test_without_landmarks_the_graphs_get_no_weight(tmp_path):
    tasks, bare = Tasks(GraphEmbedder(Architecture()), Objective(), 3), invented(8, 0)
    bare.landmarks.zero_()
    fit.fit(tasks, bare, bare, 5, 0, tmp_path / "checkpoint", ignore)
    assert tasks.network.graphs_weight == 0


def test_an_interrupted_run_resumes_to_the_same_weights(store, exported, monkeypatch):
    monkeypatch.setattr(fit, "_STEPS_PER_UPDATE", 2)
    monkeypatch.setattr(examples, "draw_view", None)  # all must come from the cache
    monkeypatch.setattr(examples, "find_landmarks", None)
    steps = []

    def run(report):
        return train.train_graph(replace(store, report=report), "yolov8", 5, CPU, from_scratch=True)

    def interrupt(stage, step, total):
        if step == 3:
            raise KeyboardInterrupt

    whole = run(ignore)
    with pytest.raises(KeyboardInterrupt):
        run(interrupt)
    assert run(lambda stage, step, total: steps.append(step)) == whole
    assert steps == [3, 4, 5]
    torch.testing.assert_close(*(network.state_dict() for network in exported), atol=0, rtol=0)


def test_a_network_is_not_replaced_by_a_worse_one(store, exported, monkeypatch, caplog):
    monkeypatch.setattr(train, "turned_towards", lambda basis, other: basis * 0)
    scores = train.train_graph(store, "yolov8", 1, CPU)
    assert scores["R@1"] < scores["R@1 before"]
    assert not exported and "stays as it was" in caplog.text


def test_the_cache_follows_the_models_and_survives_damage(store):
    network = GraphEmbedder(Architecture())
    intact, keys = (
        store.examples("held-back", "yolov8", network),
        (store.key(), store.key("yolov8")),
    )
    for path in store.folder.glob("held-back-*"):
        path.write_bytes(path.read_bytes()[:100])
    torch.testing.assert_close(store.examples("held-back", "yolov8", network), intact)
    (store.models_dir / "yolov8.onnx").write_bytes(b"another")
    assert store.key() == keys[0] and store.key("yolov8") != keys[1]
    (store.models_dir / "matcher.onnx").write_bytes(b"another")
    assert store.key() != keys[0]


def test_every_variant_trains_and_finished_runs_are_kept(store, monkeypatch):
    results = ablations.run_ablations(store, 1, 1, CPU)
    assert all(0 < runs[0]["camera to map, AP"] <= 1 for runs in results.values())
    monkeypatch.setattr(ablations, "fit", None)
    assert ablations.run_ablations(store, 1, 1, CPU) == results


def test_the_tables_give_means_and_the_seeds_spread():
    runs = [{"camera to map, R@1": r, "map to camera, AP": r / 2} for r in (0.5, 0.6, 0.7)]
    results = {variant: runs for rows in ablations.TABLES.values() for variant in rows.values()}
    lines = list(ablations.markdown_tables(results))
    assert "| | → R@1 | ← AP |" in lines and "| GAT | 60.0 ±10.0 | 30.0 |" in lines


def test_the_command_trains_on_a_folder_of_pictures(pilotage, first_store, exported, tmp_path):
    (tmp_path / "pictures").mkdir()
    for site, grounds in zip(
        "ab", (first_store.data.train, first_store.data.held_back), strict=True
    ):
        cv2.imwrite(str(tmp_path / "pictures" / f"{site}.png"), grounds["town"][0].map_bgr)
    command = ("train", "graph", tmp_path / "pictures", "-o", tmp_path / "out")
    status, _, error = pilotage(*command, "--detector", "ssd")
    assert status == 2 and "faster-rcnn" in error and not (tmp_path / "out").exists()
    status, output, _ = pilotage(
        *command, "--views=4", "--steps=2", "--generated=0", "--from-scratch"
    )
    assert not status and len(exported) == 1 and "global node only" in output
