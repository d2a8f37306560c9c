"""Generated ground, mapped in summer and flown over in autumn."""

from dataclasses import dataclass
from functools import cache

import cv2
import pytest
from pilotage.maps.build import build_pack
from pilotage.maps.pack import MapPack
from pilotage.maps.synthetic import Landscape, Season, World, write_elevation, write_geotiff
from pilotage.service.flightlog.ground import Ground
from pilotage.service.flightlog.score import Outcome
from pilotage.service.flightlog.simulation import simulate_flight
from pilotage.service.flightlog.trajectory import Plan
from pilotage.service.localization.camera import Camera
from pilotage.service.localization.localizer import Localizer
from pilotage.service.localization.settings import LocalizerSettings
from pilotage.service.weights import open_models

CAMERA = Camera.from_hfov(480, 270, 80.0)
EASTWARD = [(-150.0, 20.0), (150.0, 20.0)]


@dataclass(frozen=True)
class Site:
    world: World
    pack: MapPack
    ground: Ground
    models: object

    def heights_m(self, east_m, north_m):
        return self.world.elevation_m(east_m, north_m)

    def frames(self, waypoints=EASTWARD, camera=CAMERA, rate_hz=1.0, plan=None, **options):
        """(truth, observation) pairs."""
        terrain = self if self.world.relief_m else None
        plan = Plan(waypoints, **{"height_m": 100.0, **(plan or {})})
        return list(
            simulate_flight(self.ground, camera, plan, rate_hz=rate_hz, terrain=terrain, **options)
        )

    def localizer(self, camera=CAMERA, prior=None, **settings):
        return Localizer(self.pack, camera, self.models, LocalizerSettings(**settings), prior)

    def fly(self, frames, **options):
        localizer = self.localizer(**options)
        return [Outcome("", localizer.process(seen), truth.reference) for truth, seen in frames]


@pytest.fixture(scope="session")
def make_site(tmp_path_factory):
    models = open_models(None)

    @cache
    def make(landscape=Landscape.MIXED, size_m=600, gsd_m=0.6, relief_m=0.0, dem=False, seed=41):
        world, folder = World(seed, landscape, relief_m), tmp_path_factory.mktemp("site")
        raster = write_geotiff(world, folder / "map.tif", size_m, Season.SUMMER, gsd_m=gsd_m)
        heights = write_elevation(world, folder / "dem.tif", size_m + 100) if dem else None
        build_pack([raster], folder / "map.pack", models, dem=heights, accuracy_m=gsd_m)
        pack = MapPack.open(folder / "map.pack")
        # The ground goes on past the map, so that a flight can leave it.
        half_px = round(0.9 * size_m / gsd_m)
        half_m = half_px * gsd_m
        seen = world.render(-half_m, half_m, 2 * half_px, 2 * half_px, gsd_m, Season.AUTUMN).bgr
        ground = Ground(cv2.cvtColor(seen, cv2.COLOR_BGR2GRAY), gsd_m, -half_m, half_m, pack.frame)
        return Site(world, pack, ground, models)

    return make


@pytest.fixture(scope="session")
def site(make_site):
    return make_site()


@pytest.fixture(scope="session")
def cruise(site):
    """25 s eastward at 12 m/s and 100 m, two frames a second."""
    return site.frames(rate_hz=2.0)
