"""An endless flight that costs almost no CPU: one lap of a circle, rendered once and looped.

The lap is locked to the monotonic clock, which all processes share. So a daemon can be killed and
started again, and finds the aircraft where the autopilot says that it is.

`python -m pilotage.service.demo.circuit CONFIG` is `pilotage run` with these frames for a camera.
"""

import logging
import math
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..cameras.source import Frame

LAP_S = 30.0
RADIUS_M = 60.0
HEIGHT_M = 120.0
SPEED_M_S = math.tau * RADIUS_M / LAP_S
BANK_DEG = math.degrees(math.atan(SPEED_M_S**2 / RADIUS_M / 9.81))
FRAMES_FILE = "circuit.npy"


def track_at(clock_s: float) -> tuple[float, float, float]:
    """East and north in metres, and the heading in degrees: clockwise round the map's middle."""
    bearing_rad = math.tau * (clock_s % LAP_S) / LAP_S
    heading_deg = (math.degrees(bearing_rad) + 90) % 360
    return RADIUS_M * math.sin(bearing_rad), RADIUS_M * math.cos(bearing_rad), heading_deg


class CircuitCamera:
    name = "the circuit"

    def __init__(self, folder: Path) -> None:
        self._path = folder / FRAMES_FILE

    def frames(self, stop: threading.Event) -> Iterator[Frame]:
        lap = np.load(self._path, mmap_mode="r")
        period_s, size = LAP_S / len(lap), lap[0].size
        while True:
            count = math.floor(time.monotonic() / period_s) + 1
            if stop.wait(count * period_s - time.monotonic()):
                return
            # Read, not mapped, or the lap would count as the daemon's own memory.
            offset = lap.offset + count % len(lap) * size
            image = np.fromfile(self._path, np.uint8, size, offset=offset)
            yield Frame(count * period_s, image.reshape(lap.shape[1:]))


def main() -> None:
    from ..cli.run import serve

    config = Path(sys.argv[1])
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("pilotage").setLevel(logging.INFO)
    serve(config, lambda: CircuitCamera(config.parent))


if __name__ == "__main__":
    main()
