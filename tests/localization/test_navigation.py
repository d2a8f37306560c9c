"""Whole flights with nothing broken, over every geometry that is promised."""

from dataclasses import replace

import numpy as np
import pytest
from pilotage.maps.synthetic import Landscape
from pilotage.service.flightlog.effects import Effects, Thermal
from pilotage.service.flightlog.score import SIMULATED, Outcome, score
from pilotage.service.flightlog.sensors import SensorErrors
from pilotage.service.localization.camera import Camera
from pilotage.service.localization.records import Datum, Place, Prior, Reason, Source, Status

SHORT = [(-60.0, 20.0), (60.0, 20.0)]


def assert_navigates(outcomes, share=0.9, rms_m=3.0):
    result = score(outcomes, SIMULATED)
    assert result.wrong == 0
    assert result.fixes >= share * result.frames
    assert result.rms_error_m < rms_m


def test_it_starts_from_nothing_and_then_tracks(site, cruise):
    outcomes = site.fly(cruise)
    assert_navigates(outcomes, share=1.0)
    assert [each.estimate.source for each in outcomes[:2]] == [Source.GRAPH, Source.TRACK]


def test_velocity_comes_from_the_pictures(site, cruise):
    for (truth, _), outcome in list(zip(cruise, site.fly(cruise), strict=True))[3:]:
        velocity = outcome.estimate.velocity
        assert velocity.east_m_s == pytest.approx(truth.east_m_s, abs=1.2)
        assert velocity.north_m_s == pytest.approx(truth.north_m_s, abs=1.2)


def test_a_replay_repeats_exactly(site, cruise):
    first, second = ([each.estimate.place for each in site.fly(cruise[:12])] for _ in range(2))
    assert first == second


def test_a_late_search_is_carried_forward(site, cruise):
    localizer = site.localizer()
    assert localizer.track(cruise[0][1]).reason is Reason.SEARCHING
    request = localizer.search_request()
    for _, seen in cruise[1:12]:
        assert localizer.track(seen).status is Status.NONE
    localizer.adopt(localizer.search(request))
    truth, seen = cruise[12]
    outcome = Outcome("", localizer.track(seen), truth.reference)
    assert outcome.estimate.status is Status.FIX and outcome.error_m < 4


def test_farmland_falls_back_to_qatm_by_itself(make_site):
    site = make_site(Landscape.FARMLAND)
    outcomes = site.fly(site.frames())
    assert_navigates(outcomes, share=0.8)
    assert next(o.estimate.source for o in outcomes if o.estimate.place) is Source.QATM


def test_it_learns_the_sensors_errors(site):
    errors = SensorErrors(10.0, 0.0, True, 0.1, 1.2, -1.0, 1.15, 0.1)
    square = [(-130, -130), (130, -130), (130, 130), (-130, 130), (-130, -130), (130, -130)]
    outcomes = site.fly(site.frames(square, errors=errors))
    assert_navigates(outcomes)
    learned = outcomes[-1].estimate.calibration
    assert learned.compass_deg == pytest.approx(-10, abs=1)
    assert learned.mount_roll_deg == pytest.approx(-1.2, abs=0.6)
    assert learned.mount_pitch_deg == pytest.approx(1.0, abs=0.6)
    assert learned.height_scale < 0.95
    assert outcomes[-1].estimate.above_ground_m == pytest.approx(100, abs=2)


@pytest.mark.parametrize("errors", [SensorErrors(heading=False), SensorErrors(180.0)])
def test_it_finds_a_heading_that_is_missing_or_reversed(site, errors):
    outcomes = site.fly(site.frames(errors=errors))
    assert_navigates(outcomes, share=0.8)
    assert outcomes[-1].estimate.heading_deg == pytest.approx(90, abs=1.5)


@pytest.mark.parametrize(
    ("camera", "plan"),
    [
        (Camera(480, 270, 300, 300, 243, 131, "pinhole", (-0.22, 0.05)), {"gimbal": False}),
        (Camera(640, 480, 230, 230, 318, 242, "fisheye", (-0.02, 0.004, 0, 0)), {"height_m": 70}),
        (Camera.from_hfov(640, 480, 85), {"camera_pitch_deg": 60, "height_m": 70}),
    ],
    ids=["distorted and fixed", "fisheye", "horizon in view"],
)
def test_lenses_and_mounts(site, camera, plan):
    frames = site.frames([(-200.0, 20.0), (-40.0, 20.0)], camera, plan=plan)
    assert_navigates(site.fly(frames, camera=camera), share=0.85)


