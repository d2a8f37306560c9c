"""A map of six 300 m squares: town, faint ground and town; below, an orchard and two twins."""

import json

import cv2
import numpy as np
import pytest
import rasterio
from pilotage.maps.area_mission import Route
from pilotage.maps.build import build_pack
from pilotage.maps.geodesy import MapFrame
from pilotage.maps.pack import MapPack
from pilotage.maps.synthetic import Landscape, Season, World
from pilotage.service.coverage import forecast
from pilotage.service.coverage.rehearsal import Grade, Rehearsal
from pilotage.service.flightlog.ground import Ground
from pilotage.service.flightlog.simulation import simulate_flight
from pilotage.service.flightlog.trajectory import Plan
from pilotage.service.localization.camera import Camera
from pilotage.service.localization.localizer import Localizer
from pilotage.service.localization.records import Status
from pilotage.service.weights import open_models

FRAME = MapFrame(47.0, 8.0)
CAMERA = Camera.from_hfov(480, 270, 80.0)
TOWN, FAINT, ORCHARD, TWIN = (-300, 150), (0, 150), (-300, -150), (300, -150)


def square(seed, season=Season.SUMMER, landscape=Landscape.MIXED):
    return World(seed, landscape).render(-150, 150, 500, 500, 0.6, season).bgr


def upper_row(season):
    """The faint ground is ripples, new on every date."""
    noise = np.random.default_rng(list(Season).index(season)).normal(120, 6, (500, 500, 1))
    ripples = cv2.GaussianBlur(noise.repeat(3, axis=2), (0, 0), 1).astype(np.uint8)
    return np.hstack([square(1, season), ripples, square(3, season)])


@pytest.fixture(scope="module")
def pack_path(tmp_path_factory):
    folder, twin = tmp_path_factory.mktemp("check"), square(4)
    lower = np.hstack([square(2, landscape=Landscape.ORCHARD), twin, twin])
    layout = 1500, 1000, 3, FRAME.crs.to_wkt(), rasterio.Affine(0.6, 0, -450, 0, -0.6, 300), "uint8"
    with rasterio.open(folder / "map.tif", "w", "GTiff", *layout) as file:
        file.write(np.vstack([upper_row(Season.SUMMER), lower]).transpose(2, 0, 1)[::-1])
    build_pack([folder / "map.tif"], folder / "site.pack", open_models(None), threads=1)
    return folder / "site.pack"


@pytest.fixture(scope="module")
def rehearsal(pack_path):
    with MapPack.open(pack_path) as pack:
        yield Rehearsal(pack, open_models(None), CAMERA, 0.0)


def route(*places_m, **heights):
    return Route.through(np.array([FRAME.to_geodetic(*place) for place in places_m]), **heights)


def test_each_kind_of_ground_gets_its_grade(rehearsal):
    places = TOWN, FAINT, TWIN, (2000, 0)
    grades = [rehearsal.grade(np.array(place), 120, 30) for place in places]
    assert grades == [Grade.FINDS, Grade.TOO_PLAIN, Grade.TWINNED, Grade.NO_MAP]
    assert rehearsal.grade(np.array(ORCHARD), 120, 30) in (Grade.REPEATING, Grade.TOO_PLAIN)
    assert rehearsal.grade(np.array(TOWN), 15, 30) is Grade.TOO_PLAIN


def test_the_maps_own_season_promises_more(rehearsal):
    hopeful = Rehearsal(rehearsal.pack, open_models(None), CAMERA, 0.0, same_season=True)
    cautious, same = (each.grade(np.array(TOWN), 70, 30) for each in (rehearsal, hopeful))
    assert cautious < same


def test_a_tilted_camera_is_judged_by_the_ground_ahead(rehearsal):
    tilted = Rehearsal(rehearsal.pack, open_models(None), CAMERA, 45.0)
    on_the_shore = np.array([-130, 150])
    assert tilted.grade(on_the_shore, 70, 270) >= Grade.HOLDS
    assert tilted.grade(on_the_shore, 70, 90) is Grade.TOO_PLAIN


