"""One good flight, damaged in named ways."""

import math
from dataclasses import replace

import numpy as np
import pytest
from pilotage.maps.synthetic import PERIODS_M
from pilotage.service.flightlog.score import SIMULATED, score
from pilotage.service.localization.records import Attitude, Datum, Height, Place, Reason, Status

FAULT = range(10, 16)  # three seconds


def damaged(frames, damage, indices=FAULT):
    return [
        (truth, replace(seen, **damage(seen)) if index in indices else seen)
        for index, (truth, seen) in enumerate(frames)
    ]


def statuses(outcomes):
    return {each.estimate.status for each in outcomes}


def dark_noise(seen):
    return np.random.default_rng(int(seen.time_s * 10)).normal(8, 1, seen.image.shape).astype("u1")


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda seen: {"image": dark_noise(seen)}, Reason.NO_TEXTURE),
        (lambda seen: {"image": np.full_like(seen.image, 255)}, Reason.NO_TEXTURE),
        (lambda seen: {"image": None}, Reason.BAD_FRAME),
        (lambda seen: {"image": seen.image[:100]}, Reason.BAD_FRAME),
        (lambda seen: {"attitude": None}, Reason.NO_ATTITUDE),
        (lambda seen: {"attitude": Attitude(math.nan, 0, 0)}, Reason.NO_ATTITUDE),
        (lambda seen: {"attitude": Attitude(0, 110, 90)}, Reason.TOO_OBLIQUE),
    ],
    ids=["covered lens", "cloud", "no frame", "wrong size", "attitude dropout", "NaN", "sky"],
)
def test_it_coasts_through_a_short_fault(site, cruise, damage, reason):
    outcomes = site.fly(damaged(cruise[:20], damage))
    during = [each.estimate for each in outcomes[FAULT.start : FAULT.stop]]
    assert {(each.status, each.reason) for each in during} == {(Status.COASTING, reason)}
    assert np.all(np.diff([each.place.sigma_m for each in during]) > 0)
    assert statuses(outcomes[FAULT.stop :]) == {Status.FIX}
    assert score(outcomes, SIMULATED).wrong == 0


@pytest.mark.parametrize("changing_rows", [0, 12, 270], ids=["exact", "with a clock", "with noise"])
def test_a_frozen_camera_gives_no_fix_and_then_no_position(site, cruise, changing_rows):
    rng = np.random.default_rng(0)

    def freeze(_):
        image = cruise[9][1].image.copy()
        image[:changing_rows] += rng.integers(0, 4, image[:changing_rows].shape, "u1")
        return {"image": image}

    outcomes = site.fly(damaged(cruise[:36], freeze, range(10, 30)))
    assert {each.estimate.reason for each in outcomes[10:30]} == {Reason.FROZEN_FRAME}
    assert statuses(outcomes[25:30]) == {Status.NONE}
    assert max(each.estimate.place.sigma_m for each in outcomes if each.estimate.place) <= 15
    assert statuses(outcomes[31:]) == {Status.FIX}
    assert score(outcomes, SIMULATED).wrong == 0


def test_the_sigma_limit_is_a_setting(site, cruise):
    outcomes = site.fly(damaged(cruise[:16], lambda _: {"image": None}), max_sigma_m=4)
    assert [outcomes[i].estimate.status for i in (10, 15)] == [Status.COASTING, Status.NONE]


def test_loud_noise_is_not_taken_for_motion(site, cruise):
    rng = np.random.default_rng(0)
    outcomes = site.fly(
        damaged(cruise[:20], lambda seen: {"image": rng.integers(0, 255, seen.image.shape, "u1")})
    )
    during = [each.estimate for each in outcomes[FAULT.start : FAULT.stop]]
    assert {(each.status, each.velocity) for each in during} == {(Status.COASTING, None)}


@pytest.mark.parametrize(
    "damage",
    [
        lambda seen: {"height": None},
        lambda seen: {"height": Height(math.inf, Datum.GROUND)},
        lambda seen: {"height": Height(3.0, Datum.RANGEFINDER)},
        lambda seen: {"height": Height(-40.0, Datum.TAKEOFF)},
        lambda seen: {"attitude": replace(seen.attitude, yaw_deg=None)},
        lambda seen: {"attitude": replace(seen.attitude, yaw_deg=seen.attitude.yaw_deg + 70)},
        lambda seen: {"gnss": Place(200.0, math.nan, 1.0)},
    ],
    ids=[
        "no height",
        "infinite",
        "false echo",
        "other datum",
        "no compass",
        "compass jump",
        "GNSS",
    ],
)
def test_tracking_outlasts_a_failing_sensor(site, cruise, damage):
    result = score(site.fly(damaged(cruise[:22], damage)), SIMULATED)
    assert (result.fixes, result.wrong) == (22, 0)


def test_a_false_first_height_is_given_up(site, cruise):
    frames = damaged(cruise[:5], lambda _: {"height": Height(0.0, Datum.GROUND)}, [0])
    assert statuses(site.fly(frames)[2:]) == {Status.FIX}


@pytest.mark.parametrize("read_m", [15.0, -20.0])
def test_a_start_in_the_air_beyond_a_hilltop_launch(site, cruise, read_m):
    """The ground is 100 m down, though the barometer has the aircraft near its take-off height."""
    frames = damaged(cruise[:30], lambda _: {"height": Height(read_m, Datum.TAKEOFF)}, range(30))
    truth, seen = frames[0]
    frames[0] = truth, replace(seen, gnss=Place(*truth.reference, 1.0))
    outcomes = site.fly(frames)
    assert score(outcomes, SIMULATED).wrong == 0
    assert statuses(outcomes[-15:]) == {Status.FIX}


