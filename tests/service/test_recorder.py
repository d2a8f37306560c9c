import errno
import os
import shutil
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest
from pilotage.service.cli.main import app
from pilotage.service.flightlog.flown import Setup, flown_outcomes, read_note
from pilotage.service.flightlog.folder import read_flight
from pilotage.service.localization.camera import Camera
from pilotage.service.localization.records import (
    Attitude,
    Datum,
    Estimate,
    GnssAgreement,
    Height,
    Observation,
    Place,
    Reason,
    Source,
    Status,
)
from pilotage.service.recorder import Recorder, recorder, recording, shelf
from pymavlink import mavutil
from pymavlink.dialects.v20 import ardupilotmega as mavlink
from typer.testing import CliRunner

CAMERA = Camera.from_hfov(64, 48, 70)
PICTURE = np.random.default_rng(0).integers(0, 255, (48, 64), np.uint8)
CODEC = mavlink.MAVLink(None, 1, 1)
PLENTY = 10**9


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    monkeypatch.setattr(recorder, "_CLOSE_S", 60.0)
    monkeypatch.setattr(recorder, "_RETRY_S", 0.0)


def frame(number, picture=PICTURE, status=Status.FIX):
    time_s, gnss = 100 + number / 10, Place(47.123456, 8.654321, 1.0)
    seen = Observation(
        time_s, picture, Attitude(1.25, -2.5, 271.5), Height(118.25, Datum.TAKEOFF), gnss
    )
    if status is Status.NONE:
        return seen, Estimate(time_s, status, reason=Reason.TOO_LOW)
    place = Place(gnss.lat_deg + 3 / 111_173, gnss.lon_deg, 3.5)
    return seen, Estimate(time_s, status, place, source=Source.TRACK, gnss=GnssAgreement(3, 4))


def heartbeat(armed):
    return mavlink.MAVLink_heartbeat_message(2, 3, 128 * armed, 0, 4, 3).pack(CODEC)


def record(folder, count, quota_bytes=PLENTY, **options):
    writer = Recorder(folder, quota_bytes, CAMERA, **options)
    for number in range(count):
        writer.add_frame(*frame(number))
    writer.close()
    return list(shelf.recordings(folder))


def times_s(path):
    return [row.time_s for row in read_flight(path).rows]


def wait_for(condition):
    deadline_s = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.005)


def test_a_recording_is_a_flight_that_can_be_scored(tmp_path):
    (path,) = record(tmp_path, 5, setup=Setup(pitch_deg=20, delay_ms=35))
    flight, (seen, _) = read_flight(path), frame(4)
    assert flight.camera == CAMERA
    last = flight.rows[-1]
    assert (last.time_s, last.attitude, last.height) == (seen.time_s, seen.attitude, seen.height)
    assert last.reference == last.gnss == (47.123456, 8.654321)
    assert np.abs(last.observation().image - PICTURE.astype(int)).mean() < 4
    assert read_note(path).setup == Setup(pitch_deg=20, delay_ms=35)
    assert [one.error_m for one in flown_outcomes(path)] == pytest.approx([3] * 5, abs=0.01)
    printed = CliRunner().invoke(app, ["score", str(path)]).output
    assert "5 fix" in printed and "3.00 m" in printed and "up to 5.0 m" in printed


def test_thermal_frames_keep_all_their_bits_and_a_missing_one_keeps_its_row(tmp_path):
    thermal = PICTURE.astype(np.uint16) + 8000
    writer = Recorder(tmp_path, PLENTY, CAMERA)
    writer.add_frame(*frame(0, thermal))
    writer.add_frame(*frame(1, None, Status.COASTING))
    writer.close()
    first, second = read_flight(*shelf.recordings(tmp_path)).rows
    assert np.array_equal(first.observation().image, thermal)
    assert second.observation().image is None


def test_pymavlink_reads_the_tlog_without_noise_or_keys(tmp_path):
    status = mavlink.MAVLink_ekf_status_report_message(7, 0, 0, 0, 0, 0).pack(CODEC)
    key = mavlink.MAVLink_setup_signing_message(1, 1, b"k" * 32, 0).pack(CODEC)
    stream = heartbeat(True) + b"\0noise" + key + status
    writer = Recorder(tmp_path, PLENTY, CAMERA)
    for start in range(0, len(stream), 7):
        writer.add_mavlink(stream[start : start + 7])
    writer.close()
    (path,) = tmp_path.glob("0*/*.tlog")
    data = path.read_bytes()
    assert data[8 : -8 - len(status)] == heartbeat(True) and data.endswith(status)
    log = mavutil.mavlink_connection(str(path))
    messages = list(iter(log.recv_msg, None))
    log.close()
    assert [message.get_type() for message in messages] == ["HEARTBEAT", "EKF_STATUS_REPORT"]
    assert messages[0]._timestamp == pytest.approx(time.time(), abs=120)


@pytest.mark.parametrize("tail", [b"", bytes(300)])
def test_a_power_cut_at_any_byte_loses_only_the_last_row(tmp_path, tail):
    (path,) = record(tmp_path, 3)
    table, whole = (path / "frames.csv").read_bytes(), read_flight(path).rows
    second_row = table.index(b"frames/000001")
    for size in range(second_row, len(table)):
        (path / "frames.csv").write_bytes(table[:size] + tail)
        kept = table[: size + 1].count(b"\n") - 1
        assert read_flight(path).rows == whole[:kept]
        assert len(flown_outcomes(path)) == kept


