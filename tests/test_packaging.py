import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = ("engines", "maps", "models", "service")


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy, so that the build neither litters the checkout nor picks up an earlier one."""
    copy = tmp_path_factory.mktemp("source")
    litter = shutil.ignore_patterns("__pycache__", ".*")
    for folder in (*PACKAGES, "LICENSES", "tests"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=litter)
    for name in ("pyproject.toml", "README.md", "LICENSE", "NOTICE"):
        shutil.copy(ROOT / name, copy)
    return copy


@pytest.fixture(scope="module")
def wheel(source):
    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation"]
    subprocess.run(command, cwd=source, check=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as archive:
        yield archive


def test_the_wheel_holds_every_file_of_the_four_folders_and_no_other(source, wheel):
    expected = {
        f"pilotage/{path.relative_to(source).as_posix()}"
        for folder in PACKAGES
        for path in (source / folder).rglob("*")
        if path.is_file()
    }
    assert "pilotage/models/weights/yolov8-graph.onnx" in expected
    assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected


def test_the_wheel_states_the_detectors_licence(wheel):
    about = {Path(name).name: wheel.read(name) for name in wheel.namelist() if "-info/" in name}
    assert b"License-Expression: Apache-2.0 AND AGPL-3.0-only" in about["METADATA"]
    assert b"yolov8.onnx" in about["NOTICE"]
    assert b"GNU AFFERO GENERAL PUBLIC LICENSE" in about["AGPL-3.0.txt"]