def test_a_flight_in_another_season_is_blind_only_where_predicted(rehearsal):
    ends_m = [(-360.0, 150.0), (360.0, 150.0)]
    predicted = forecast.fly(rehearsal, route(*ends_m), 100, 1000)
    ground = Ground(upper_row(Season.AUTUMN), 0.6, -450, 300, FRAME)
    localizer = Localizer(rehearsal.pack, CAMERA, open_models(None))
    promised, fixed = [], []
    for truth, seen in simulate_flight(ground, CAMERA, Plan(ends_m, 100, 15), rate_hz=1):
        step = int((truth.pose.east_m + 360) / predicted.step_m)
        promised.append(predicted.fixed[np.clip(step, 0, len(predicted.fixed) - 1)])
        fixed.append(localizer.process(seen).status is Status.FIX)
    promised, fixed = np.array(promised), np.array(fixed)
    assert fixed[promised].all() and promised.sum() > 0.6 * fixed.sum()
    first, after = predicted.blind_stretches()[0]
    assert 100 < 15 * (~fixed).sum() <= (after - first) * predicted.step_m < 450


def test_twins_hold_a_track_but_do_not_start_one(rehearsal):
    assert not forecast.fly(rehearsal, route((260, -150), (340, -150)), 100, 100).fixed.any()
    assert forecast.fly(rehearsal, route((300, 150), TWIN), 120, 100).fixed.all()


def test_a_mission_is_flown_at_its_own_heights_over_the_hills(rehearsal, monkeypatch):
    class Hill:
        def heights_m(self, east_m, north_m):
            return 500 + 0.5 * (north_m - 100)

    monkeypatch.setattr(rehearsal.pack, "terrain", Hill())
    for over_terrain, lowest_m in ((False, 20), (True, 100)):
        path = route((-300, 60), (-300, 220), heights_m=[0, 100], over_terrain=over_terrain)
        flight = forecast.fly(rehearsal, path, None, 20)
        assert flight.heights_m[-1] == pytest.approx(lowest_m, abs=5)
        assert (flight.grades[-1] >= Grade.HOLDS) == over_terrain


def test_the_command_writes_what_it_says(pack_path, tmp_path, pilotage):
    rows = [
        "{}\t0\t3\t16\t0\t0\t0\t0\t{}\t{}\t110\t1\n".format(number, *FRAME.to_geodetic(*place))
        for number, place in enumerate([TOWN, (300, 150)])
    ]
    (tmp_path / "m.waypoints").write_text("QGC WPL 110\n" + "".join(rows))
    command = "map", "check", pack_path, "-o", tmp_path, "--mission", tmp_path / "m.waypoints"
    status, out, _ = pilotage(*command, "--samples", 54, "--json", "--same-season")
    report = json.loads(out)
    assert (status, report["height_m"], report["cell_m"]) == (0, 110, pytest.approx(100, abs=1))
    longest = report["mission"]["blind_stretches"][0]
    assert longest["cause"] == "too_plain" and 150 < longest["length_m"] < 450
    assert longest["from"]["lon"] < 8.0 < longest["to"]["lon"]
    with rasterio.open(report["geotiff"]) as file:
        grades = [value for (value,) in file.sample([TOWN, FAINT, TWIN])]
    assert grades == [Grade.FINDS, Grade.TOO_PLAIN, Grade.TWINNED]
    picture = cv2.imread(report["picture"]).astype(int)
    blue_less_red = picture[60:140, :, 0] - picture[60:140, :, 2]
    assert blue_less_red[:, 150:250].mean() > 50 and blue_less_red[:, 550:650].mean() < -50
    assert "m at the longest" in pilotage(*command, "--samples", 16)[1]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--height-m", 10), "Fly well above"),
        (("--around", "10,10,500"), "no imagery in that area"),
        (("--hfov-deg", 10, "--pitch-deg", 85), "at that tilt"),
    ],
)
def test_a_useless_request_is_refused(pack_path, tmp_path, pilotage, options, cause):
    status, _, err = pilotage("map", "check", pack_path, "-o", tmp_path / "out", *options)
    assert status == 2 and cause in err and not (tmp_path / "out").exists()
