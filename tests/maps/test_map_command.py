import json
import shutil
import subprocess
import sys

import pytest
from pilotage.maps.pack import PackHeader


def test_build_info_and_upgrade(pilotage, small_pack, other_models, tmp_path):
    imagery = shutil.copy(small_pack.with_name("map.tif"), tmp_path / "[bold]żółw 1.tif")
    pack = tmp_path / "a.pack"
    options = (
        "--accuracy-m",
        1.5,
        "--attribution",
        "© [b]Us",
        "--height-m",
        80,
        "--models",
        other_models.path,
    )
    status, out, err = pilotage("map", "build", imagery, "-o", pack, *options)
    assert status == 0
    assert imagery.name in out
    assert "© [b]Us" in out
    assert err.count("yolov8-graph.onnx runs on") == 1
    assert "Describing" in err

    imagery.unlink()
    assert "pilotage map upgrade" in pilotage("map", "info", pack)[1]
    assert pilotage("map", "upgrade", pack)[0] == 0
    summary = json.loads(pilotage("map", "info", pack, "--json")[1])
    assert summary["models_match"] is True
    assert summary["accuracy_m"] == 1.5
    assert summary["area_km2"] == pytest.approx(0.192**2 - 0.036**2, rel=0.01)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("info absent.pack", "absent.pack: No such file"),
        ("info notes.txt", "not a map pack"),
        ("info .", "not a map pack"),
        ("upgrade notes.txt", "not a map pack"),
        ("build absent.tif -o a.pack", "absent.tif: No such file"),
        ("build notes.txt -o a.pack", "cannot be read as a raster"),
        ("build . -o a.pack", "holds no raster"),
        ("build notes.txt", "-o site.pack"),
        ("build -o a.pack", "No imagery"),
        ("build notes.txt -o a.pack --detector sift", "no detector"),
        ("build notes.txt -o absent/a.pack", "folder absent does not exist"),
        ("build notes.txt -o a.pack --models .", "not a model folder"),
    ],
)
def test_bad_input_gets_one_line(pilotage, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("not a picture")
    status, out, err = pilotage("map", *arguments.split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


@pytest.mark.parametrize(
    ("content", "message"), [('{"version": 2}', "format version 2"), ("[", "is damaged")]
)
def test_a_strange_model_folder_is_refused(
    pilotage, small_pack, shipped_models, tmp_path, content, message
):
    folder = shutil.copytree(shipped_models.path, tmp_path / "models")
    (folder / "models.json").write_text(content)
    status, _, err = pilotage("map", "info", small_pack, "--models", folder)
    assert status == 2
    assert message in err


def test_the_command_line_loads_no_heavy_library():
    script = "import sys, pilotage.service.cli.main; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"cv2", "faiss", "numpy", "onnxruntime", "rasterio", "torch"} & set(loaded)


def test_a_pack_chooses_its_own_detector(pilotage, shipped_models, tmp_path, write_raster, texture):
    imagery, path = write_raster(tmp_path / "a.tif", texture(110, 110)), tmp_path / "a.pack"
    assert (
        "faster-rcnn"
        in pilotage("map", "build", imagery, "-o", path, "--detector", "faster-rcnn")[1]
    )
    assert PackHeader.read(path).require_models(shipped_models).detector_name == "faster-rcnn"
    assert "already matches" in pilotage("map", "upgrade", path)[1]
    assert "Upgraded" in pilotage("map", "upgrade", path, "--detector", "yolov8")[1]
    assert PackHeader.read(path).detector == "yolov8"