@pytest.mark.parametrize("polarity", Thermal)
def test_a_16_bit_thermal_camera(site, polarity):
    frames = site.frames(SHORT, effects=Effects(blur_px=1.2, thermal=polarity))
    assert frames[0][1].image.dtype == np.uint16
    assert_navigates(site.fly(frames), share=0.8)


def test_acquisition_at_50_m(site):
    assert_navigates(site.fly(site.frames(plan={"height_m": 50}, rate_hz=2)), share=0.7)


def test_high_flight_uses_the_pyramid(make_site):
    site = make_site(size_m=2400, gsd_m=2.4)
    outcomes = site.fly(site.frames(SHORT, plan={"height_m": 1000}))
    assert_navigates(outcomes, rms_m=25)


@pytest.mark.parametrize(
    ("datum", "dem"),
    [
        (Datum.SEA_LEVEL, True),
        (Datum.TAKEOFF, True),
        (Datum.TAKEOFF, False),
        (Datum.RANGEFINDER, False),
    ],
)
def test_hills(make_site, datum, dem):
    site = make_site(relief_m=120.0, dem=dem)
    frames = site.frames(errors=SensorErrors(datum=datum), plan={"height_m": 120})
    outcomes = site.fly(frames)
    assert_navigates(outcomes, share=0.85)
    heights_m = [truth.above_ground_m for truth, _ in frames]
    assert np.ptp(heights_m) > 10
    assert outcomes[-1].estimate.above_ground_m == pytest.approx(heights_m[-1], abs=5)


def test_an_altitude_below_most_of_the_map_still_finds_the_valley(make_site):
    site = make_site(relief_m=700.0, dem=True)
    east_m, north_m = np.meshgrid(*[np.linspace(-200, 200, 9)] * 2)
    lowest = site.heights_m(east_m, north_m).argmin()
    start = east_m.flat[lowest], north_m.flat[lowest]
    frames = site.frames(
        [start, (start[0], start[1] + 8)],
        plan={"height_m": 90, "speed_m_s": 1.0},
        errors=SensorErrors(datum=Datum.SEA_LEVEL),
    )
    assert frames[0][0].pose.altitude_m - site.pack.terrain.median_m < 40
    outcomes = site.fly(frames)
    assert outcomes[-1].estimate.status is Status.FIX
    assert score(outcomes, SIMULATED).wrong == 0


def test_odometry_carries_the_launch_point_up_and_back_to_the_ground(site):
    plan = {"height_m": 60, "take_off": True, "land": True, "gimbal": False, "climb_m_s": 4}
    frames = site.frames([(0.0, 0.0), (60.0, 0.0)], plan=plan, rate_hz=5)
    truth, seen = frames[0]
    frames[0] = truth, replace(seen, gnss=Place(*truth.reference, 1.0))
    outcomes = site.fly(frames)
    assert max(each.error_m for each in outcomes) < 4
    assert outcomes[-1].estimate.reason is Reason.TOO_LOW
    fixed = (t for (t, _), o in zip(frames, outcomes, strict=True) if o.estimate.reason is None)
    assert min(truth.above_ground_m for truth in fixed) < 35


@pytest.mark.parametrize("off_m", [0, 250, 50_000])
def test_a_prior_may_be_wrong(site, cruise, off_m):
    lat_deg, lon_deg = cruise[0][0].reference
    prior = Prior(lat_deg + off_m / 111_000, lon_deg, 40)
    assert_navigates(site.fly(cruise[:4], prior=prior), share=1.0)


def test_the_handover_from_gnss_has_no_step(site, cruise):
    shift_deg = 9 / 111_000  # the map is 9 m south of where GNSS has it
    frames = []
    for truth, seen in cruise:
        truth = replace(truth, reference=(truth.reference[0] + shift_deg, truth.reference[1]))
        gnss = Place(*truth.reference, 1.0) if truth.time_s < 21 else None
        frames.append((truth, replace(seen, gnss=gnss)))
    outcomes = site.fly(frames)
    assert max(each.error_m for each in outcomes[10:]) < 2.5
    agreement = outcomes[-1].estimate.gnss
    assert agreement.settled and not agreement.alarm
