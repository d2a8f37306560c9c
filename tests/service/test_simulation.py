import math
from dataclasses import replace

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pilotage.engines.errors import InputError
from pilotage.maps.geodesy import Bounds, MapFrame
from pilotage.maps.terrain import Terrain
from pilotage.service.flightlog.defaults import Thermal
from pilotage.service.flightlog.effects import NO_EFFECTS, Effects, SimulatedCamera
from pilotage.service.flightlog.ground import Ground
from pilotage.service.flightlog.render import Pose, Renderer
from pilotage.service.flightlog.sensors import PERFECT_SENSORS, Sensors
from pilotage.service.flightlog.simulation import simulate_flight
from pilotage.service.flightlog.survey import fitting_height_m, survey_pattern, view_radius_m
from pilotage.service.flightlog.trajectory import PARKED_HEIGHT_M, Plan, Trajectory
from pilotage.service.localization.camera import Camera
from pilotage.service.localization.records import Datum

CAMERA = Camera(160, 120, 100.0, 100.0, 79.5, 59.5)
PICTURE = cv2.blur(np.random.default_rng(0).integers(0, 256, (400, 400, 3), np.uint8), (3, 3))
GROUND = Ground(PICTURE, 1.0, -200.0, 200.0, MapFrame(47.0, 8.0))
EAST_THEN_NORTH = [(0.0, 0.0), (300.0, 0.0), (300.0, 300.0)]
RISING_EAST = Terrain(np.array([[500.0, 560.0]]), -150.0, 0.0, 300.0)  # 60 m over the first leg
ABOVE = Pose(0, 0, 100)


def flown(trajectory, step_s=0.5):
    return [trajectory.at(time_s) for time_s in np.arange(0, trajectory.duration_s, step_s)]


def capture(pose=ABOVE, later=None, ground=GROUND, **effects):
    lens = SimulatedCamera(Renderer(ground, CAMERA), replace(NO_EFFECTS, **effects))
    return lens.capture(0.0, pose, later)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    waypoints=st.lists(st.tuples(st.integers(-150, 150), st.integers(-150, 150)), max_size=4),
    speed_m_s=st.floats(5, 25),
    take_off=st.booleans(),
    land=st.booleans(),
)
def test_any_path_keeps_its_limits(waypoints, speed_m_s, take_off, land):
    plan = Plan([(-200, 0), (-160, 0), *waypoints], 30, speed_m_s, take_off=take_off, land=land)
    truths = flown(Trajectory(plan, Ground(PICTURE, 1.0)))
    places_m = np.array([(t.pose.east_m, t.pose.north_m, t.pose.altitude_m) for t in truths])
    velocities = np.array([(t.east_m_s, t.north_m_s, t.up_m_s) for t in truths])
    turns_deg = np.diff(np.unwrap([t.pose.yaw_deg for t in truths], period=360))
    assert np.linalg.norm(velocities, axis=1).max() <= speed_m_s + 1e-6
    assert np.linalg.norm(np.diff(velocities, axis=0), axis=1).max() <= 3.0 * 0.5 + 1e-6
    assert np.abs(turns_deg).max() <= 60 * 0.5 + 1e-6
    assert np.diff(places_m, axis=0) / 0.5 == pytest.approx(
        (velocities[1:] + velocities[:-1]) / 2, abs=0.1
    )
    assert places_m[:, 2].min() >= PARKED_HEIGHT_M - 1e-6


def test_a_straight_leg_is_flown_at_speed_with_the_nose_ahead():
    trajectory = Trajectory(Plan(EAST_THEN_NORTH), GROUND)
    early, late = trajectory.at(10), trajectory.at(45)
    assert trajectory.duration_s == pytest.approx(50)
    assert (early.pose.east_m, early.pose.north_m, early.east_m_s) == pytest.approx((120, 0, 12))
    assert (early.pose.yaw_deg, late.pose.yaw_deg) == pytest.approx((90, 0), abs=0.01)
    assert early.reference == pytest.approx((47.0, 8 + 120 / 76_056), abs=1e-6)


def test_a_fixed_camera_tilts_with_drag_and_banks_into_a_turn():
    trajectory = Trajectory(Plan(EAST_THEN_NORTH, gimbal=False, camera_pitch_deg=30), GROUND)
    nose_down_deg = math.degrees(math.atan(0.14 * 12 / 9.81))
    cruise = trajectory.at(10).pose
    assert (cruise.roll_deg, cruise.pitch_deg) == pytest.approx((0, 30 - nose_down_deg), abs=0.01)
    assert trajectory.at(25).pose.roll_deg < -10  # left wing down in a left turn


def test_altitude_stays_constant_between_take_off_and_landing_on_a_hill():
    trajectory = Trajectory(Plan(EAST_THEN_NORTH, take_off=True, land=True), GROUND, RISING_EAST)
    start, cruise, end = map(trajectory.at, (0, 80, trajectory.duration_s))
    assert (cruise.pose.altitude_m, cruise.above_ground_m) == pytest.approx((620, 60))
    assert (end.pose.east_m, end.pose.north_m) == pytest.approx((300, 300))
    for parked in (start, end):
        assert (parked.above_ground_m, parked.up_m_s) == pytest.approx((0.3, 0), abs=1e-3)


