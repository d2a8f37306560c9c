import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pilotage.maps.geodesy import MapFrame, distance_m

frames = st.builds(MapFrame, st.floats(-85, 85), st.floats(-180, 180))
offsets_m = st.floats(-300e3, 300e3)
seeded = settings(derandomize=True, deadline=None, max_examples=50)


@seeded
@given(frames, offsets_m, offsets_m)
def test_positions_survive_the_round_trip(frame, east_m, north_m):
    back_m = frame.to_grid(*frame.to_geodetic(east_m, north_m))
    assert back_m == pytest.approx((east_m, north_m), abs=1e-3)


@seeded
@given(frames, offsets_m, offsets_m, st.floats(0, math.tau))
def test_grid_metres_are_true_metres(frame, east_m, north_m, angle):
    there = frame.to_geodetic(east_m + 100 * math.sin(angle), north_m + 100 * math.cos(angle))
    assert distance_m(*frame.to_geodetic(east_m, north_m), *there) == pytest.approx(100, abs=0.12)


@seeded
@given(frames, offsets_m, offsets_m)
def test_true_north_has_the_grid_bearing_minus_convergence(frame, east_m, north_m):
    lat_deg, lon_deg = frame.to_geodetic(east_m, north_m)
    ahead_m = frame.to_grid(lat_deg + 1e-4, lon_deg)
    bearing_deg = math.degrees(math.atan2(ahead_m[0] - east_m, ahead_m[1] - north_m))
    assert bearing_deg == pytest.approx(-frame.convergence_deg(east_m, north_m), abs=1e-3)


def test_convergence_takes_arrays_and_follows_the_textbook():
    frame = MapFrame(60, 10)
    east_m, north_m = frame.to_grid(np.array([60.0, 60.0]), np.array([11.0, 9.0]))
    expected_deg = np.array([1, -1]) * math.sin(math.radians(60))
    assert frame.convergence_deg(east_m, north_m) == pytest.approx(expected_deg, abs=1e-3)


def test_a_frame_centres_on_the_antimeridian():
    frame = MapFrame.centred_on(np.array([-17.0, -16.8]), np.array([179.9, -179.9]))
    assert distance_m(frame.origin_lat_deg, frame.origin_lon_deg, -16.9, 180) < 20
