"""A stand for the daemon as its own process: a site, an autopilot's view of it, and a judge."""

import json
import math
from collections.abc import Mapping
from pathlib import Path

import cv2
import numpy as np

from ...maps.build import build_pack
from ...maps.geodesy import MapFrame
from ...maps.synthetic import ORIGIN_LAT_DEG, ORIGIN_LON_DEG, Season, World, write_geotiff
from ..flightlog.camera_file import write_camera
from ..flightlog.effects import Effects, SimulatedCamera
from ..flightlog.ground import Ground
from ..flightlog.render import Pose, Renderer
from ..link.telemetry import Origin
from ..localization.camera import Camera
from ..localization.records import Place
from ..weights import open_models
from .circuit import BANK_DEG, FRAMES_FILE, HEIGHT_M, LAP_S, SPEED_M_S, track_at
from .estimator_input import Fused
from .reports import Readings

FRAME = MapFrame(ORIGIN_LAT_DEG, ORIGIN_LON_DEG)
ORIGIN = Origin(round(ORIGIN_LAT_DEG - 0.01, 7), round(ORIGIN_LON_DEG - 0.02, 7), 450.0)

_SEED = 1
_REACH_M = 250.0
_GROUND_GSD_M = 0.5
_COMPASS_BIAS_DEG = 3.0
_HEIGHT_SCALE = 1.02
_GNSS_LAG_S = 0.1


def build_site(folder: Path, camera: Camera, rate_hz: float) -> None:
    """A generated world, mapped in summer, and a lap over it in autumn."""
    world = World(_SEED)
    imagery = write_geotiff(world, folder / "site.tif", 2 * _REACH_M, Season.SUMMER)
    build_pack([imagery], folder / "site.pack", open_models(None), threads=1)
    write_camera(folder / "camera.json", camera)
    side_px = round(2 * _REACH_M / _GROUND_GSD_M)
    scene = world.render(-_REACH_M, _REACH_M, side_px, side_px, _GROUND_GSD_M, Season.AUTUMN)
    ground = Ground(scene.bgr, _GROUND_GSD_M, -_REACH_M, _REACH_M, FRAME)
    lens = SimulatedCamera(Renderer(ground, camera), Effects(exposure_drift=0.0))
    shape = round(LAP_S * rate_hz), camera.height_px, camera.width_px
    lap = np.lib.format.open_memmap(folder / FRAMES_FILE, "w+", np.uint8, shape)
    for index in range(len(lap)):
        time_s = index * LAP_S / len(lap)
        east_m, north_m, heading_deg = track_at(time_s)
        pose = Pose(east_m, north_m, HEIGHT_M, BANK_DEG, 0.0, heading_deg)
        lap[index] = cv2.cvtColor(lens.capture(time_s, pose), cv2.COLOR_BGR2GRAY)
    lap.flush()


def write_config(path: Path, settings: Mapping[str, object]) -> Path:
    """Beside the site. The keys are dotted, as in `link.address`."""
    usual = {"version": 1, "map": "site.pack", "camera.calibration": "camera.json"}
    everything = {**usual, "camera.source": FRAMES_FILE, "status.port": 0, **settings}
    path.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in everything.items()))
    return path


def readings_at(clock_s: float, gnss_error_m: float | None = None) -> Readings:
    """With a compass and a barometer that are somewhat off. None is no GNSS."""
    gnss = None
    if gnss_error_m is not None:
        east_m, north_m, _ = track_at(clock_s - _GNSS_LAG_S)
        gnss = Place(*FRAME.to_geodetic(east_m + gnss_error_m, north_m), 1.0)
    heading_deg = track_at(clock_s)[2] + _COMPASS_BIAS_DEG
    return Readings(BANK_DEG, 0.0, heading_deg, _HEIGHT_SCALE * HEIGHT_M, 0.0, gnss, SPEED_M_S)


def error_m(fused: Fused) -> float:
    """Against the moment that the autopilot takes it for, so that a stale position is wrong too."""
    return math.dist(FRAME.to_grid(fused.lat_deg, fused.lon_deg), track_at(fused.time_s)[:2])
