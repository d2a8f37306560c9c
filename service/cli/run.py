"""`pilotage run`"""

import logging
import os
import signal
from pathlib import Path
from typing import Annotated

import typer

log = logging.getLogger(__name__)


def run(
    config: Annotated[
        Path, typer.Option("--config", "-c", metavar="FILE", help="The TOML configuration.")
    ],
) -> None:
    """Locate the aircraft from its camera, and publish the position over MAVLink."""
    # Both raise KeyboardInterrupt, even where a shell has told its background jobs to ignore one.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.default_int_handler)
    try:
        _run(config)
    except KeyboardInterrupt:
        log.info("Stopped")


def _run(path: Path) -> None:
    # The log says once what it waits for. OpenCV and FFmpeg would say it at every retry.
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")

    from ..config_file import read_config
    from ..flightlog.camera_file import read_camera

    config = read_config(path)
    camera = read_camera(config.camera.calibration)

    from ..cameras.opening import open_camera
    from ..daemon import open_daemon

    with open_daemon(config, camera, open_camera(config.camera.source, camera)) as daemon:
        daemon.run()
