import re
import shutil

import numpy as np
import pytest
from pilotage.engines.errors import InputError
from pilotage.maps.geodesy import distance_m
from pilotage.service.flightlog.trajectory import Plan, Trajectory
from pilotage.service.footage.autopilot_log import read_autopilot_log
from pilotage.service.footage.mounting import Mounting
from pilotage.service.footage.sync import PAIR_S, find_sync
from pilotage.service.footage.track import Channel
from pilotage.service.localization.camera import Camera
from pilotage.service.localization.records import Datum, Height

from .conftest import WINDING
from .writers import dataflash, tlog, write_video

CAMERA = Camera.from_hfov(384, 216, 80.0)
RATE_HZ, FIRST_FRAME = 1 / PAIR_S, 5
HERE = (-29.3978853, -51.9403479)
TURNING = [(step / 10, (4.0, -6.0, 340.0 + step), 80.0 + step, HERE) for step in range(40)]


@pytest.fixture(scope="module")
def states(town):
    """Of an aircraft that leans into its turns, with a compass 3 degrees out."""
    path = Trajectory(Plan(WINDING, height_m=100.0, gimbal=False), town.ground, None)
    truths = map(path.at, np.arange(0, path.duration_s, 0.1).tolist())
    return [
        (t.time_s, (t.pose.roll_deg, t.pose.pitch_deg, t.pose.yaw_deg + 3), 102.0, t.reference)
        for t in truths
    ]


def images(town, **plan):
    return [seen.image for _, seen in town.frames(WINDING, CAMERA, RATE_HZ, plan)][FIRST_FRAME:]


@pytest.fixture(scope="module")
def fixed_images(town):
    return images(town, gimbal=False)


@pytest.fixture
def read(tmp_path):
    def written(content):
        (tmp_path / "log").write_bytes(content)
        return read_autopilot_log(tmp_path / "log")

    return written


@pytest.mark.parametrize("form", [tlog, dataflash])
def test_a_log_is_read_between_its_samples_and_not_across_a_gap(read, form):
    log = read(form(TURNING[:25] + TURNING[35:]))
    roll_deg, pitch_deg, yaw_deg = log.mounts[Mounting.FIXED].at(1.95)
    assert (roll_deg, pitch_deg, yaw_deg % 360) == pytest.approx((4, -6, 359.5), abs=0.01)
    assert log.mounts[Mounting.LEVEL].at(1.95)[:2] == [0, 0]
    assert log.track.height(1.95) == Height(pytest.approx(99.5, abs=0.01), Datum.TAKEOFF)
    assert log.track.position(1.95) == pytest.approx(HERE, abs=1e-7)
    assert [log.mounts[Mounting.FIXED].at(time_s) for time_s in (-1, 3, 5)] == [None] * 3


def test_a_gimbal_and_a_rangefinder_in_a_dataflash_log(read):
    log = read(dataflash(TURNING, gimbal_pitch_deg=-70, range_m=60))
    assert log.mounts[Mounting.GIMBAL].at(0.5) == pytest.approx((0, 20, 355), abs=0.01)
    assert log.track.height(0.5) == Height(pytest.approx(59.5, abs=0.1), Datum.RANGEFINDER)


def test_a_radio_s_delays_and_noise_do_not_move_the_samples(read):
    rng = np.random.default_rng(0)
    whole = tlog(TURNING, lag_s=lambda: rng.uniform(0.0, 0.4))
    log = read(whole[:1500] + rng.bytes(300) + whole[1530:-7])
    assert log.mounts[Mounting.FIXED].at(3.0)[2] == pytest.approx(370, abs=0.01)
    assert len(log.mounts[Mounting.FIXED]) >= 38


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "no attitude"), (b"text" * 99, "no attitude"), (b"ULog\x01\x125", "PX4 ULog")],
)
def test_what_is_no_log_is_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_a_damaged_dataflash_log_is_read_in_part_or_refused(read, capfd):
    whole, rng, lengths = dataflash(TURNING[:8]), np.random.default_rng(0), []
    for _ in range(40):
        damaged = np.frombuffer(whole, np.uint8)[: rng.integers(400, len(whole))].copy()
        damaged[rng.integers(3, len(damaged), 4)] = rng.integers(0, 256, 4)
        try:
            lengths.append(len(read(damaged.tobytes()).mounts[Mounting.FIXED]))
        except InputError:
            lengths.append(0)
    assert min(lengths) == 0 and max(lengths) > 4
    assert capfd.readouterr().out == ""


