"""A folder of packs: one world cut into a western and an eastern map, and one far away."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import rasterio
from pilotage.engines.errors import InputError
from pilotage.maps.build import build_pack
from pilotage.maps.synthetic import write_elevation
from pilotage.service.atlas import open_localizer, read_headers
from pilotage.service.flightlog.score import Outcome
from pilotage.service.localization.acquisition import SearchResult
from pilotage.service.localization.camera import Camera
from pilotage.service.localization.records import Datum, Height, Place, Prior, Status
from pilotage.service.localization.settings import LocalizerSettings
from pilotage.service.localization.verification import Verdict
from rasterio.windows import Window

CAMERA = Camera.from_hfov(480, 270, 80.0)
NOISE = np.random.default_rng(0).integers(0, 255, (10, 270, 480), np.uint8)


def cut(site, path, window, east_m=0.0, **options):
    with rasterio.open(site.pack.path.with_suffix(".tif")) as whole:
        a, b, west_m, *rest = whole.window_transform(window)[:6]
        shape = {"width": window.width, "height": window.height}
        profile = {
            **whole.profile,
            **shape,
            "transform": rasterio.Affine(a, b, west_m + east_m, *rest),
        }
        with rasterio.open(path.with_suffix(".tif"), "w", **profile) as part:
            part.write(whole.read(window=window))
    build_pack([path.with_suffix(".tif")], path, site.models, accuracy_m=1.0, **options)


@pytest.fixture(scope="module")
def folder(site, tmp_path_factory):
    folder = tmp_path_factory.mktemp("packs")
    cut(site, folder / "west.pack", Window(0, 300, 500, 350))
    cut(site, folder / "EAST.PACK", Window(480, 300, 500, 350))
    cut(site, folder / "Afar.pack", Window(0, 700, 500, 300), east_m=50_000.0)
    (folder / "._west.pack").write_bytes(b"what macOS leaves on a memory card")
    return folder


@pytest.fixture(scope="module")
def valley(site, tmp_path_factory):
    """The western map at 600 m above the sea, and a distant one at 900 m."""
    folder = tmp_path_factory.mktemp("valley")
    with rasterio.open(write_elevation(site.world, folder / "dem.tif", 700)) as model:
        profile, shape = model.profile, model.shape
    a, b, west_m, *rest = profile["transform"][:6]
    for name, top_px, east_m, level_m in ("west", 300, 0.0, 600), ("Alps", 700, 50_000.0, 900):
        moved = rasterio.Affine(a, b, west_m + east_m, *rest)
        with rasterio.open(folder / "dem.tif", "w", **{**profile, "transform": moved}) as model:
            model.write(np.full(shape, level_m, profile["dtype"]), 1)
        window = Window(0, top_px, 500, 300)
        cut(site, folder / f"{name}.pack", window, east_m, dem=folder / "dem.tif")
    return folder


def fly(site, folder, frames, prior=None, before=lambda: None):
    headers = read_headers(folder, site.models)
    with open_localizer(headers, CAMERA, site.models, LocalizerSettings(), prior) as atlas:
        before()
        return [
            (Outcome("", atlas.process(seen), truth.reference), atlas.pack.path.stem)
            for truth, seen in frames
        ]


def test_a_track_passes_from_pack_to_pack_without_a_gap(site, folder, cruise):
    flown = fly(site, folder, cruise, Prior(*cruise[0][0].reference, 50.0))
    assert all(outcome.estimate.place and outcome.error_m < 4 for outcome, _ in flown)
    fixed_on = [name for outcome, name in flown if outcome.estimate.status is Status.FIX]
    assert (fixed_on[0], fixed_on[-1]) == ("west", "EAST")
    assert len(fixed_on) >= len(flown) - 4


def test_gnss_picks_the_pack(site, folder, cruise):
    frames = [(t, replace(seen, gnss=Place(*t.reference, 1.5))) for t, seen in cruise[:2]]
    assert [name for _, name in fly(site, folder, frames)] == ["Afar", "west"]


def test_gnss_is_remembered_once_it_is_lost(site, folder, cruise):
    truth, seen = cruise[45]
    blind = replace(seen, image=None)
    told = replace(blind, gnss=Place(*truth.reference, 1.5))
    frames = [told, *(replace(blind, time_s=seen.time_s + i) for i in range(1, 4))]
    prior = Prior(*site.pack.frame.to_geodetic(49_850.0, -200.0), 50.0)
    assert fly(site, folder, [(truth, each) for each in frames], prior)[-1][1] == "EAST"


def test_each_pack_has_its_search_when_results_come_late(site, folder, cruise):
    """As in the daemon. The aircraft coasts along the seam, over ground that it cannot match."""
    headers, prior = read_headers(folder, site.models), Prior(*cruise[0][0].reference, 0.0)
    with open_localizer(headers, CAMERA, site.models, LocalizerSettings(), prior) as atlas:
        assert [atlas.process(seen) for _, seen in cruise[:21:2]][-1].place
        seen, request, searched = cruise[20][1], None, set()
        for step, image in enumerate(NOISE, 1):
            if request and step % 2:
                if request.pack is atlas.pack:
                    searched.add(atlas.pack.path.stem)
                atlas.adopt(SearchResult(request.serial, Verdict()))
                request = None
            late = replace(seen, time_s=seen.time_s + 0.21 * step, image=image)
            assert atlas.track(late).status is Status.COASTING
            request = request or atlas.search_request()
            atlas._opener.submit(int).result()
    assert searched == {"west", "EAST"}


def test_a_pack_of_higher_ground_than_the_aircraft_gives_up_its_turn(site, valley, cruise):
    altitude = Height(700.0, Datum.SEA_LEVEL)
    hover = [
        (cruise[i % 2][0], replace(cruise[i % 2][1], time_s=0.5 * i, height=altitude))
        for i in range(18)
    ]
    outcome, name = fly(site, valley, hover)[-1]
    assert name == "west" and outcome.error_m < 4


def test_a_parked_aircraft_stays_on_the_ground_as_gnss_picks_the_pack(site, valley, cruise):
    truth, seen = cruise[0]
    parked = replace(seen, height=Height(600.3, Datum.SEA_LEVEL), gnss=Place(*truth.reference, 1.5))
    frames = [(truth, replace(parked, time_s=0.05 * i, image=NOISE[i])) for i in range(4)]
    flown = fly(site, valley, frames)
    assert (flown[0][1], flown[-1][1]) == ("Alps", "west")
    assert flown[-1][0].estimate.above_ground_m < 2


@pytest.mark.parametrize("misled", [False, True])
def test_the_pack_is_found_with_no_hint_or_a_wrong_one(site, folder, cruise, misled):
    prior = Prior(*site.pack.frame.to_geodetic(49_850.0, -200.0), 50.0) if misled else None
    hover = [(cruise[i % 2][0], replace(cruise[i % 2][1], time_s=2.0 * i)) for i in range(14)]
    outcome, name = fly(site, folder, hover, prior)[-1]
    assert name == "west" and outcome.error_m < 4


def test_a_pack_that_goes_bad_in_flight_is_left_out(site, folder, cruise, tmp_path, caplog):
    copy = shutil.copytree(folder, tmp_path / "packs")
    prior = Prior(*cruise[25][0].reference, 0.0)
    (copy / "EAST.PACK").rename(copy / "xeast.pack")
    flown = fly(site, copy, cruise[22:], prior, lambda: (copy / "xeast.pack").write_bytes(b"PK"))
    assert {name for _, name in flown} == {"west"}
    assert caplog.text.count("xeast.pack will not be used") == 1


def test_packs_that_cannot_be_flown_together_are_refused(site, folder, tmp_path):
    with pytest.raises(InputError, match="holds 0 files"):
        read_headers(tmp_path, site.models)
    shutil.copy(folder / "west.pack", tmp_path)
    dem = write_elevation(site.world, tmp_path / "dem.tif", 700)
    cut(site, tmp_path / "hills.pack", Window(0, 0, 300, 300), dem=dem)
    with pytest.raises(InputError, match="Build both with --dem"):
        read_headers(tmp_path, site.models)
