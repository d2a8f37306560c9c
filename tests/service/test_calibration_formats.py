"""Calibrations as OpenCV, ROS and Kalibr write them."""

import json

import cv2
import numpy as np
import pytest
from pilotage.engines.errors import InputError
from pilotage.service.flightlog.camera_file import read_camera
from pilotage.service.localization.camera import Camera

MATRIX = [905.5, 0.0, 642.25, 0.0, 904.0, 357.75, 0.0, 0.0, 1.0]
DISTORTION = [-0.125, 0.0625, 1e-05, 0.0]
PINHOLE = Camera(1280, 720, 905.5, 904.0, 642.25, 357.75, "pinhole", tuple(DISTORTION))
FISHEYE = Camera(1280, 720, 905.5, 904.0, 642.25, 357.75, "fisheye", tuple(DISTORTION))
ROS = f"""image_width: 1280
image_height: 720
camera_name: narrow_stereo
camera_matrix:
  rows: 3
  cols: 3
  data: {MATRIX}
distortion_model: plumb_bob
distortion_coefficients:
  rows: 1
  cols: 4
  data: {DISTORTION}
projection_matrix:
  rows: 3
  cols: 4
  data: [800., 0., 600., 0., 0., 800., 300., 0., 0., 0., 1., 0.]
"""
ECHOED = (
    "header:\n  frame_id: camera\nheight: 720\nwidth: 1280\ndistortion_model: equidistant\n"
    + "".join(
        f"{key}:\n" + "".join(f"- {value}\n" for value in values)
        for key, values in (("d", DISTORTION), ("k", MATRIX))
    )
    + "---\n"
)
KALIBR = f"""cam0:
  camera_model: pinhole
  intrinsics: [905.5, 904.0, 642.25, 357.75]
  distortion_model: radtan
  distortion_coeffs: {DISTORTION}
  resolution: [1280, 720]
"""
FROM_NUMPY = {"mtx": np.reshape(MATRIX, (3, 3)).tolist(), "dist": [DISTORTION]}


@pytest.mark.parametrize("suffix", [".yml", ".xml", ".json"])
@pytest.mark.parametrize("expected", [PINHOLE, FISHEYE])
def test_what_opencv_itself_writes(tmp_path, suffix, expected):
    path = tmp_path / f"camera{suffix}"
    storage = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE)
    storage.write("calibration_time", "Mon 04 May 2026 10:15:00")
    storage.write("image_width", 1280)
    storage.write("image_height", 720)
    storage.write("fisheye_model", int(expected is FISHEYE))
    storage.write("camera_matrix", np.reshape(MATRIX, (3, 3)))
    storage.write("distortion_coefficients", np.reshape(DISTORTION, (4, 1)))
    storage.release()
    assert read_camera(path) == expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("ost.yaml", ROS, PINHOLE),
        (
            "OPENCV4",
            "%YAML:1.0\n---\n" + ROS.replace("matrix:", "matrix: !!opencv-matrix"),
            PINHOLE,
        ),
        ("info.YAML", ECHOED, FISHEYE),
        ("camchain.yaml", KALIBR, PINHOLE),
        (
            "a.json",
            json.dumps(FROM_NUMPY | {"Image Size": [1280, 720], "model": "pinhole"}),
            PINHOLE,
        ),
    ],
    ids=["ros", "opencv 4", "camera_info", "kalibr", "numpy"],
)
def test_other_writers(tmp_path, name, text, expected, encoding):
    (tmp_path / name).write_text(text, encoding, newline="\r\n")
    assert read_camera(tmp_path / name) == expected


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.yaml", ROS.replace("plumb_bob", "fov"), "lens model fov is not supported"),
        ("a.yaml", KALIBR.replace("pinhole", "omni"), "'omni' is not supported"),
        ("a.yaml", KALIBR + KALIBR.replace("cam0", "cam1"), "several cameras"),
        ("a.yaml", ROS.replace("905.5", "905,5"), "camera matrix is not"),
        ("a.yaml", ROS.replace("905.5", "wide"), "Write plain numbers"),
        ("a.yaml", ROS.replace("]", "", 1), "not valid YAML"),
        ("a.json", json.dumps(FROM_NUMPY | {"dist": [*DISTORTION, 0]}), "Add image_width"),
        ("a.json", json.dumps(FROM_NUMPY | {"image_size": [1280, 720]}), "not name its model"),
        ("a.json", '{"width": 640, "height": 360, "hfov_deg": 81,7}', "decimal points"),
        ("a.json", '{"width": 640, "Width": 320}', "there twice"),
        ("a.xml", "<calibration><f>905</f></calibration>", "not OpenCV's"),
        ("a.xml", "<opencv_storage>", "not valid XML"),
    ],
)
def test_what_cannot_be_used_is_named(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read_camera(tmp_path / name)
