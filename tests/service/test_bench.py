"""`pilotage bench`. Its times depend on the machine, so only their relations are asserted."""

import itertools
import json
from dataclasses import replace

import numpy as np
import pytest
from pilotage.engines.errors import InputError
from pilotage.maps.build import build_pack
from pilotage.maps.pack import MapPack
from pilotage.maps.synthetic import World, write_geotiff
from pilotage.service.bench import board, session
from pilotage.service.bench.records import Flown, Report, Spread
from pilotage.service.bench.site import Site
from pilotage.service.bench.table import report_lines
from pilotage.service.bench.timing import Footage, time_task
from pilotage.service.cli.main import app
from pilotage.service.engine_samples import every_detector
from pilotage.service.flightlog.folder import FlightWriter, read_flight
from pilotage.service.localization.records import Datum, Height
from pilotage.service.weights import open_models
from typer.testing import CliRunner


def bench(*arguments):
    return CliRunner().invoke(app, ["bench", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bench")
    imagery = write_geotiff(World(3), folder / "map.tif", 260)
    build_pack([imagery], folder / "a.pack", open_models(None), threads=1)
    with MapPack.open(folder / "a.pack") as opened:
        yield opened


@pytest.fixture(scope="module")
def result(pack):
    quickly = "--backend", "cpu-int8", "--size", "320x240", "--seconds", 0.4
    return bench("--map", pack.path, "--json", "--budget-ms", 0.001, *quickly)


@pytest.fixture(scope="module")
def footage(pack):
    return Footage.rendered(Site(pack).render(pack.path.with_name("raw"), (320, 240), print))


def test_the_report_has_every_task_stage_and_detector(result):
    report = json.loads(result.stdout)
    for name in ("track_ms", "acquire_ms", "qatm_ms", "capture_to_mavlink_ms"):
        spread = report[name]
        assert 0 < spread["p50"] <= spread["p95"] <= spread["p99"] <= spread["max"], name
    (run,) = report["runs"]
    track, graph, qatm, *others = run["timings"]
    assert {"odometry", "describe", "register"} <= track["stages_ms"].keys()
    assert not {"detect", "look up"} & track["stages_ms"].keys()
    assert "detect" in graph["stages_ms"] and "qatm" not in graph["stages_ms"]
    assert "qatm" in qatm["stages_ms"]
    detectors = [models.detector_name for models in every_detector(open_models(None))]
    assert [each["detector"] for each in (graph, *others) if each["total_ms"]] == detectors
    assert not any(timing["wrong"] for timing in run["timings"])
    assert run["engines"]["matcher.onnx"].endswith("INT8")
    daemon = run["daemon"]
    assert 0 < daemon["start_up_s"] < daemon["first_position_s"]
    assert daemon["cpu_share"] > 0 and daemon["memory_mb"] > 50


def test_the_budget_decides_the_status(result):
    assert result.exit_code == 1 and "The budget is 0.001 ms" in result.stderr
    report = Report.model_validate_json(result.stdout)
    assert session.judge(report.runs[0], report.track_ms.p99) is None
    assert list(report_lines(report))[-1].startswith("FAIL")
    text = "\n".join(report_lines(report.model_copy(update={"failure": None})))
    assert "PASS" in text and "capture to MAVLink" in text and f"{report.track_ms.p50:.2f}" in text


def test_neither_refusals_nor_wrong_fixes_count_as_fixes(pack, footage, result):
    def spoilt(change):
        return replace(footage, in_order=lambda: map(change, footage.in_order()))

    def blank(frame):
        image = np.zeros_like(frame.observation.image)
        return replace(frame, observation=replace(frame.observation, image=image))

    refused = time_task("track", pack, open_models(None), spoilt(blank), 0)
    assert (refused.total_ms, refused.stages_ms, refused.refused_ms.count) == (None, {}, 20)
    elsewhere = spoilt(lambda frame: replace(frame, reference=(47.01, 8.0)))
    wrong = time_task("track", pack, open_models(None), elsewhere, 0)
    assert wrong.total_ms is None and wrong.wrong >= 15
    run = Report.model_validate_json(result.stdout).runs[0]
    assert "No frame" in session.judge(run.model_copy(update={"timings": [refused]}), None)


def test_a_flight_is_timed_without_its_take_off(pack, footage, tmp_path):
    with FlightWriter(tmp_path / "flight", footage.camera) as writer:
        for number, frame in enumerate(itertools.islice(footage.in_order(), 24)):
            parked = replace(frame.observation, height=Height(0.2, Datum.GROUND))
            writer.add(parked if number < 10 else frame.observation, frame.reference)
    flown = Footage.flown(read_flight(tmp_path / "flight"))
    timing = time_task("qatm", pack, open_models(None), flown, 0)
    assert (timing.frames, timing.total_ms.count, timing.refused_ms) == ("flight", 6, None)


def test_a_frame_waits_for_the_first_message_after_its_estimate():
    fixes_s = [(10.00, 10.02), (10.08, 10.11), (10.30, 10.32)]  # no message follows the last
    flown = Flown(ready_s=8, window_s=(10, 12), cpu_s=0.5, memory_mb=1, taken=4, fixes_s=fixes_s)
    samples = [(9.0, 20.0, 90.0), (10.5, 6.0, 50.0), (11.5, 8.0, None)]
    figures = session.daemon_figures(flown, 7.0, [9.0, 10.01, 10.1, 10.2], samples)
    assert figures.capture_to_mavlink_ms == Spread(p50=100, p95=120, p99=120, max=120, count=2)
    assert (figures.start_up_s, figures.first_position_s, figures.cpu_share) == (1, 2, 0.25)
    assert (figures.frames_hz, figures.watts, figures.temperature_c) == (2, 7, 50)


@pytest.mark.parametrize(
    ("chips", "watts"),
    [
        ([["VDD_IN", "VDD_CPU_GPU_CV", "VDD_SOC"]], 5.0),
        ([["VDD_GPU_SOC", "VDD_CPU_CV", "VIN_SYS_5V0"], ["NC", "VDDQ_VDD2_1V8AO"]], 30.0),
        ([["Vcore"]], None),
    ],
    ids=["Orin Nano", "AGX Orin", "a PC"],
)
def test_a_jetsons_sensors_are_read(tmp_path, monkeypatch, chips, watts):
    files = {"firmware/devicetree/base/model": "NVIDIA Jetson\0"}
    for zone, reading in enumerate(["48500", "-256000", "", "61250"]):
        files[f"class/thermal/thermal_zone{zone}/temp"] = reading
    for chip, rails in enumerate(chips):
        for n, rail in enumerate(rails, 1):
            values = {f"in{n}_label": rail, f"in{n}_input": 5000, f"curr{n}_input": 1000 * n}
            files |= {f"class/hwmon/hwmon{chip}/{name}": f"{v}\n" for name, v in values.items()}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(board, "SYSFS", tmp_path)
    monkeypatch.setattr(board, "is_jetson", lambda: True)
    monkeypatch.setattr(board, "power_mode", lambda: "15W")
    assert (board.read_watts(), board.read_temperature_c()) == (watts, 61.25)
    machine = board.describe_machine()
    assert (machine.name, machine.power_mode) == ("NVIDIA Jetson", "15W")


@pytest.mark.parametrize(
    ("option", "value", "text"),
    [("--size", "720p", "1280x720"), ("--backend", "npu", "cpu-fp32"), ("--flight", "absent", "")],
)
def test_bad_input_is_refused_with_its_cure(pack, option, value, text):
    with pytest.raises(InputError, match=text or "not a flight folder"):
        bench("--map", pack.path, option, value)