@pytest.mark.parametrize("picture", [PICTURE[:16, :16], PICTURE[:16, :16].astype(np.uint16) * 9])
def test_a_picture_cut_at_any_byte_is_whole_or_missing(tmp_path, picture):
    writer = Recorder(tmp_path, PLENTY, Camera.from_hfov(16, 16, 30))
    writer.add_frame(*frame(0, picture))
    writer.close()
    (row,) = read_flight(*shelf.recordings(tmp_path)).rows
    data, whole = row.path.read_bytes(), row.observation().image
    for size in range(len(data)):
        row.path.write_bytes(data[:size].ljust(len(data) * (size % 2), b"\0"))
        image = row.observation().image
        assert image is None or np.array_equal(image, whole)


def test_the_quota_holds_and_keeps_the_newest(tmp_path):
    quota_bytes = 400_000
    paths = record(tmp_path, 300, quota_bytes)
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert quota_bytes / 2 < sum(shelf.on_disk(f.stat().st_size) for f in files) <= quota_bytes
    kept_s = [time_s for path in paths for time_s in times_s(path)]
    assert np.diff(kept_s) == pytest.approx(0.1)
    assert kept_s[-1] == pytest.approx(129.9)


def test_only_its_own_files_are_ever_deleted(tmp_path):
    folder, outside = tmp_path / "flights", tmp_path / "outside"
    for _ in range(4):
        paths = record(folder, 2)
    annotated, renamed, linked, copied = paths
    (annotated / "notes.txt").write_text("windy")
    (annotated / "frames" / "best.jpg").write_text("mine")
    renamed = renamed.rename(f"{renamed}-keep")
    outside.mkdir()
    linked.symlink_to(linked.rename(outside / linked.name))
    copy = shutil.copytree(copied, folder / "000000-20200101T000000Z")
    record(folder, 200, 200_000)
    assert sorted(p.name for p in annotated.rglob("*")) == ["best.jpg", "frames", "notes.txt"]
    assert not copied.exists()
    for kept in (renamed, linked, copy):
        assert all(row.observation().image is not None for row in read_flight(kept).rows)


def test_a_full_disk_pauses_it_and_costs_no_earlier_flight(tmp_path, monkeypatch, caplog):
    record(tmp_path, 2)
    disk = SimpleNamespace(free=shelf.RESERVE_BYTES - 1)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: disk)
    writer = Recorder(tmp_path, PLENTY, CAMERA)
    writer.add_frame(*frame(0))
    wait_for(lambda: writer.fault)
    disk.free = PLENTY
    writer.add_frame(*frame(1))
    writer.close()
    assert "disk is full" in caplog.text and writer.fault is None
    assert [times_s(path) for path in shelf.recordings(tmp_path)] == [[100, 100.1], [100.1]]


def test_a_row_that_half_fits_is_taken_back(tmp_path, monkeypatch):
    pwrite = os.pwrite

    def filling(descriptor, data, offset):
        if b"100.1000" in data:
            pwrite(descriptor, data + b"rest", offset)
            raise OSError(errno.ENOSPC, "No space left on device")
        return pwrite(descriptor, data[:50], offset)

    monkeypatch.setattr(os, "pwrite", filling)
    (path,) = record(tmp_path, 3)
    assert times_s(path) == [100, 100.2]
    assert b"rest" not in (path / "frames.csv").read_bytes()
    assert len(list((path / "frames").iterdir())) == 2


def test_a_hung_disk_holds_up_nobody_and_fills_no_memory(tmp_path, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(recording, "_sync", lambda *_: released.wait(60))
    monkeypatch.setattr(recorder, "_MAX_WAITING_BYTES", 10 * PICTURE.nbytes)
    writer = Recorder(tmp_path, PLENTY, CAMERA)
    for number in range(100):
        writer.add_frame(*frame(number))
    assert not shelf.recordings(tmp_path) and writer.dropped_frames >= 88
    released.set()
    writer.close()
    assert len(times_s(*shelf.recordings(tmp_path))) == 100 - writer.dropped_frames


def test_it_starts_anew_when_its_folder_is_taken_away(tmp_path):
    writer = Recorder(tmp_path, PLENTY, CAMERA)
    writer.add_frame(*frame(0))
    wait_for(lambda: list(tmp_path.glob("0*/frames/*")))
    next(tmp_path.glob("0*")).rename(tmp_path / "kept")
    for number in (1, 2):
        writer.add_frame(*frame(number))
    writer.close()
    assert times_s(*shelf.recordings(tmp_path))[-1] == 100.2


def test_each_flight_has_a_folder_and_the_wait_between_takes_little(tmp_path):
    writer, numbers = Recorder(tmp_path, PLENTY, CAMERA), iter(range(1000))
    for armed, count in [(True, 10), (False, 100), (True, 7)]:
        writer.add_mavlink(heartbeat(armed))
        wait_for(lambda armed=armed: writer._tlog.armed is armed)
        for _ in range(count):
            writer.add_frame(*frame(next(numbers), status=Status.NONE))
    writer.close()
    assert [len(times_s(path)) for path in shelf.recordings(tmp_path)] == [12, 7]
