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
from ..config import CameraSettings, Config, LinkSettings, StatusSettings
from ..daemon import open_daemon
from ..daemon_threads import Threads
from ..flightlog.camera_file import write_camera
from ..flightlog.render import Renderer
from ..flightlog.score import SIMULATED
from ..flightlog.score import Outcome as FrameOutcome
from ..link.telemetry import Origin
from ..link.transport import UdpPort
from ..link.wire import Firmware
from ..localization.records import Estimate
from ..report.report import REPORT_NAME, Report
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
    report: Path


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
    pack, calibration, plot, page = (
        folder / name for name in ("demo.pack", "demo-camera.json", "demo.png", REPORT_NAME)
    )
    build_pack([scenery.imagery], pack, model_folder, progress=progress)
    write_camera(calibration, CAMERA)
    for result in (plot, page):
        result.unlink(missing_ok=True)  # an earlier run's must not pass for this one's

    aircraft = Aircraft(scenery.ground, progress)
    lat_deg, lon_deg = scenery.frame.to_geodetic(*_ORIGIN_M)
    origin = Origin(round(lat_deg, 7), round(lon_deg, 7), _ORIGIN_ABOVE_SEA_M)
    camera = CameraSettings(
        source=aircraft.name, calibration=calibration, delay_ms=1000 * CAMERA_DELAY_S
    )
    autopilot = SimulatedAutopilot(
        firmware, aircraft.readings, origin, time.monotonic() - _UPTIME_S
    )

    def note(estimate: Estimate) -> None:
        if aircraft.started_s is not None and estimate.time_s is not None:
            reference = aircraft.truth(estimate.time_s).reference
            report.add(FrameOutcome("", estimate, reference, 1000 * daemon.tally.latest_latency_s))

    with closing(UdpPort(_LOOPBACK, 0, listen=True)) as port:
        link = LinkSettings(address=f"udpout:{_LOOPBACK}:{port.port}")
        config = Config(
            version=1,
            mode="feed",
            map=pack,
            models=models,
            camera=camera,
            link=link,
            status=StatusSettings(port=0),
        )
        with open_daemon(config, CAMERA, aircraft, note) as daemon:
            report = Report(daemon.localizer)
            with Threads() as threads:
                threads.start("autopilot", partial(autopilot.serve, port))
                daemon.run(threads.stop)

            caption = (
                f"A simulated {firmware} copter with no GNSS, {HEIGHT_M:.0f} m above "
                f"{scenery.description}"
            )
            score = _score(autopilot.estimator.fused, aircraft, scenery, caption, plot)
            if report.outcomes:
                facts = {"Scene": caption, "At the autopilot": _received(score)}
                report.write(page, title="Demo flight without GNSS", facts=facts, rule=SIMULATED)
    return Outcome(score, plot, page) if score else None


def _received(score: Score | None) -> str:
    if score is None:
        return "No position arrived."
    return " ".join(f"{name}: {value}." for name, value in score.figures().items())


def _score(
    fused: list[Fused], aircraft: Aircraft, scenery: Scenery, caption: str, plot: Path
) -> Score | None:
    """Of what the autopilot received, which it also plots."""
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
        caption,
    )
    plot.write_bytes(cv2.imencode(".png", picture)[1].tobytes())
    return score
