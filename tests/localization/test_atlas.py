"""A folder of packs: one world cut into a western and an eastern map, and one far away."""

import shutil
from dataclasses import replace

import pytest
import rasterio
from pilotage.engines.errors import InputError
from pilotage.maps.build import build_pack
from pilotage.maps.synthetic import write_elevation
from pilotage.service.atlas import open_localizer, read_headers
from pilotage.service.flightlog.score import Outcome
from pilotage.service.localization.camera import Camera
from pilotage.service.localization.records import Place, Prior, Status
from pilotage.service.localization.settings import LocalizerSettings
from rasterio.windows import Window

CAMERA = Camera.from_hfov(480, 270, 80.0)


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
