"""Known lenses, recovered from rendered pictures of the board."""

from functools import cache

import cv2
import numpy as np
import pytest
from pilotage.engines.errors import InputError
from pilotage.service.calibration import pictures
from pilotage.service.calibration.board import Sighting, draw_board, find_board
from pilotage.service.calibration.lens import calibrate_lens
from pilotage.service.cli.main import app
from pilotage.service.flightlog.camera_file import read_camera
from pilotage.service.flightlog.ground import Ground
from pilotage.service.flightlog.render import Pose, Renderer
from pilotage.service.localization.camera import Camera, ned_from_camera
from typer.testing import CliRunner

SIZE = 640, 400
PINHOLE = Camera(*SIZE, 452.0, 455.0, 327.0, 193.0, "pinhole", (-0.17, 0.06, 0.002, -0.003))
FISHEYE = Camera(*SIZE, 270.0, 271.0, 314.0, 205.0, "fisheye", (0.03, -0.015))
BOARD = Ground(draw_board(80), 1 / 80, -6.0, 4.5)  # a square is one unit, and the middle is zero


@cache
def photographs(camera, count=16, tilt_deg=30, reach=0.36, seed=0):
    """The board's middle goes round the picture, at `reach` of its sides from the centre."""
    rng, renderer, images = np.random.default_rng(seed), Renderer(BOARD, camera), []
    for turn_rad in np.linspace(0, 2 * np.pi, count, endpoint=False):
        share = 0.5 + reach * np.clip(1.5 * np.array([np.cos(turn_rad), np.sin(turn_rad)]), -1, 1)
        ray = camera.rays(np.array([share * SIZE]))[0]
        angles_deg = rng.uniform(-1, 1, 3) * (tilt_deg, tilt_deg, 25)
        if camera.model == "fisheye":  # held facing the camera, not the sensor
            angles_deg[:2] += np.degrees([np.arcsin(ray[1]), -np.arcsin(ray[0])]) * 0.7
        north, east, down = ned_from_camera(*np.radians(angles_deg)) @ ray
        away = camera.fx_px / rng.uniform(32, 42)
        image = renderer.render(Pose(-east * away, -north * away, down * away, *angles_deg))
        soft = cv2.GaussianBlur(image, (0, 0), 0.7) * 0.8 + 20 + rng.normal(0, 2, image.shape)
        images.append(soft.clip(0, 255).astype(np.uint8))
    return images


@cache
def sightings(*arguments, **options):
    return list(filter(None, map(find_board, photographs(*arguments, **options))))


def worst_error_deg(found, truth):
    shares = np.stack(np.meshgrid(*[np.linspace(0.02, 0.98, 15)] * 2), -1).reshape(-1, 2)
    rays = truth.rays(shares * SIZE)
    errors = np.linalg.norm(found.rays(shares * SIZE) - rays, axis=1)
    return np.degrees(errors[rays[:, 2] > np.cos(np.radians(70))].max())


def run(*arguments):
    return CliRunner().invoke(app, ["calibrate", *map(str, arguments)], catch_exceptions=False)


@pytest.mark.parametrize("truth", [PINHOLE, FISHEYE], ids=["pinhole", "fisheye"])
def test_the_lens_and_its_model_are_recovered(truth):
    lens = calibrate_lens(sightings(truth), SIZE)
    assert lens.camera.model == truth.model
    assert lens.camera.fx_px == pytest.approx(truth.fx_px, rel=0.003)
    assert worst_error_deg(lens.camera, truth) < 0.25


@pytest.mark.parametrize("tone", [lambda x: x, lambda x: 9000 - 3 * x.astype(np.uint16)])
def test_corners_are_found_to_a_tenth_of_a_pixel_even_in_thermal(tone):
    found = find_board(tone(cv2.GaussianBlur(draw_board(40), (0, 0), 0.8)))
    assert len(found.board_xy) == 70
    assert found.pixels_xy == pytest.approx(found.board_xy * 40 + 19.5, abs=0.1)


def test_misplaced_corners_are_outvoted():
    rng = np.random.default_rng(0)
    spoiled = [
        Sighting(one.board_xy, one.pixels_xy + 12 * (rng.random((len(one.board_xy), 1)) < 0.04))
        for one in sightings(PINHOLE)
    ]
    assert worst_error_deg(calibrate_lens(spoiled, SIZE, "pinhole").camera, PINHOLE) < 0.25


@pytest.mark.parametrize(
    ("views", "cure"),
    [
        (lambda: [], "found in 0 different"),
        (lambda: sightings(PINHOLE)[:3] * 10, "found in 3 different"),
        (lambda: sightings(PINHOLE, count=10, tilt_deg=0), "tilted"),
        (lambda: [s for s in sightings(PINHOLE, 24) if s.pixels_xy[:, 0].max() < 400], "corners"),
    ],
    ids=["none", "repeated", "untilted", "one side"],
)
def test_pictures_that_cannot_determine_the_lens_are_refused(views, cure):
    with pytest.raises(InputError, match=cure):
        calibrate_lens(views(), SIZE)


def test_a_zoom_between_pictures_is_refused():
    stretched = [
        Sighting(one.board_xy, (one.pixels_xy - 320) * (1 + 0.3 * (index % 2), 1) + 320)
        for index, one in enumerate(sightings(PINHOLE))
    ]
    with pytest.raises(InputError, match="lock the focus, zoom"):
        calibrate_lens(stretched, SIZE, "pinhole")


@pytest.mark.parametrize("kind", ["folder", "video", "camera"])
def test_the_command_writes_a_camera_file_and_never_replaces_one(tmp_path, monkeypatch, kind):
    video, output = tmp_path / "board.avi", tmp_path / "camera.json"
    writer = cv2.VideoWriter(str(video), cv2.VideoWriter.fourcc(*"MJPG"), 5, SIZE)
    for number, image in enumerate(photographs(PINHOLE)):
        writer.write(cv2.merge([image] * 3))
        cv2.imwrite(str(tmp_path / f"{number}.PNG"), image)
    writer.release()
    (tmp_path / "cut.jpg").write_bytes(b"\xff\xd8\xff")
    monkeypatch.setattr(pictures, "_LIVE_PERIOD_S", 0.01)
    named = {"folder": [tmp_path], "video": [video]}
    arguments = named.get(kind, ["--source", video, "--size", "640x400"])
    assert "pinhole, 640x400" in run("lens", *arguments, "--model", "pinhole", "-o", output).output
    assert worst_error_deg(read_camera(output), PINHOLE) < 0.3
    with pytest.raises(InputError, match="already exists"):
        run("lens", video, "-o", output)


def test_the_written_board_is_the_one_looked_for(tmp_path):
    run("board", "-o", tmp_path / "board.png")
    small = cv2.resize(cv2.imread(str(tmp_path / "board.png")), None, fx=0.2, fy=0.2)
    assert len(find_board(small).board_xy) == 70
    cv2.imwrite(str(tmp_path / "a.png"), small)
    cv2.imwrite(str(tmp_path / "b.png"), small[1:])
    with pytest.raises(InputError, match=r"b\.png is 720x539, and the pictures before it 720x540"):
        run("lens", tmp_path, "-o", tmp_path / "camera.json")
