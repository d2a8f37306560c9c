import math

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pilotage.maps.geodesy import MapFrame
from pilotage.maps.terrain import Terrain
from pilotage.service.flightlog.ground import Ground
from pilotage.service.flightlog.raycast import inverse_lengths
from pilotage.service.flightlog.render import SKY_BGR, Pose, Renderer
from pilotage.service.localization.camera import Camera, ned_from_camera

CAMERA = Camera(320, 240, 100.0, 100.0, 159.5, 119.5)  # a pixel is a metre from 100 m
LENSES = [
    CAMERA,
    Camera(323, 241, 200.0, 205.0, 158.0, 123.0, "pinhole", (-0.15, 0.03, 0.002, -0.001)),
    Camera(320, 240, 130.0, 130.0, 161.0, 118.0, "fisheye", (0.03, -0.005)),
]


def spot_at(east_m, north_m, gsd_m=0.5, sigma_m=2.0):
    """Black ground from -150 m to 150 m, with one soft white spot."""
    centres_m = np.arange(-150 + gsd_m / 2, 150, gsd_m)
    across, down = (np.exp(-0.5 * ((centres_m - at) / sigma_m) ** 2) for at in (east_m, -north_m))
    return Ground(np.rint(200 * np.outer(down, across)).astype(np.uint8), gsd_m, -150.0, 150.0)


def spot_px(image):
    moments = cv2.moments(np.where((image > 3) & (image <= 200), image, 0))
    return moments["m10"] / moments["m00"], moments["m01"] / moments["m00"]


@pytest.mark.parametrize(
    ("angles_deg", "spot_en_m", "from_centre_px"),
    [
        ((0, 0, 0), (30, 50), (30, -50)),  # straight down, north on top
        ((0, 0, 90), (30, 0), (0, -30)),  # yaw is the bearing of the top
        ((0, 45, 0), (0, 100), (0, 0)),  # positive pitch looks toward the top
        ((0, 45, 0), (0, 0), (0, 100)),
        ((45, 0, 0), (-100, 0), (0, 0)),  # positive roll looks toward the left
        ((45, 0, 90), (0, 100), (0, 0)),
    ],
)
def test_the_signs_of_the_angles(angles_deg, spot_en_m, from_centre_px):
    image = Renderer(spot_at(*spot_en_m, sigma_m=1.0), CAMERA).render(Pose(0, 0, 100, *angles_deg))
    assert np.subtract(spot_px(image), (159.5, 119.5)) == pytest.approx(from_centre_px, abs=0.3)


def test_a_view_at_the_ground_s_own_scale_is_a_crop_of_it():
    picture = np.random.default_rng(0).integers(0, 256, (300, 400, 3), np.uint8)
    image = Renderer(Ground(picture, 1.0, 1000.0, 500.0), CAMERA).render(Pose(1170, 360, 100))
    assert np.abs(image.astype(int) - picture[20:260, 10:330]).max() <= 1


@pytest.mark.parametrize("gsd_m", [1.0, 0.5, 0.25, 0.125])
def test_no_pyramid_level_shifts_the_ground(gsd_m):
    image = Renderer(spot_at(10.3, -20.6, gsd_m), CAMERA).render(Pose(0, 0, 100))
    assert spot_px(image) == pytest.approx((169.8, 140.1), abs=0.03)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    camera=st.sampled_from(LENSES),
    tilt_deg=st.tuples(st.floats(-10, 10), st.floats(-10, 10)),
    yaw_deg=st.floats(0, 360),
    slope=st.floats(-0.3, 0.3),
)
def test_a_point_lands_where_opencv_projects_it(camera, tilt_deg, yaw_deg, slope):
    terrain = Terrain(np.array([[500 - slope * 400, 500 + slope * 400]]), -800.0, 400.0, 800.0)
    pose = Pose(5, -8, 600, *tilt_deg, yaw_deg)
    image = Renderer(spot_at(25, 12, sigma_m=1.5), camera, terrain).render(pose)

    rotation = ned_from_camera(*map(math.radians, (*tilt_deg, yaw_deg)))
    forward, right, depth = np.array([20, 20, 100 - slope * 25]) @ rotation
    matrix = np.array([[camera.fx_px, 0, camera.cx_px], [0, camera.fy_px, camera.cy_px], [0, 0, 1]])
    project = cv2.fisheye.projectPoints if camera.model == "fisheye" else cv2.projectPoints
    distortion = np.array([*camera.distortion, 0, 0, 0, 0][:4], float)
    point = np.array([[[right, -forward, depth]]])
    expected_px = project(point, np.zeros(3), np.zeros(3), matrix, distortion)[0].ravel()
    assert spot_px(image) == pytest.approx(expected_px, abs=0.15)


def test_yaw_is_from_true_north():
    frame, spot = MapFrame(70.0, 20.0), spot_at(0, 100)
    ground = Ground(spot.image, spot.gsd_m, 200_000 - 150.0, 150.0, frame)
    x_px, y_px = spot_px(Renderer(ground, CAMERA).render(Pose(200_000, 0, 100)))
    # East of the central meridian, grid north lies east of true north by about dlon * sin(lat).
    lat_deg, lon_deg = frame.to_geodetic(200_000.0, 0.0)
    expected_deg = (lon_deg - 20) * math.sin(math.radians(lat_deg))
    assert math.degrees(math.atan2(x_px - 159.5, 119.5 - y_px)) == pytest.approx(
        expected_deg, abs=0.05
    )


def test_sky_starts_at_the_horizon():
    ground = Ground(np.full((8, 8, 3), 50, np.uint8), 1.0)
    image = Renderer(ground, CAMERA).render(Pose(0, 0, 100, pitch_deg=60))
    horizon_px = round(119.5 - 100 * math.tan(math.radians(30)))
    assert (image[: horizon_px - 1] == SKY_BGR).all()
    assert (image[horizon_px + 1 :] == 50).all()


def test_fine_stripes_far_away_turn_grey_instead_of_aliasing():
    stripes = np.tile(np.array([[0], [200]], np.uint8), (1000, 2000))
    image = Renderer(Ground(stripes, 0.25, -250, 480), CAMERA).render(Pose(0, 0, 10, 0, 60))
    assert image[-40:].std() > 40
    assert np.abs(image[68:85, 100:220].astype(int) - 100).max() <= 2


def test_a_ridge_hides_what_is_behind_it():
    samples_m = np.zeros((1, 100))
    samples_m[0, 20:30] = 80.0  # from 205 m to 295 m east
    rays_ned = np.array([[0, 1, 0.1], [0, 1, 0.05], [0, 1, -0.1], [0, 0, 1.0]])
    inverse = inverse_lengths(Terrain(samples_m, 0.0, 0.0, 10.0), 0, 0, 100, rays_ned)
    # The first ray meets the face where 100 - 0.1 x = 8 (x - 195); the second clears the top.
    assert 1 / inverse[[0, 1, 3]] == pytest.approx([1660 / 8.1, 2000, 100], rel=0.01)
    assert inverse[2] <= 0


def test_grain_appears_only_close_up_and_stays_on_the_ground():
    renderer = Renderer(Ground(np.full((8, 8), 120, np.uint8), 0.5), CAMERA, grain=True)
    assert renderer.render(Pose(0, 0, 100)).std() == 0
    here, moved = (renderer.render(Pose(east_m, 0, 2)).astype(int) for east_m in (0, 0.2))
    assert here.std() > 5
    assert np.abs(here[:, 10:] - moved[:, :-10]).max() <= 2
