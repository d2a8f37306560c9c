"""`pilotage init` and `doctor`, against a video and a simulated autopilot."""

import json
import re
import shutil
import socket
import time
from contextlib import closing
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from pilotage.engines.errors import InputError
from pilotage.maps.build import build_pack
from pilotage.maps.geodesy import MapFrame
from pilotage.maps.synthetic import ORIGIN_LAT_DEG, ORIGIN_LON_DEG, World, write_geotiff
from pilotage.service.cli import init
from pilotage.service.cli.main import app
from pilotage.service.config import Config, StatusSettings
from pilotage.service.config_file import _fields, read_config
from pilotage.service.daemon_threads import Threads
from pilotage.service.demo.autopilot import Readings, SimulatedAutopilot
from pilotage.service.doctor import camera, machine
from pilotage.service.doctor.autopilot import check_autopilot
from pilotage.service.doctor.coverage import check_map
from pilotage.service.doctor.finding import Grade
from pilotage.service.flightlog.camera_file import write_camera
from pilotage.service.link.parameters import Output
from pilotage.service.link.probe import Findings
from pilotage.service.link.telemetry import Origin
from pilotage.service.link.transport import UdpPort
from pilotage.service.link.wire import Firmware
from pilotage.service.localization.camera import Camera
from pilotage.service.localization.records import Place
from pilotage.service.weights import open_models
from typer.testing import CliRunner

CAMERA = Camera(160, 120, 100.0, 100.0, 79.5, 59.5, "pinhole", (-0.1,))
PICTURE = np.random.default_rng(0).integers(0, 255, (120, 160, 3), np.uint8)
HEALTHY = Findings(
    None,
    firmware=Firmware.PX4,
    rates_hz={"ATTITUDE_QUATERNION": 50, "GPS_RAW_INT": 5},
    requested_hz={"ATTITUDE_QUATERNION": 50, "GPS_RAW_INT": 5, "DISTANCE_SENSOR": 10},
    output=Output.ODOMETRY,
    faults=[],
)


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def place(east_m, north_m):
    return Place(*MapFrame(ORIGIN_LAT_DEG, ORIGIN_LON_DEG).to_geodetic(east_m, north_m), 1.0)


def said(findings, grade):
    return " ".join(finding.text for finding in findings if finding.grade is grade)


