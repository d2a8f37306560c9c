import json
import struct

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pilotage.engines.errors import InputError
from pilotage.service.flightlog.camera_file import read_camera, write_camera
from pilotage.service.flightlog.folder import FlightWriter, read_flight
from pilotage.service.flightlog.table import Record
from pilotage.service.localization.camera import Camera
from pilotage.service.localization.records import Attitude, Datum, Height, Observation, Place

HEADER = "file,time_s,lat,lon,agl_m,roll_deg,pitch_deg,yaw_deg"
CLEAN = f"{HEADER}\nframes/a.jpg,0.5,-29.25,51.125,1087.5,-1.5,2,270.25\n"
PICTURE = np.random.default_rng(0).integers(0, 255, (48, 64, 3), np.uint8)
JPEG = cv2.imencode(".jpg", PICTURE)[1].tobytes()


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "frames").mkdir()
    (tmp_path / "frames/a.jpg").write_bytes(JPEG)
    (tmp_path / "camera.json").write_text('{"width": 64, "height": 48, "hfov_deg": 90}')
    (tmp_path / "frames.csv").write_text(CLEAN)
    return tmp_path


def rows_of(folder, text):
    (folder / "frames.csv").write_bytes(text.encode())
    return read_flight(folder).rows


def with_segment(jpeg, payload):
    return jpeg[:2] + b"\xff\xe1" + struct.pack(">H", len(payload) + 2) + payload + jpeg[2:]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ",").replace(",jpg", ".jpg"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.upper(),
        CLEAN.replace("roll_deg", "Roll (deg)").replace("1087.5", '"1,087.5"'),
        CLEAN.replace("-", "\u2212"),
        "Survey, north field\n\n" + CLEAN.replace("\n", "\n,,,,,,,\n\n# turned\n"),
        CLEAN + HEADER,
        CLEAN + "Total,0.5,-292.5,511.25,1087.5,-1.5,2,270.25\nExported by the survey office",
        CLEAN.replace("frames/", ".\\Frames\\"),
        CLEAN.replace("frames/", "C:\\Users\\pilot\\flight\\frames\\"),
        CLEAN.replace("yaw_deg", "yaw_deg,note").replace("270.25", '270.25,"windy,\ngusts"'),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(folder, text):
    (row,) = rows_of(folder, text)
    assert (row.time_s, row.reference) == (0.5, (-29.25, 51.125))
    assert row.height == Height(1087.5, Datum.GROUND)
    assert row.attitude == Attitude(-1.5, 2.0, 270.25)
    assert row.observation().image.shape == (48, 64, 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("1087.5", "high"), "line 2: agl_m is 'high'. Write a plain number"),
        (CLEAN.replace("1087.5", "1e999"), "line 2: agl_m is '1e999'"),
        (CLEAN.replace("-29.25", "-292500000"), "line 2: lat .* between -90 and 90"),
        (CLEAN.replace("1087.5", "1087,5"), "line 2: 9 values under 8"),
        (CLEAN.replace("1087.5", '"1087,5"'), "line 2: agl_m is '1087,5'"),
        (f'{HEADER}\na.jpg,0,,,"1,234",0,0,0', "line 2: agl_m is '1,234'.* decimals or thousands"),
        (f'{HEADER}\n"a.jpg,0,,,9,0,0,0\nb.jpg,1,,,9,0,0,0', "line 2: a quote is never closed"),
        (CLEAN.replace("roll_deg", "roll"), "line 1: no column is named roll_deg"),
        (CLEAN.replace("lon", "lat"), "two columns are named lat"),
        (f"{HEADER},height_datum\na.jpg,0,,,9,0,0,0,baro", "line 2: height_datum is 'baro'"),
        (HEADER, "lists no frames"),
        ("", "has no header"),
    ],
)
def test_a_bad_table_is_refused_with_its_line_and_value(folder, text, message):
    with pytest.raises(InputError, match=message):
        rows_of(folder, text)


@settings(derandomize=True, deadline=None)
@given(st.floats(-1e9, 1e9), st.sampled_from(".,"), st.sampled_from(["{!r}", "{:,.4f}", "{:E}"]))
def test_numbers_read_back_with_either_decimal_mark(value, mark, form):
    text = form.format(value)
    written = text.translate(str.maketrans(".,", ",.")) if mark == "," else text
    assert Record("t", 1, {"x": written}, mark).number("x") == float(text.replace(",", ""))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "cp1252"])
def test_a_table_reads_the_same_in_other_encodings(folder, encoding):
    clean = read_flight(folder).rows
    (folder / "frames.csv").write_text("Nordfeld, 20 °C\n" + CLEAN, encoding)
    assert read_flight(folder).rows == clean


def test_blanks_are_unknown(folder):
    lines = ["a,,0,0,,0,45,", "a,1,10,,NaN,,0,90", "a,2"]
    no_yaw, no_roll, short = rows_of(folder, "\n".join([HEADER, *lines]))
    assert (no_yaw.time_s, no_yaw.height, no_yaw.attitude) == (None, None, Attitude(0, 45, None))
    assert (no_roll.reference, no_roll.height, no_roll.attitude) == (None, None, None)
    assert no_yaw.reference is None
    assert (short.time_s, short.attitude) == (2, None)


