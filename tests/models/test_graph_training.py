from importlib.resources import files

import cv2
import numpy as np
import pytest

pytest.importorskip("torch_geometric")

import torch
from pilotage.models.graph import train
from pilotage.models.graph.windows import matching_corners
from pilotage.models.views import ViewPair


def test_matching_windows_show_the_same_ground_and_are_half_in_view():
    map_from_camera = cv2.getRotationMatrix2D((96, 96), 15, 1.2) + np.array([[0, 0, 50], [0, 0, 9]])
    valid = np.broadcast_to(np.arange(192) < 150, (192, 192))
    pair = ViewPair(np.zeros((256, 256)), np.zeros((192, 192)), valid, map_from_camera)
    camera_cell, map_cell = matching_corners(pair)
    camera_xy, map_xy = (cells[:, ::-1] * 4 + 47.5 for cells in (camera_cell, map_cell))
    assert np.abs(cv2.transform(camera_xy[None], map_from_camera)[0] - map_xy).max() <= 6
    assert map_cell.min() >= 0 and map_cell.max() <= 64 - 24
    padded = np.pad(valid, 96)
    shares = [padded[row:, col:][:96, :96].mean() for row, col in camera_cell * 4 + 96]
    assert 0.5 <= min(shares) < 0.6 and max(shares) == 1


def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    (tmp_path / "imagery" / "noise").mkdir(parents=True)
    for site in "abcdef":
        image = cv2.resize(rng.integers(0, 255, (40, 40, 3), np.uint8), (360, 360))
        cv2.imwrite(str(tmp_path / "imagery" / "noise" / f"{site}.jpg"), image)
    exported, seen_steps = [], []
    monkeypatch.setattr(train, "_STEPS_PER_CHECKPOINT", 2)
    monkeypatch.setattr(train, "_SHARPNESS", 3.0)  # or so few pairs would leave nothing to learn
    monkeypatch.setattr(train, "export_graph", lambda net, path: exported.append(net.state_dict()))

    def run(name, on_step=None):
        folders = tmp_path / "imagery", files("pilotage.models") / "weights", tmp_path / name
        return train.train_graph(*folders, steps=4, views=6, generated=0, on_step=on_step)

    def interrupt(step):
        if step == 3:
            raise KeyboardInterrupt

    whole = run("whole")
    with pytest.raises(KeyboardInterrupt):
        run("resumed", interrupt)
    assert run("resumed", seen_steps.append) == whole
    assert seen_steps == [3, 4]
    torch.testing.assert_close(exported[0], exported[1], atol=0, rtol=0)
    assert (exported[0]["layout_gain"] != 1).any()