def test_a_blind_gap_in_the_climb_leaves_the_height_right(site):
    frames = site.frames([(0.0, 0.0), (5.0, 0.0)], plan={"take_off": True}, rate_hz=4)[:52]
    silence = {"height": None, "attitude": None}
    outcomes = site.fly(damaged(frames, lambda _: silence, range(24, 44)))
    true_m = frames[46][0].above_ground_m
    assert outcomes[46].estimate.above_ground_m == pytest.approx(true_m, rel=0.15)


def test_a_numerical_fault_costs_only_that_frame(site, cruise, monkeypatch):
    localizer = site.localizer()
    localizer.process(cruise[0][1])
    with monkeypatch.context() as patch:
        patch.setattr(np.linalg, "inv", lambda _: np.linalg.cholesky(-np.eye(2)))
        assert localizer.process(cruise[1][1]).reason is Reason.BAD_FRAME
    assert localizer.process(cruise[2][1]).status is Status.FIX


def test_with_no_height_ever_it_refuses(site, cruise):
    outcomes = site.fly(damaged(cruise[:3], lambda _: {"height": None}, range(3)))
    assert {each.estimate.reason for each in outcomes} == {Reason.NO_HEIGHT}


@pytest.mark.parametrize("jump_s", [-1000.0, -0.5, 4.0, 1e9])
def test_a_time_jump_costs_at_most_one_frame(site, cruise, jump_s):
    frames = damaged(cruise[:18], lambda seen: {"time_s": seen.time_s + jump_s}, range(10, 18))
    result = score(site.fly(frames), SIMULATED)
    assert result.fixes >= 17 and result.wrong == 0


def test_it_recovers_from_a_jump_in_place(site, cruise):
    elsewhere = site.frames([(100.0, -150.0), (190.0, -150.0)], rate_hz=2.0)[:8]
    later = [(truth, replace(seen, time_s=seen.time_s + 5)) for truth, seen in elsewhere]
    outcomes = site.fly(cruise[:10] + later)
    assert outcomes[10].estimate.status is Status.NONE
    assert statuses(outcomes[11:]) == {Status.FIX}
    assert score(outcomes, SIMULATED).wrong == 0
    assert [outcomes[i].estimate.relocations for i in (9, -1)] == [0, 1]


def test_leaving_the_map_and_returning(site):
    frames = site.frames([(180.0, 0.0), (430.0, 0.0), (430.0, 40.0), (180.0, 40.0)])
    outcomes = site.fly(frames)
    outside = [o for (t, _), o in zip(frames, outcomes, strict=True) if t.pose.east_m > 400]
    assert {(o.estimate.status, o.estimate.reason) for o in outside} == {
        (Status.COASTING, Reason.OFF_MAP)
    }
    assert max(each.error_m for each in outcomes) < 6
    assert statuses(outcomes[-6:]) == {Status.FIX}


def test_a_minute_at_rest_stays_put(site):
    truth, seen = site.frames(plan={"take_off": True}, rate_hz=0.01)[0]
    rng = np.random.default_rng(0)
    frames = [
        (
            truth,
            replace(
                seen,
                time_s=tick / 10,
                image=seen.image + rng.integers(0, 2, seen.image.shape, "u1"),
                gnss=Place(*truth.reference, 1.0),
            ),
        )
        for tick in range(600)
    ]
    last = site.fly(frames)[-1]
    assert last.error_m < 0.5 and last.estimate.place.sigma_m < 2


def test_other_ground_gives_no_fix(site, make_site):
    assert statuses(site.fly(make_site(seed=42).frames())) == {Status.NONE}


@pytest.mark.parametrize("landscape", PERIODS_M)
def test_repeating_ground_gives_a_refusal(make_site, landscape):
    site = make_site(landscape, size_m=450)
    assert statuses(site.fly(site.frames([(-60.0, 20.0), (60.0, 20.0)]))) == {Status.NONE}


@pytest.mark.parametrize("pitch_deg", [15.0, 25.0])
def test_a_camera_that_tilts_more_than_it_says_gives_no_confident_position(site, pitch_deg):
    frames = site.frames([(-100.0, 0.0), (-40.0, 0.0)], plan={"camera_pitch_deg": pitch_deg})
    level = damaged(
        frames, lambda seen: {"attitude": replace(seen.attitude, pitch_deg=0.0)}, range(9)
    )
    claimed = [each for each in site.fly(level) if each.estimate.place]
    assert all(each.error_m < min(4 * each.estimate.place.sigma_m, 35) for each in claimed)
    assert bool(claimed) == (pitch_deg < 20)


def test_a_football_pitch_in_other_ground_proves_nothing(make_site):
    site = make_site(size_m=360, seed=50_003)  # it has a pitch at 57 m west and 18 m south
    image, ground = site.ground.image, site.ground
    rows, columns = np.indices(image.shape) * ground.gsd_m
    pitch = np.hypot(ground.west_m + columns + 57, ground.north_m - rows + 18) < 55
    elsewhere = replace(site, ground=replace(ground, image=np.where(pitch, image, image.T[::-1])))
    path, plan = [(-57.0, -18.0), (-50.0, -18.0)], {"height_m": 130}
    assert statuses(site.fly(site.frames(path, plan=plan))) == {Status.FIX}
    assert statuses(elsewhere.fly(elsewhere.frames(path, plan=plan))) == {Status.NONE}
