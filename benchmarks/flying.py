"""Frames over a site, and what the localizer makes of them."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from pilotage.engines.model_folder import ModelFolder
from pilotage.maps.geodesy import Bounds
from pilotage.maps.pack import MapPack
from pilotage.service.flightlog.effects import ORDINARY_EFFECTS, SimulatedCamera
from pilotage.service.flightlog.ground import Ground
from pilotage.service.flightlog.render import Pose, Renderer
from pilotage.service.flightlog.replay import Frame, replay
from pilotage.service.flightlog.score import Outcome
from pilotage.service.flightlog.simulation import SimulatedFlight
from pilotage.service.localization.camera import Camera
from pilotage.service.localization.localizer import Localizer
from pilotage.service.localization.records import Attitude, Datum, Height, Observation
from pilotage.service.localization.settings import LocalizerSettings

CAMERA = Camera.from_hfov(640, 360, 80.0)


def frames_of(flight: SimulatedFlight) -> Iterator[Frame]:
    return (Frame(observation, truth.reference) for truth, observation in flight)


def scattered(
    ground: Ground, count: int, heights_m: Sequence[float], seed: int, area_m: Bounds | None = None
) -> Iterator[Frame]:
    """Unrelated frames from random places, with a compass 6 degrees and a height 8 % out."""
    rng = np.random.default_rng(seed)
    lens = SimulatedCamera(Renderer(ground, CAMERA), ORDINARY_EFFECTS, seed)
    box_m = area_m or ground.bounds_m
    assert ground.frame is not None
    for index in range(count):
        height_m = heights_m[index % len(heights_m)]
        inset_m = min(0.7 * height_m, 0.4 * min(box_m.width_m, box_m.height_m))
        east_m = rng.uniform(box_m.west_m + inset_m, box_m.east_m - inset_m)
        north_m = rng.uniform(box_m.south_m + inset_m, box_m.north_m - inset_m)
        roll_deg, pitch_deg = rng.normal(0, 0.7, 2)
        pose = Pose(east_m, north_m, height_m, roll_deg, pitch_deg, rng.uniform(0, 360))
        attitude = Attitude(0.0, 0.0, pose.yaw_deg + rng.normal(0, 6))
        height = Height(height_m * np.exp(rng.normal(0, 0.08)), Datum.GROUND)
        observation = Observation(None, lens.capture(index, pose), attitude, height)
        yield Frame(observation, ground.frame.to_geodetic(east_m, north_m))


def fly(
    pack: MapPack,
    models: ModelFolder,
    frames: Iterable[Frame],
    camera: Camera = CAMERA,
    independent: bool = False,
    settings: LocalizerSettings | None = None,
) -> list[Outcome]:
    localizer = Localizer(pack, camera, models, settings)
    return list(replay(localizer, frames, independent=independent))
