"""`pilotage run`"""

import gc
import logging
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from ..daemon_watch import StuckError
from ..systemd import flight_logging, notify
from .init import CONFIG_PATH, ConfigOption
from .options import calm_thread_pools

if TYPE_CHECKING:
    from ..cameras.source import FrameSource

log = logging.getLogger(__name__)

_SWITCH_INTERVAL_S = 0.0002  # how long a search may keep the interpreter from tracking


def run(config: ConfigOption = CONFIG_PATH) -> None:
    """Locate the aircraft in flight, and tell the autopilot."""
    serve(config)


def serve(path: Path, stand_in: "Callable[[], FrameSource] | None" = None) -> None:
    """The whole process. `stand_in` takes the place of the configured camera."""
    # Both raise KeyboardInterrupt, even where a shell has told its background jobs to ignore one.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.default_int_handler)
    calm_thread_pools()
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
    with flight_logging():
        try:
            _serve(path, stand_in)
            return
        except KeyboardInterrupt:
            log.info("Stopped")
            return
        except StuckError as error:
            log.error("%s", error)
    os._exit(1)  # an orderly exit would wait for the hung library's own clean-up


def _serve(path: Path, stand_in: "Callable[[], FrameSource] | None") -> None:
    notify("STATUS=Loading the models and the map")
    from ..config_file import read_config
    from ..flightlog.camera_file import read_camera

    config = read_config(path)
    camera = read_camera(config.camera.calibration)

    import cv2

    from ..cameras.opening import open_camera
    from ..daemon import open_daemon

    cv2.setNumThreads(config.threads)
    source = stand_in() if stand_in else open_camera(config.camera.source, camera)
    with open_daemon(config, camera, source) as daemon:
        gc.freeze()  # or each full collection would stop the link while it walks the libraries
        daemon.run()