def test_a_range_becomes_a_height_unless_it_is_unusable(folder):
    lines = ["a,0,,,70,0,60,0,Take-off,100", "a,0,,,70,0,0,0,Sea Level,0", "a,0,,,70,,,,takeoff,99"]
    tilted, no_echo, no_tilt = rows_of(
        folder, "\n".join([f"{HEADER},height_datum,range_m", *lines])
    )
    assert tilted.height == Height(pytest.approx(50.0), Datum.RANGEFINDER)
    assert no_echo.height == Height(70, Datum.SEA_LEVEL)
    assert no_tilt.height == Height(70, Datum.TAKEOFF)


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (None, "is missing"),
        (b"", "not a whole"),
        (b"<html>", "not a whole"),
        (JPEG[: len(JPEG) * 3 // 4], "not a whole"),
        (with_segment(JPEG, JPEG)[:-500], "not a whole"),
        (cv2.imencode(".png", PICTURE)[1].tobytes()[:-900], "not a whole"),
        (cv2.imencode(".tif", PICTURE[..., 0].astype(np.float32))[1].tobytes(), "8 or 16 bit"),
        (cv2.imencode(".jpg", PICTURE[:32])[1].tobytes(), "is 64x32 pixels"),
    ],
    ids=["missing", "empty", "text", "cut", "cut after thumbnail", "cut png", "float", "size"],
)
def test_a_bad_frame_costs_only_itself(folder, content, problem):
    if content is not None:
        (folder / "b.jpg").write_bytes(content)
    good, bad = rows_of(folder, CLEAN + "b.jpg,1,,,90,0,0,0")
    problems = []
    assert good.observation(problems.append).image is not None
    assert bad.observation(problems.append) == Observation(1, None, bad.attitude, bad.height)
    assert len(problems) == 1
    assert problem in problems[0]


def test_exif_rotation_is_ignored(folder):
    upside_down = b"Exif\0\0II*\0" + struct.pack("<IHHHIII", 8, 1, 0x0112, 3, 1, 3, 0)
    (folder / "frames/a.jpg").write_bytes(with_segment(JPEG, upside_down))
    stored = cv2.imdecode(np.frombuffer(JPEG, np.uint8), cv2.IMREAD_COLOR)
    assert np.array_equal(cv2.imread(str(folder / "frames/a.jpg")), stored[::-1, ::-1])
    assert np.array_equal(read_flight(folder).rows[0].observation().image, stored)


def test_a_written_flight_reads_back_even_before_it_is_closed(tmp_path):
    camera = Camera(64, 48, 50.0, 51.0, 30.0, 25.0, "fisheye", (0.1, -0.02))
    thermal = PICTURE[..., 0].astype(np.uint16) * 50
    attitude, height = Attitude(1.5, -2.0, None), Height(80.25, Datum.TAKEOFF)
    with FlightWriter(tmp_path / "new", camera) as writer:
        writer.add(Observation(0.1, thermal, attitude, height, Place(1.0, 2.0, 3.0)), (4.0, 5.0))
        writer.add(Observation(0.2, None, None, None))
        flight = read_flight(tmp_path / "new")
    full, bare = flight.rows
    assert flight.camera == camera
    assert (full.attitude, full.height, full.gnss, full.reference) == (
        attitude,
        height,
        (1, 2),
        (4, 5),
    )
    assert np.array_equal(full.observation().image, thermal)
    assert full.observation().gnss is None
    assert bare.observation() == Observation(0.2, None, None, None)


def test_the_writer_leaves_an_existing_folder_alone(folder):
    with pytest.raises(InputError, match="already exists"):
        FlightWriter(folder, Camera.from_hfov(64, 48, 60))
    assert (folder / "frames.csv").read_text() == CLEAN


def test_a_field_of_view_gives_the_focal_length(tmp_path):
    path = tmp_path / "camera.json"
    path.write_text('{"Width": 640, "height": "360", "hfov_deg": 90, "note": 1}', "utf-8-sig")
    assert read_camera(path) == Camera(
        640, 360, pytest.approx(320), pytest.approx(320), 319.5, 179.5
    )
    path.write_text('{"width": 640, "height": 360, "hfov_deg": 180, "model": "Fisheye"}')
    assert read_camera(path).rays(np.array([[639.5, 179.5]]))[0] == pytest.approx(
        (0, 1, 0), abs=1e-6
    )


def test_a_calibration_wins_over_the_field_of_view(tmp_path):
    path, camera = (
        tmp_path / "camera.json",
        Camera(640, 360, 500, 501, 322, 178, distortion=(-0.1,)),
    )
    write_camera(path, camera)
    path.write_text(json.dumps(json.loads(path.read_text()) | {"hfov_deg": 30}))
    assert read_camera(path) == camera


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({}, "lens is not given"),
        ({"hfov_deg": 1.4}, '"hfov_deg" is 1.4'),
        ({"hfov_deg": float("nan")}, '"hfov_deg" is nan'),
        ({"hfov_deg": 190}, "fisheye"),
        ({"hfov_deg": 80, "width": None}, 'has no "width"'),
        ({"hfov_deg": 80, "distortion": [0.1]}, 'Add "fx"'),
        ({"hfov_deg": 80, "format_version": 2}, "Upgrade"),
        ({"fx": 3.6}, "in pixels"),
        ({"fx": 3000, "cx": 2000, "cy": 1500}, "Scale fx"),
        ({"fx": 300, "model": "fisheye", "distortion": [0.1] * 5}, "at most 4"),
    ],
)
def test_a_bad_camera_is_refused(tmp_path, keys, message):
    path = tmp_path / "camera.json"
    path.write_text(json.dumps({"width": 640, "height": 360} | keys))
    with pytest.raises(InputError, match=message):
        read_camera(path)


def test_a_folder_without_its_files_is_refused(folder):
    (folder / "camera.json").unlink()
    with pytest.raises(InputError, match=r"Cannot read .*camera\.json"):
        read_flight(folder)
    with pytest.raises(InputError, match="not a flight folder"):
        read_flight(folder / "nowhere")
