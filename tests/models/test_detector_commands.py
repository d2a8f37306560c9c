import json
import subprocess
import sys

import cv2
import numpy as np
import pytest

torch = pytest.importorskip("torch")

from pilotage.engines.detector import CLASS_NAMES  # noqa: E402
from pilotage.engines.errors import InputError  # noqa: E402
from pilotage.maps.synthetic import World  # noqa: E402
from pilotage.models.detector import train  # noqa: E402
from pilotage.models.detector.adopt import Adopted  # noqa: E402
from pilotage.service.weights import open_models  # noqa: E402
from ultralytics.nn.tasks import DetectionModel  # noqa: E402

# Refuses, and reports, any use of the network and any start of an installer.
WATCHED = """
import sys
def watch(event, arguments):
    installs = event == "subprocess.Popen" and "install" in str(arguments[1])
    if installs or event in ("socket.connect", "socket.getaddrinfo", "urllib.Request"):
        print("ATTEMPT", event, arguments)
        raise PermissionError(event)
sys.addaudithook(watch)
from pathlib import Path
from pilotage.models.detector.adopt import Adopted
from pilotage.models.detector.yolov8 import Yolov8
from ultralytics import utils
from ultralytics.utils.events import events
Yolov8()
Adopted(Path(sys.argv[1]), {}).stages()
print(utils.ONLINE, utils.AUTOINSTALL, events.enabled)
"""


@pytest.fixture
def run(pilotage):
    def succeed(*arguments):
        status, printed, errors = pilotage(*arguments)
        assert not status, errors
        return printed

    return succeed


def test_own_labels_train_a_folder_that_starts_from_the_shipped_one(run, tmp_path, monkeypatch):
    monkeypatch.setattr(train, "_CROPS_PER_STEP", 4)
    (tmp_path / "classes.txt").write_text("hut")
    for seed in (5, 6):
        scene = World(seed).render(-96, 96, 320, 320)
        cv2.imwrite(str(tmp_path / f"{seed}.png"), scene.bgr)
        huts = scene.boxes_px[np.isin(scene.classes, (0, 1, 2, 8, 16))] / 320
        np.savetxt(tmp_path / f"{seed}.txt", np.pad(huts, ((0, 0), (1, 0))))
    common = ("detector", tmp_path, "--detector", "faster-rcnn", "--class", "hut=building")
    output = tmp_path / "models"
    printed = run("train", *common, "-o", output, "--steps", 2, "--generated", 0)
    scores = json.loads(run("evaluate", *common, "--models", output, "--json"))
    assert scores["mAP50"] == scores["ap50"]["building"] > 0.6
    assert f"building: {scores['mAP50']:.3f}" in printed
    before, after = (open_models(path, "faster-rcnn").digests for path in (None, output))
    assert {role for role in before if before[role] != after[role]} == {"detector", "box-head"}


@pytest.fixture(scope="module")
def their_model(tmp_path_factory):
    """In colour, with 24 channels and three classes of its own, saved as Ultralytics does."""
    layers = [[-1, 1, "Conv", [24, 3, 2]]] * 3
    layout = {"nc": 3, "backbone": layers, "head": [[[2], 1, "Detect", ["nc"]]]}
    yolo = DetectionModel(layout, verbose=False)
    yolo.names = {0: "car", 1: "Bridge", 2: "silo"}
    yolo.model[-1].cv3[0][-1].weight.data.zero_()
    yolo.model[-1].cv3[0][-1].bias.data = torch.tensor([0.9, 0.2, 0.7]).logit()
    # Under this name Ultralytics would look for, and download, another file.
    path = tmp_path_factory.mktemp("theirs") / "yolov5n.pt"
    torch.save({"model": None, "ema": yolo.half()}, path)
    return path


def test_an_ultralytics_model_becomes_a_folders_detector(run, their_model, tmp_path):
    printed = run("train", "adopt", their_model, "-o", tmp_path, "--class", "silo=storage tank")
    assert "finds: storage tank, bridge" in printed
    found = (
        open_models(tmp_path)
        .detector()
        .detect(np.zeros((320, 320), np.uint8), np.ones((320, 320), bool))
    )
    assert {CLASS_NAMES[index] for index in found.classes} == {"storage tank"}
    assert found.scores == pytest.approx(0.7, abs=1e-3)
    assert found.features.shape[1:] == found.global_feature.shape == (64,)


def test_a_checkpoint_cannot_run_code(tmp_path):
    class Eager:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    torch.save({"model": Eager()}, tmp_path / "model.pt")
    with pytest.raises(InputError, match="not an Ultralytics checkpoint"):
        Adopted(tmp_path / "model.pt", {})
    assert not (tmp_path / "ran").exists()


def test_ultralytics_sends_installs_and_downloads_nothing(their_model, tmp_path, monkeypatch):
    """In a new process with new settings, as Ultralytics does most of that when it is imported."""
    for name in ("YOLO_OFFLINE", "YOLO_AUTOINSTALL", "PYTEST_CURRENT_TEST"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    command = [sys.executable, "-c", WATCHED, str(their_model)]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.stdout.split() == ["False"] * 3, result.stderr
