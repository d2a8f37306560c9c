"""The real daemon steers the real flight stacks, in real time. See docs/flight-tests.md."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).resolve().parents[1]
PARAMETERS = TESTS.parent / "deploy" / "params"

MAX_RMS_M = 3.0
MAX_OFF_TRACK_M = 10.0  # a tenth of what GNSS is wrong by
MAX_ALARM_S = 5.0

# The simulator, the daemon's mode, its link.output, and the shipped parameters.
RIGS = {
    "copter-odometry": ("arducopter", "failover", "auto", "ardupilot-odometry.param"),
    "copter-gps-input": ("arducopter", "feed", "gps_input", "ardupilot-gps-input.param"),
    "px4-global-position": ("px4", "feed", "auto", "px4-global-position-sensor.params"),
    "px4-odometry": ("px4", "feed", "odometry", "px4-odometry.params"),
    "plane-odometry": ("arduplane", "failover", "auto", "ardupilot-odometry.param"),
}


@pytest.fixture
def fly(data_dir, tmp_path):
    def fly(rig, route):
        simulator, mode, output, parameters = RIGS[rig]
        setting = f"PILOTAGE_{simulator.upper()}"
        if not os.environ.get(setting):
            pytest.skip(f"set {setting} to the simulator, inside its build tree, to fly this test")
        options = {
            "binary": Path(os.environ[setting]).resolve(),
            "data": data_dir.resolve(),
            "folder": tmp_path,
            "parameters": PARAMETERS / parameters,
            "mode": mode,
            "output": output,
        }
        if models := os.environ.get("PILOTAGE_MODELS"):
            options["models"] = Path(models).resolve()
        isolated = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
        arguments = [f"--{name}={value}" for name, value in options.items()]
        command = [*isolated, sys.executable, "-m", "sitl.fly", simulator, route, *arguments]
        subprocess.run(command, cwd=TESTS, check=True)
        figures = json.loads((tmp_path / "figures.json").read_text())
        print(rig, route, figures, "Logs are in", tmp_path)
        assert figures["daemon_exit"] is None
        assert figures["false_alarms"] == 0
        return figures

    return fly


def assert_surveyed_and_landed(figures):
    assert figures["failsafes"] == []
    assert figures["stopped"] is None
    assert figures["flown_m"] > 2000
    assert figures["landed"]
    assert figures["longest_silence_s"] < 1
    assert figures["rms_m"] <= MAX_RMS_M


def assert_alarmed(figures):
    assert figures["alarm_after_s"] is not None
    assert figures["alarm_after_s"] <= MAX_ALARM_S


def assert_held_its_track(figures):
    # Both estimators reject a jump for up to 10 s, and only then give in to it.
    assert figures["false_gnss_s"] > 15
    assert figures["off_track_m"] <= MAX_OFF_TRACK_M


@pytest.mark.parametrize("rig", ["copter-odometry", "px4-global-position"])
def test_default_output_surveys_without_gnss_and_ignores_a_false_one(fly, rig):
    figures = fly(rig, "survey")
    assert_surveyed_and_landed(figures)
    assert figures["from_home_m"] <= MAX_OFF_TRACK_M
    assert_alarmed(figures)
    assert_held_its_track(figures)


@pytest.mark.parametrize("rig", ["copter-gps-input", "px4-odometry"])
def test_other_output_surveys_without_gnss(fly, rig):
    figures = fly(rig, "survey-only")
    assert_surveyed_and_landed(figures)
    assert figures["from_home_m"] <= MAX_OFF_TRACK_M


@pytest.mark.parametrize("rig", ["copter-gps-input", "px4-odometry"])
def test_other_output_sounds_the_alarm_on_false_gnss(fly, rig):
    assert_alarmed(fly(rig, "false-gnss-only"))


def test_plane_surveys_without_gnss_and_ignores_a_false_one(fly):
    figures = fly("plane-odometry", "plane-survey")
    assert_surveyed_and_landed(figures)
    assert_alarmed(figures)
    assert_held_its_track(figures)
