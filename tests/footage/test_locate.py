import json
import re
from xml.etree import ElementTree

import cv2
import pytest
from pilotage.service.flightlog.folder import read_flight

from ..localization.conftest import CAMERA
from .writers import dji_xmp, equivalent_mm, write_photo

LENS = {"FocalLengthIn35mmFilm": round(equivalent_mm(CAMERA))}
ZEROS = {"GimbalYawDegree": 0, "GimbalPitchDegree": 0}
GPX, KML = "{http://www.topografix.com/GPX/1/1}", "{http://www.opengis.net/kml/2.2}"


def shoot(path, frame, image=None, geotag=None, tags=LENS, **changes):
    truth, seen = frame
    image, xmp = seen.image if image is None else image, dji_xmp(seen, **changes)
    return write_photo(path, image, xmp, geotag or truth.reference, seen.time_s, **tags)


@pytest.fixture
def locate(pilotage, town):
    return lambda *words: json.loads(
        pilotage("locate", *words, "--map", town.pack.path, "--json")[1]
    )


def test_photos_are_found_whatever_their_metadata_claims(
    locate, gimbal_flight, oblique_flight, tmp_path
):
    frame = gimbal_flight[3]
    shoot(tmp_path / "1 honest.jpg", frame)
    shoot(tmp_path / "2 half turned.jpg", frame, GimbalYawDegree=frame[1].attitude.yaw_deg - 180)
    shoot(tmp_path / "3 from a valley.jpg", frame, RelativeAltitude=165)
    shoot(tmp_path / "4 zeros.jpg", frame, **ZEROS)
    shoot(tmp_path / "5 oblique.jpg", oblique_flight[2])
    shoot(tmp_path / "6 oblique zeros.jpg", oblique_flight[2], **ZEROS)
    results = locate(tmp_path)
    assert [result["status"] for result in results] == ["fix"] * 6
    assert all(result["error_m"] < min(2.5 * result["sigma_m"], 10) for result in results)
    assert results[5]["notes"] == ["tilt unknown"]
    assert results[3]["sigma_m"] > 2 * results[0]["sigma_m"]


def test_a_false_tilt_is_refused_and_named(pilotage, town, oblique_flight, tmp_path):
    path = shoot(tmp_path / "a.jpg", oblique_flight[2], GimbalPitchDegree=-77)
    _, printed, errors = pilotage("locate", path, "--map", town.pack.path, "--geojson")
    (feature,) = json.loads(printed)["features"]
    assert (feature["geometry"], feature["properties"]["reason"]) == (None, "uncertain")
    assert float(re.search(r"tilted (\d+)", errors)[1]) == pytest.approx(35 - 13, abs=3)


def test_a_geotag_changes_only_the_error(locate, gimbal_flight, tmp_path):
    frame = gimbal_flight[3]
    lat_deg, lon_deg = frame[0].reference
    shoot(tmp_path / "a.jpg", frame)
    shoot(tmp_path / "b.jpg", frame, geotag=(lat_deg + 0.001, lon_deg))
    true, false = locate(tmp_path)
    assert (true["lat"], true["lon"]) == (false["lat"], false["lon"])
    assert false["error_m"] == pytest.approx(111, abs=5)


def test_a_refused_photo_is_said_to_be_off_the_map_only_if_its_geotag_is(
    pilotage, town, gimbal_flight, tmp_path
):
    frame = gimbal_flight[3]
    blank = frame[1].image * 0 + 128
    shoot(tmp_path / "here.jpg", frame, blank)
    assert "outside" not in pilotage("locate", tmp_path, "--map", town.pack.path)[2]
    shoot(tmp_path / "far.jpg", frame, blank, geotag=(-33.5, 151.25))
    for command in ("locate", "replay"):
        log = pilotage(command, tmp_path, "--map", town.pack.path, "-o", tmp_path / ".out")[2]
        assert re.search(r"1 of the .* outside this map, the first at -33.50000, 151.25000", log)


def test_a_crop_widens_the_sigma_or_is_refused(locate, gimbal_flight, tmp_path):
    frame, tags = gimbal_flight[3], LENS | {"ExifImageWidth": 480, "ExifImageHeight": 270}
    shoot(tmp_path / "a.jpg", frame, frame[1].image[:, 80:], tags=tags)
    shoot(tmp_path / "b.jpg", frame, frame[1].image[:, 220:], tags=tags)
    trimmed, halved = locate(tmp_path)
    assert 10 < trimmed["error_m"] < 2.5 * trimmed["sigma_m"]
    assert (halved["reason"], halved["lat"], halved["notes"][-1]) == ("uncertain", None, "cropped")