@pytest.fixture(autouse=True)
def log_levels(caplog):
    """The commands quieten these two for the rest of their process; `caplog` puts them back."""
    for name in ("pilotage.service", "pilotage.engines"):
        caplog.set_level("NOTSET", name)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    imagery = write_geotiff(World(1), folder / "map.tif", 220)
    build_pack([imagery], folder / "site.pack", open_models(None), threads=1)
    write_camera(folder / "camera.json", CAMERA)
    video = cv2.VideoWriter(str(folder / "a.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 20, (160, 120))
    for shift in range(20):
        video.write(np.roll(PICTURE, shift, axis=0))
    video.release()
    return folder


@pytest.fixture
def config(site, tmp_path):
    run("init", "-o", tmp_path / "a.toml", "--data", site, "--link", tmp_path / "port")
    return read_config(tmp_path / "a.toml")


def test_init_shows_every_setting_with_its_true_default(tmp_path):
    path, source = tmp_path / "new" / "pilotage.toml", 'gst:v4l2src name="caméra\\1" ! jpegdec'
    run("init", "-o", path, "--source", source)
    plain = read_config(path)
    assert (plain.mode, plain.camera.source) == ("shadow", source)
    assert plain.recorder.folder == path.parent / "flights"

    path.write_text(re.sub(r"(?m)^#(?=\S)", "", path.read_text("utf-8")), "utf-8")
    full = read_config(path)
    examples = {"models": True, "launch": True, "prior": True}
    examples["link"] = {"system_id", "signing_key_file"}
    assert full.model_dump(exclude=examples) == plain.model_dump(exclude=examples)
    assert full.model_dump(exclude_unset=True) == full.model_dump()
    assert set(init.NOTES) <= set(dict(_fields(Config)))


def test_init_replaces_nothing_and_writes_nothing_wrong(tmp_path):
    (path := tmp_path / "pilotage.toml").write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        run("init", "-o", path)
    with pytest.raises(InputError, match="--link cannot be used"):
        run("init", "-o", tmp_path / "other.toml", "--link", "COM3")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("mode", ["shadow", "feed"])
def test_a_wrong_parameter_is_the_only_failure_and_only_when_feeding(site, tmp_path, mode):
    parked, origin = Readings(0, 0, 40, 0, gnss=place(0, 0), flying=False), Origin(47, 8, 400)
    autopilot = SimulatedAutopilot(Firmware.ARDUPILOT, lambda _: parked, origin, time.monotonic())
    autopilot.parameters["VISO_TYPE"] = 0
    path = tmp_path / "pilotage.toml"
    with closing(UdpPort("127.0.0.1", 0, listen=True)) as port, Threads() as threads:
        threads.start("autopilot", partial(autopilot.serve, port))
        link = f"udpout:127.0.0.1:{port.port}"
        run("init", "-o", path, "--data", site, "--source", site / "a.avi", "--link", link)
        text = path.read_text().replace('mode = "shadow"', f'mode = "{mode}"')
        path.write_text(
            text.replace("#quota_gb = 10", "quota_gb = 0.01").replace("#port = 8470", "port = 0")
        )
        result = run("doctor", "--config", path, "--json", "--timeout", 60)
    rows = json.loads(result.stdout)
    passed = {row["subject"] for row in rows if row["grade"] == "ok"}
    assert passed >= {"lens", "camera", "link", "coverage", "engines", "disk"}, rows
    grades = [row["grade"] for row in rows if "VISO_TYPE is 0. Set it to 1" in row["text"]]
    assert (grades, result.exit_code) == ((["failure"], 1) if mode == "feed" else (["warning"], 0))
    assert not autopilot.estimator.fused and not autopilot.switches


def test_with_nothing_in_place_every_fault_is_listed(tmp_path):
    path, source = tmp_path / "pilotage.toml", "/dev/v4l/by-id/absent"
    run("init", "-o", path, "--source", source, "--link", tmp_path / "port")
    path.write_text(path.read_text().replace("#port = 8470", "port = 0"))
    result = run("doctor", "-c", path, "--timeout", 1)
    failures = dict(re.findall(r"(?m)^FAIL +(\w+) +(.*)", result.stdout))
    assert result.exit_code == 1 and set(failures) == {"lens", "camera", "link", "map"}
    assert "calibrate lens" in failures["lens"] and "map build" in failures["map"]
    assert "Plug it in" in failures["camera"] and "Plug it in" in failures["link"]


@pytest.mark.parametrize(
    ("change", "grade", "text"),
    [
        ({}, Grade.OK, "160x120, 8 bit, 20 Hz"),
        ({"image": PICTURE[:100]}, Grade.FAILURE, "calibration is for 160x120"),
        ({"times_s": [0, 0.5]}, Grade.FAILURE, "5 Hz is the least"),
        ({"changes": False}, Grade.FAILURE, "Every frame is the same"),
        ({"image": PICTURE * 0}, Grade.WARNING, "blank"),
        ({"ages_s": [0.4]}, Grade.WARNING, "400 ms old"),
    ],
)
def test_the_camera_is_judged(config, change, grade, text):
    sample = replace(camera.Sample([0, 0.05], [0.01], PICTURE, True), **change)
    assert text in said(camera.judge_frames(config, CAMERA, sample), grade)


@pytest.mark.parametrize(
    ("change", "grade", "text"),
    [
        ({}, Grade.OK, "ATTITUDE_QUATERNION 50 Hz, GPS_RAW_INT 5 Hz. Right for ODOMETRY"),
        ({"rates_hz": {"ATTITUDE_QUATERNION": 12}}, Grade.FAILURE, "12 of 50 Hz"),
        ({"rates_hz": {"ATTITUDE_QUATERNION": 50}}, Grade.WARNING, "GPS_RAW_INT 0 of 5"),
        ({"telemetry_lack": "a height"}, Grade.FAILURE, "wait for a height"),
        ({"bad_bytes": 999}, Grade.WARNING, "nvgetty"),
        ({"faults": None}, Grade.WARNING, "gave none"),
        ({"output": None}, Grade.WARNING, "cannot take"),
    ],
)
def test_the_autopilot_is_judged(config, change, grade, text):
    assert text in said(check_autopilot(config, replace(HEALTHY, **change)), grade)


@pytest.mark.parametrize(
    ("found", "cure"),
    [
        (Findings("a heartbeat", bad_bytes=5000), "link.baud"),
        (Findings("the link to open: Permission denied"), "dialout"),
        (Findings("a heartbeat"), "systemctl stop"),
    ],
)
def test_a_silent_port_gets_the_likely_cure(config, tmp_path, found, cure):
    (tmp_path / "port").touch()
    assert cure in said(check_autopilot(config, found), Grade.FAILURE)


@pytest.mark.parametrize(
    ("gnss", "grade", "text"),
    [
        (place(0, 0), Grade.OK, "100% of the ground"),
        (place(100, 0), Grade.WARNING, "55% of the ground"),
        (place(0, -5000), Grade.FAILURE, "m off the map"),
        (Place(-47.0, -172.0, 1.0), Grade.FAILURE, "off the map"),
        (None, Grade.WARNING, "position is unknown"),
    ],
)
def test_the_maps_coverage_is_judged(config, gnss, grade, text):
    assert text in said(check_map(config, open_models(None), gnss), grade)


def test_every_pack_of_a_folder_is_verified_and_the_best_gives_the_coverage(config, tmp_path):
    imagery = write_geotiff(World(2), tmp_path / "far.tif", 120, lat_deg=ORIGIN_LAT_DEG + 1)
    build_pack([imagery], tmp_path / "far.pack", open_models(None), threads=1)
    shutil.copy(config.map, tmp_path / "near.pack")
    config = config.model_copy(update={"map": tmp_path})
    findings = list(check_map(config, open_models(None), place(0, 0)))
    assert "100% of the ground" in said(findings, Grade.OK) and not said(findings, Grade.FAILURE)

    content = bytearray((tmp_path / "far.pack").read_bytes())
    content[len(content) // 3] ^= 1
    (tmp_path / "far.pack").write_bytes(content)
    findings = list(check_map(config, open_models(None), place(0, 0)))
    assert "far.pack" in said(findings, Grade.FAILURE)
    assert "near.pack: 0.05 km2, verified" in said(findings, Grade.WARNING)


def test_a_busy_port_for_the_page_is_pointed_out():
    with socket.create_server(("127.0.0.1", 0)) as other:
        settings = StatusSettings(port=other.getsockname()[1])
        assert "already in use" in said([machine.check_page(settings)], Grade.WARNING)
    assert machine.check_page(settings).grade is Grade.OK


@pytest.mark.parametrize(
    ("free_gb", "grade"), [(0.2, Grade.FAILURE), (5, Grade.WARNING), (11, Grade.OK)]
)
def test_the_disk_is_judged(config, monkeypatch, free_gb, grade):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free_gb * 1e9))
    assert machine.check_disk(config.recorder).grade is grade
    blocked = config.recorder.model_copy(update={"folder": config.map / "flights"})
    assert machine.check_disk(blocked).grade is Grade.FAILURE


def test_paths_outside_the_services_sandbox_are_pointed_out(config, tmp_path):
    config = config.model_copy(update={"map": machine.Path("/home/pilot/site.pack")})
    assert not list(machine.check_sandbox(config, tmp_path / "a.toml"))
    findings = list(machine.check_sandbox(config, machine.SERVICE_CONFIG))
    assert "Move /home/pilot/site.pack" in said(findings, Grade.FAILURE)
    assert "ReadWritePaths" in said(findings, Grade.WARNING)


@pytest.mark.parametrize(
    ("mode", "text"), [("25W", "nvpmodel -m 2`"), ("MAXN_SUPER", "MAXN_SUPER."), ("", "be read")]
)
def test_the_power_mode_is_judged_by_its_name(tmp_path, monkeypatch, mode, text):
    table, tool = tmp_path / "nvpmodel.conf", tmp_path / "nvpmodel"
    names = ["15W", "25W", "MAXN_SUPER"]
    table.write_text("".join(f"< POWER_MODEL ID={n} NAME={s} >\n" for n, s in enumerate(names)))
    tool.write_text(f"#!/bin/sh\necho 'NV Power Mode: {mode}'\n")
    tool.chmod(0o755)
    for name, path in {"POWER_MODES": table, "_NVPMODEL": tool}.items():
        monkeypatch.setattr(machine, name, path)
    monkeypatch.setattr(machine, "is_jetson", lambda: True)
    assert text in machine.check_power().text