def test_a_plan_that_cannot_be_flown_is_refused():
    with pytest.raises(InputError, match="rises 10 m above"):
        Trajectory(Plan(EAST_THEN_NORTH, height_m=50), GROUND, RISING_EAST)
    for waypoints in ([(0, 0)], [(0, 0), (0, 0)], [(0, 0), (1e6, 0)], [(0, 0), (math.inf, 0)]):
        with pytest.raises(InputError, match="would last"):
            Trajectory(Plan(waypoints), GROUND)


@settings(derandomize=True, deadline=None)
@given(st.floats(50, 20_000), st.floats(50, 20_000), st.floats(10, 50_000) | st.just(math.inf))
def test_a_survey_keeps_the_view_on_the_raster(width_m, depth_m, length_m):
    bounds_m = Bounds(0, 0, width_m, depth_m)
    height_m = fitting_height_m(bounds_m, CAMERA)
    path_m = np.array(survey_pattern(bounds_m, CAMERA, height_m, length_m))
    margins_m = np.minimum(path_m, (width_m, depth_m) - path_m)
    assert margins_m.min() >= view_radius_m(CAMERA, height_m) - 1e-6
    assert 0 < np.linalg.norm(np.diff(path_m, axis=0), axis=1).sum() <= length_m + 1e-6


def test_biases_are_added_to_the_truth():
    truth = Trajectory(Plan(EAST_THEN_NORTH), GROUND).at(10)
    errors = replace(PERFECT_SENSORS, compass_bias_deg=10, mount_roll_deg=2, mount_pitch_deg=-1)
    attitude = Sensors(errors).attitude(truth)
    reported_deg = (attitude.roll_deg, attitude.pitch_deg, attitude.yaw_deg)
    assert reported_deg == pytest.approx((2, -1, 100), abs=0.01)
    assert Sensors(replace(errors, heading=False)).attitude(truth).yaw_deg is None


@pytest.mark.parametrize(
    ("datum", "metres"),
    [(Datum.GROUND, 66), (Datum.RANGEFINDER, 66), (Datum.TAKEOFF, 132), (Datum.SEA_LEVEL, 632)],
)
def test_each_datum_measures_from_its_own_zero(datum, metres):
    trajectory = Trajectory(Plan(EAST_THEN_NORTH), GROUND, RISING_EAST)
    errors = replace(PERFECT_SENSORS, height_scale=1.1, datum=datum)
    height = Sensors(errors, trajectory.takeoff_altitude_m).height(trajectory.at(40))
    assert (height.metres, height.datum) == (pytest.approx(metres), datum)


def test_attitude_noise_is_smooth_and_of_the_stated_size():
    truth = Trajectory(Plan(EAST_THEN_NORTH), GROUND).at(0)
    sensors = Sensors(replace(PERFECT_SENSORS, attitude_noise_deg=0.2))
    rolls_deg = [sensors.attitude(replace(truth, time_s=i / 10)).roll_deg for i in range(3000)]
    assert np.std(rolls_deg) == pytest.approx(0.2, rel=0.2)
    assert np.diff(rolls_deg).std() < 0.02


def test_without_effects_a_capture_is_the_rendering():
    assert np.array_equal(capture(), Renderer(GROUND, CAMERA).render(ABOVE))


def test_each_effect_has_its_stated_size():
    grey = Ground(np.full((8, 8), 100, np.uint8), 1.0)
    assert capture(ground=grey, noise=5).std() == pytest.approx(5, rel=0.03)
    assert capture(ground=grey, vignetting=0.4)[[0, 60], [0, 80]] == pytest.approx([60, 100], abs=1)
    assert capture(ground=grey, exposure_drift=0.3).mean() != 100
    assert capture(visibility_m=100)[..., 1].std() < 0.03 * capture()[..., 1].std()
    assert capture(blur_px=2).std() < 0.6 * capture().std()


def test_motion_blur_lies_along_the_motion_and_moves_nothing():
    dot = np.zeros((400, 400), np.uint8)
    dot[199:201, 199:201] = 255
    streak = capture(later=Pose(8, 0, 100), ground=Ground(dot, 1.0, -200.0, 200.0))
    rows, columns = np.nonzero(streak)
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == (59, 60, 75, 84)


def test_thermal_frames_are_16_bit_and_of_opposite_polarity():
    white, black = (capture(thermal=polarity) for polarity in Thermal)
    assert (white.dtype, white.shape) == (np.uint16, (120, 160))
    assert np.corrcoef(white.ravel(), black.ravel())[0, 1] < -0.999


def test_a_flight_repeats_with_its_seed():
    def fly(seed):
        plan = Plan([(0, 0), (12, 0)])
        return simulate_flight(GROUND, CAMERA, plan, rate_hz=2, effects=Effects(), seed=seed)

    flight = fly(1)
    assert [truth.time_s for truth, _ in flight] == [0, 0.5, 1]
    assert len(flight) == 3
    for (_, first), (_, again), (_, other) in zip(flight, flight, fly(2), strict=True):
        assert np.array_equal(first.image, again.image)
        assert not np.array_equal(first.image, other.image)
        assert first.attitude == again.attitude != other.attitude
