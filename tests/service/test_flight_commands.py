import csv

import cv2
import numpy as np
import pytest
import rasterio
from pilotage.maps.build import build_pack
from pilotage.maps.geodesy import distance_m
from pilotage.maps.imagery import open_imagery
from pilotage.service.flightlog.effects import NO_EFFECTS
from pilotage.service.flightlog.folder import read_flight
from pilotage.service.flightlog.simulation import simulate_flight
from pilotage.service.flightlog.survey import survey_pattern
from pilotage.service.flightlog.trajectory import Plan
from pilotage.service.localization.camera import Camera
from pilotage.service.localization.records import Datum
from pilotage.service.weights import open_models
from pyproj import Transformer

CAMERA = Camera.from_hfov(640, 360, 80)
# A red mark 300 m from the west edge and 200 m from the north one, in a grid 2 degrees off north.
WEST_M, NORTH_M, EPSG = 700_000, 5_200_000, 32632
MARK_LON, MARK_LAT = Transformer.from_crs(EPSG, 4326, always_xy=True).transform(
    WEST_M + 300, NORTH_M - 200
)


@pytest.fixture(scope="module")
def raster(tmp_path_factory):
    rng, grey = np.random.default_rng(0), np.full((1000, 1000), 110, np.uint8)
    for x, y, width, height, level in rng.integers(0, (1000, 1000, 40, 40, 200), (3000, 5)):
        grey[y : y + height, x : x + width] = level + 20
    rgb = np.stack([grey] * 3)
    rgb[:, 396:404, 596:604] = np.array([255, 0, 0])[:, None, None]
    path = tmp_path_factory.mktemp("ground") / "area.tif"
    transform = rasterio.Affine(0.5, 0, WEST_M, 0, -0.5, NORTH_M)
    with rasterio.open(path, "w", "GTiff", 1000, 1000, 3, EPSG, transform, "uint8") as file:
        file.write(rgb)
    return path


def test_a_simulated_frame_is_centred_on_its_reference(pilotage, raster, tmp_path):
    path = ["--waypoint", f"{MARK_LAT},{MARK_LON}", "--waypoint", f"{MARK_LAT + 2e-4},{MARK_LON}"]
    options = ["--rate-hz", 1, "--no-heading", "--height-datum", "takeoff", "--height-m", 100]
    assert pilotage("simulate", "--imagery", raster, "-o", tmp_path, *path, *options)[0] == 0
    first, second = read_flight(tmp_path).rows
    assert distance_m(*first.reference, MARK_LAT, MARK_LON) < 0.01
    assert (first.attitude.yaw_deg, first.height.datum) == (None, Datum.TAKEOFF)
    # Flying true north at 12 m/s, the mark starts in the middle and moves straight down.
    for row, down_m in ((first, 0), (second, 12)):
        image = row.observation().image
        mark = cv2.moments(cv2.subtract(cv2.subtract(image[..., 2], image[..., 0]), 40))
        centre_px = mark["m10"] / mark["m00"], mark["m01"] / mark["m00"]
        assert centre_px == pytest.approx((319.5, 179.5 + down_m * CAMERA.fy_px / 100), abs=0.3)


def test_the_command_s_defaults_are_the_library_s(pilotage, raster, tmp_path):
    pilotage("simulate", "--imagery", raster, "-o", tmp_path, "--length-m", 10)
    row, imagery = read_flight(tmp_path).rows[0], open_imagery([raster])
    plan = Plan(survey_pattern(imagery.bounds_m, CAMERA, 120, 10))
    _, expected = next(iter(simulate_flight(imagery, CAMERA, plan)))
    _, clean = next(iter(simulate_flight(imagery, CAMERA, plan, effects=NO_EFFECTS)))
    assert vars(row.attitude) == pytest.approx(vars(expected.attitude), abs=1e-3)
    assert row.height.metres == pytest.approx(expected.height.metres, abs=1e-3)
    image = row.observation().image
    assert cv2.absdiff(image, expected.image).mean() < 2.5 < cv2.absdiff(image, clean.image).mean()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--waypoint", "47.1"], "is not a position"),
        (["--waypoint", "8,47", "--waypoint", "8.001,47"], "outside the imagery"),
        (["--speed-m-s", "nan"], "--speed-m-s"),
    ],
)
def test_a_bad_simulation_writes_nothing(pilotage, raster, tmp_path, options, message):
    status, _, errors = pilotage("simulate", "--imagery", raster, "-o", tmp_path / "f", *options)
    assert status == 2
    assert message in errors
    assert not (tmp_path / "f").exists()


def test_a_replay_locates_a_flight_without_its_reference(pilotage, raster, tmp_path):
    flight, pack = tmp_path / "flight", tmp_path / "area.pack"
    build_pack([raster], pack, open_models(None))
    pilotage("simulate", "--imagery", raster, "-o", flight, "--length-m", 100, "--rate-hz", 1)
    (flight / "frames/000005.jpg").write_text("lost")

    def fixes():
        status, printed, _ = pilotage("replay", flight, "--map", pack, "-o", tmp_path / "out")
        assert status == 0
        return printed, list(csv.DictReader((tmp_path / "out/fixes.csv").read_text().splitlines()))

    printed, scored = fixes()
    assert "wrong            0" in printed
    assert (scored[5]["reason"], scored[-1]["status"]) == ("bad_frame", "fix")
    assert float(scored[-1]["error_m"]) < 5

    table = flight / "frames.csv"
    table.write_text(table.read_text().replace(",lat,lon,", ",a,b,"))
    _, blind = fixes()
    assert [(row["lat"], row["lon"]) for row in blind] == [(r["lat"], r["lon"]) for r in scored]
    assert blind[-1]["error_m"] == ""