def test_recorded_logs(data_dir):
    survey = read_autopilot_log(data_dir / "telemetry/sitl-copter-survey-100m.tlog")
    assert survey.duration_s == pytest.approx(120, abs=1)
    assert survey.mounts[Mounting.GIMBAL].at(60)[:2] == pytest.approx((0, 0), abs=2)
    assert survey.track.height(60).metres == pytest.approx(100, abs=2)
    assert distance_m(*survey.track.position(60), -35.363261, 149.165230) < 450

    radio = read_autopilot_log(data_dir / "telemetry/real-copter-dronekit-2015.tlog")
    # As many as pymavlink's own reader finds, on both sides of a reboot.
    assert len(radio.mounts[Mounting.FIXED]) == 2829
    assert radio.duration_s == pytest.approx(1049, abs=2)
    assert radio.track.heights[Datum.TAKEOFF].values.max() == pytest.approx(13, abs=1)

    parked = read_autopilot_log(data_dir / "telemetry/real-plane-ground-2012.tlog")
    assert parked.track.position(3) is None


def test_a_video_finds_its_place_in_a_tlog(replayed, states, fixed_images, tmp_path):
    (tmp_path / "flight.tlog").write_bytes(tlog(states))
    (tmp_path / "camera.json").write_text('{"width": 1920, "height": 1080, "hfov_deg": 80}')
    result = replayed(write_video(tmp_path / "flight.avi", fixed_images, RATE_HZ), "--rate-hz", 1)
    offset_s = float(re.search(r"Offset: (\S+) s, by the turns", result.log)[1])
    assert offset_s == pytest.approx(FIRST_FRAME / RATE_HZ, abs=0.06)
    assert "Mount: fixed" in result.log
    assert result.fix_share > 0.8
    assert max(result.errors_m) < 6


def test_a_video_with_a_dataflash_log_and_a_given_offset(replayed, states, fixed_images, tmp_path):
    (tmp_path / "00000007.BIN").write_bytes(dataflash(states))
    video = write_video(tmp_path / "GOPR0001.avi", fixed_images[:12], RATE_HZ)
    options = "--log", tmp_path / "00000007.BIN", "--hfov-deg", 80, "--mount", "fixed"
    result = replayed(video, *options, "--pitch-deg", 0, "--offset-s", FIRST_FRAME / RATE_HZ)
    assert result.fix_share > 0.8
    assert max(result.errors_m) < 6
    shutil.rmtree(tmp_path / "out")
    assert "misses the log" in replayed(video, *options, "--pitch-deg", 0, "--offset-s", 500).log


def timed(images):
    return [(index / RATE_HZ, image) for index, image in enumerate(images)]


def test_a_gimbal_that_the_log_knows_nothing_of_is_found(town, states, read):
    frames = timed(images(town, camera_pitch_deg=25.0))
    found = find_sync(frames, CAMERA, read(tlog(states)).mounts, None, None)
    assert found.mounting is Mounting.LEVEL
    assert found.offset_s == pytest.approx(FIRST_FRAME / RATE_HZ, abs=0.1)
    assert found.tilt_deg == pytest.approx((0, 25), abs=2)


@pytest.mark.parametrize("flight", ["flown twice", "backward"])
def test_no_offset_is_claimed_unless_just_one_fits(states, fixed_images, flight):
    times_s = [state[0] for state in states]
    samples = [(time_s, *state[1]) for time_s, state in zip(times_s, states[::-1], strict=True)]
    if flight == "flown twice":
        samples = [(start_s + state[0], *state[1]) for start_s in (0, 100) for state in states]
    mounts = {Mounting.FIXED: Channel(samples, degrees=True)}
    assert find_sync(timed(fixed_images), CAMERA, mounts, 0.0, None) is None
