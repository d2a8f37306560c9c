import math

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pilotage.service.localization.camera import Camera
from pilotage.service.localization.frame import Canvas, Frame
from pilotage.service.localization.pose import POSE_SIZE, ground_points, linearise, rays_to
from pilotage.service.localization.records import Attitude

seeded = settings(derandomize=True, deadline=None, max_examples=30)
LENSES = {
    "plain": Camera.from_hfov(640, 360, 80),
    "barrel": Camera(640, 360, 420, 415, 325, 175, "pinhole", (-0.25, 0.07, 1e-3, -2e-3)),
    "fisheye": Camera(640, 480, 230, 230, 318, 242, "fisheye", (-0.02, 0.004, 0, 0)),
}


def level_pose(height_m=100.0, heading_deg=0.0):
    return np.array([0, 0, math.radians(heading_deg), math.log(height_m), 0, 0, 0, 0], float)


def random_view(seed):
    rng = np.random.default_rng(seed)
    pose = rng.normal(0, [300, 300, 2, 0.5, 0.03, 0.03, 0.08, 0.08])
    pose[3] += math.log(120)
    rays = np.column_stack([rng.uniform(-0.3, 0.3, (12, 2)), np.ones(12)])
    return (
        pose,
        Attitude(rng.uniform(-20, 20), rng.uniform(-10, 45), None),
        rays,
        rng.normal(0, 5, 12),
    )


@pytest.mark.parametrize(
    ("roll_deg", "pitch_deg", "heading_deg", "east_m", "north_m"),
    [(0, 45, 0, 0, 100), (0, 45, 90, 100, 0), (45, 0, 0, -100, 0), (45, 0, 90, 0, 100)],
)
def test_pitch_looks_toward_the_top_and_roll_toward_the_left(
    roll_deg, pitch_deg, heading_deg, east_m, north_m
):
    attitude, axis = Attitude(roll_deg, pitch_deg, None), np.array([[0.0, 0.0, 1.0]])
    points_m = ground_points(level_pose(100, heading_deg), attitude, axis)
    assert points_m[0] == pytest.approx([east_m, north_m], abs=1e-9)


@seeded
@given(st.integers(0, 10_000))
def test_a_ray_to_where_a_ray_lands_is_that_ray(seed):
    pose, attitude, rays, relief_m = random_view(seed)
    back = rays_to(pose, attitude, ground_points(pose, attitude, rays, relief_m), relief_m)
    assert back / back[:, 2:] == pytest.approx(rays, abs=1e-9)


@seeded
@given(st.integers(0, 10_000))
def test_the_derivative_agrees_with_finite_differences(seed):
    pose, attitude, rays, relief_m = random_view(seed)
    points_m, jacobian = linearise(pose, attitude, rays, relief_m)
    assert np.allclose(points_m, ground_points(pose, attitude, rays, relief_m))
    for index, step in enumerate(np.eye(POSE_SIZE) * 1e-6):
        ahead, behind = (ground_points(pose + s, attitude, rays, relief_m) for s in (step, -step))
        assert jacobian[:, :, index] == pytest.approx((ahead - behind) / 2e-6, rel=1e-4, abs=1e-3)


@pytest.mark.parametrize("name", LENSES)
def test_pixels_survive_the_trip_through_a_lens(name):
    camera = LENSES[name]
    pixels = np.random.default_rng(0).uniform(0, (camera.width_px, camera.height_px), (300, 2))
    x_px, y_px, holds = camera.project(camera.rays(pixels))
    assert holds.all()
    assert np.column_stack([x_px, y_px]) == pytest.approx(pixels, abs=0.01)


@pytest.mark.parametrize("name", ["barrel", "fisheye"])
def test_lenses_agree_with_opencv(name):
    camera, zero = LENSES[name], np.zeros(3)
    points = np.column_stack([np.random.default_rng(1).uniform(-0.5, 0.5, (50, 2)), np.ones(50)])
    matrix = np.array(
        [[camera.fx_px, 0, camera.cx_px], [0, camera.fy_px, camera.cy_px], [0, 0, 1.0]]
    )
    project = cv2.fisheye.projectPoints if name == "fisheye" else cv2.projectPoints
    expected = project(points[:, None], zero, zero, matrix, np.array(camera.distortion, float))[0]
    x_px, y_px, _ = camera.project(np.column_stack([-points[:, 1], points[:, 0], points[:, 2]]))
    assert np.column_stack([x_px, y_px]) == pytest.approx(expected[:, 0], abs=1e-6)


@pytest.mark.parametrize("name", LENSES)
@pytest.mark.parametrize("pitch_deg", [0, 35])
def test_levelling_puts_a_spot_where_its_ray_lands(name, pitch_deg):
    camera, attitude, pose = LENSES[name], Attitude(4, pitch_deg, None), level_pose(100, 130)
    y_px, x_px = np.mgrid[: camera.height_px, : camera.width_px]
    image = (250 * np.exp(-((x_px - 400) ** 2 + (y_px - 230) ** 2) / 10)).astype(np.uint8)
    frame = Frame(image, camera, attitude)
    expected_m = ground_points(pose, attitude, camera.rays(np.array([[400.0, 230.0]])))[0]
    canvas = Canvas(expected_m + np.array([11.0, -7.0]), 0.6, 160)
    grey, _ = frame.warp(pose, canvas, frame.footprint(pose).gsd_m)
    moments = cv2.moments(grey)
    found_m = canvas.to_ground(np.array([moments["m10"], moments["m01"]]) / moments["m00"])
    assert found_m == pytest.approx(expected_m, abs=0.15)


def test_sky_is_never_laid_on_the_ground():
    camera, pose = LENSES["fisheye"], level_pose()
    attitude = Attitude(0, 60, None)
    pixels = np.mgrid[: camera.width_px, : camera.height_px].T.reshape(-1, 2)
    rays = camera.rays(pixels)
    falling = rays[:, 2] * math.cos(math.radians(60)) - rays[:, 0] * math.sin(math.radians(60))
    image = np.where(falling > 0, 60, 255).astype(np.uint8).reshape(camera.height_px, -1)
    grey, valid = Frame(image, camera, attitude).warp(pose, Canvas(np.zeros(2), 4.0, 320), 0.5)
    assert (image == 255).mean() > 0.2 and valid.mean() > 0.4
    assert grey[valid].max() == 60