def test_results_are_written_with_names_as_text(pilotage, town, gimbal_flight, tmp_path):
    name, out = "=<b>&[red]\x1b.jpg", tmp_path / "out"
    good = write_photo(tmp_path / name, gimbal_flight[3][1].image)
    (tmp_path / "cut.jpg").write_bytes(good.read_bytes()[:9000])
    options = "--hfov-deg", 80, "--pitch-deg", 0, "--height-m", 100, "-o", out
    table = pilotage("locate", tmp_path, "--map", town.pack.path, *options)[1].splitlines()
    shown = str(good).replace("\x1b", "\ufffd")
    assert table[1].split()[:2] == [shown, "fix"]
    assert table[2].split()[1:3] == ["none", "bad_frame"]

    (picture,) = out.glob("*.match.jpg")
    assert cv2.imread(str(picture)).std() > 10
    found, lost = json.loads((out / "fixes.geojson").read_text())["features"]
    lon_deg, lat_deg = found["geometry"]["coordinates"]
    assert (lat_deg, lon_deg) == pytest.approx(gimbal_flight[3][0].reference, abs=1e-4)
    assert lost["geometry"] is None
    (point,) = ElementTree.parse(out / "fixes.gpx").iter(f"{GPX}wpt")
    assert (point.findtext(f"{GPX}name"), float(point.get("lat"))) == (shown, lat_deg)
    (mark,) = ElementTree.parse(out / "fixes.kml").iter(f"{KML}Placemark")
    assert mark.findtext(f"{KML}name") == shown
    assert mark.findtext(f".//{KML}coordinates") == f"{lon_deg:.8f},{lat_deg:.8f}"


@pytest.mark.parametrize(
    ("content", "message"), [(None, "There is no"), (b"ftypheic", "Export a raw or HEIC")]
)
def test_what_is_no_photo_is_refused(pilotage, town, tmp_path, content, message):
    if content:
        (tmp_path / "a.jpg").write_bytes(content)
    status, printed, errors = pilotage("locate", tmp_path / "a.jpg", "--map", town.pack.path)
    assert (status, printed, errors.count("\n")) == (2, "", 1)
    assert message in errors


def test_a_folder_is_replayed_in_time_order_through_false_headings(
    replayed, gimbal_flight, tmp_path
):
    for index, frame in enumerate(gimbal_flight[::2]):
        yaw_deg = frame[1].attitude.yaw_deg - (180 if index in (2, 3, 4) else 0)
        shoot(tmp_path / f"DJI_{(997 + index) % 1000:04d}.JPG", frame, GimbalYawDegree=yaw_deg)
    result = replayed(tmp_path)
    assert [row["time_s"] for row in result.rows][:4] == ["0.0", "2.0", "4.0", "6.0"]
    assert result.rows[0]["file"] == "DJI_0997.JPG"
    assert result.fix_share == 1
    assert max(result.errors_m) < 5
    assert "track" in {row["source"] for row in result.rows}
    assert "DJI_0997.JPG" in (tmp_path / "out/report.html").read_text()
    points = list(ElementTree.parse(tmp_path / "out/fixes.gpx").iter(f"{GPX}trkpt"))
    assert [point.get("lon") for point in points] == [row["lon"] for row in result.rows]


def test_real_frames_as_photos_are_right_and_foreign_ones_refused(pilotage, data_dir, tmp_path):
    flights, pack = data_dir / "flights", tmp_path / "arroio.pack"
    pilotage("map", "build", flights / "arroio/map.tif", "-o", pack)
    for row in read_flight(flights / "arroio").rows[18:130:36]:
        seen = row.observation()
        path = tmp_path / row.path.name
        write_photo(path, seen.image, dji_xmp(seen), row.reference, FocalLengthIn35mmFilm=20)
    foreign = flights / "brighton-beach/frames/DJI_0024.JPG"
    *ours, theirs = json.loads(pilotage("locate", tmp_path, foreign, "--map", pack, "--json")[1])
    assert [result["error_m"] < 20 for result in ours] == [True] * 4
    assert theirs["status"] == "none"
