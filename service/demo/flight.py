"""The whole demo: a map, the real daemon, and a simulated aircraft on a loopback socket."""

import logging
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from ...maps.build import build_pack
from ...maps.imagery import open_imagery
from ..config import CameraSettings, Config, LinkSettings
from ..daemon import open_daemon
from ..daemon_threads import Threads
from ..flightlog.camera_file import write_camera
from ..flightlog.render import Renderer
from ..link.telemetry import Origin
from ..link.transport import UdpPort
from ..link.wire import Firmware
from ..weights import open_models
from .aircraft import CAMERA, CAMERA_DELAY_S, HEIGHT_M, Aircraft
from .autopilot import SimulatedAutopilot
from .estimator_input import Fused
from .plot import draw_plot
from .scenery import Scenery, generate_scenery, read_scenery
from .score import Score

log = logging.getLogger(__name__)

_LOOPBACK = "127.0.0.1"
_UPTIME_S = 300.0
# Far enough that the wrong formula for local metres would show in the error.
_ORIGIN_M = (-1500.0, -1000.0)
_ORIGIN_ABOVE_SEA_M = 450.0


@dataclass(frozen=True)
class Outcome:
    score: Score
    plot: Path


def fly_demo(
    folder: Path,
    raster: Path | None,
    models: Path | None,
    firmware: Firmware,
    progress: Callable[[str, int, int], None],
) -> Outcome | None:
    """None if the autopilot received no position."""
    model_folder = open_models(models)
    scenery = read_scenery(raster) if raster else None
    folder.mkdir(parents=True, exist_ok=True)
    if scenery is None:
        log.info("Generating a world")
        scenery = generate_scenery(folder)
    pack, calibration, plot = (
        folder / name for name in ("demo.pack", "demo-camera.json", "demo.png")
    )
    build_pack([scenery.imagery], pack, model_folder, progress=progress)
    write_camera(calibration, CAMERA)
    plot.unlink(missing_ok=True)  # an earlier run's must not pass for this one's

    aircraft = Aircraft(scenery.ground, progress)
    lat_deg, lon_deg = scenery.frame.to_geodetic(*_ORIGIN_M)
    origin = Origin(round(lat_deg, 7), round(lon_deg, 7), _ORIGIN_ABOVE_SEA_M)
    camera = CameraSettings(
        source=aircraft.name, calibration=calibration, delay_ms=1000 * CAMERA_DELAY_S
    )
    autopilot = SimulatedAutopilot(
        firmware, aircraft.readings, origin, time.monotonic() - _UPTIME_S
    )
    with closing(UdpPort(_LOOPBACK, 0, listen=True)) as port:
        link = LinkSettings(address=f"udpout:{_LOOPBACK}:{port.port}")
        config = Config(version=1, mode="feed", map=pack, models=models, camera=camera, link=link)
        with open_daemon(config, CAMERA, aircraft) as daemon, Threads() as threads:
            threads.start("autopilot", partial(autopilot.serve, port))
            daemon.run(threads.stop)

    return _report(autopilot.estimator.fused, aircraft, scenery, firmware, plot)


def _report(
    fused: list[Fused], aircraft: Aircraft, scenery: Scenery, firmware: Firmware, plot: Path
) -> Outcome | None:
    if not fused or aircraft.started_s is None:
        return None
    trajectory = aircraft.trajectory
    score = Score.of(
        fused, aircraft.truth, scenery.frame, aircraft.started_s, trajectory.duration_s
    )
    poses = [trajectory.at(time_s).pose for time_s in np.linspace(0, trajectory.duration_s, 100)]
    picture = draw_plot(
        score,
        np.array([(pose.east_m, pose.north_m) for pose in poses]),
        open_imagery([scenery.imagery]),
        Renderer(scenery.ground, CAMERA).render(poses[len(poses) // 2]),
        f"A simulated {firmware} copter with no GNSS, {HEIGHT_M:.0f} m above {scenery.description}",
    )
    plot.write_bytes(cv2.imencode(".png", picture)[1].tobytes())
    return Outcome(score, plot)
