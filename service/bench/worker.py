"""Measures one back end, in a process of its own, so that start-up and memory are the daemon's.

It reads a `Job` on stdin and writes what it `Measured` on stdout.
"""

import gc
import math
import re
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import cv2

from ...engines.backend import imposing
from ...engines.errors import InputError
from ...maps.pack import MapPack
from ..cameras.source import Frame
from ..config import CameraSettings, Config, LinkSettings, StatusSettings
from ..daemon import open_daemon
from ..localization.records import Estimate, Status
from ..weights import open_models
from .backends import LOADERS
from .frames import RATE_HZ, camera_of, read_frame, sweep_index
from .records import Flown, Job, Measured, Timing

BAD_INPUT_STATUS = 2

_PATIENCE_S = 10.0  # for a first fix
_SETTLING_S = 0.3  # after it, before anything is measured
_DRAINING_S = 0.25  # after the last measured frame, for the link's next beat


class _Camera:
    """The daemon's frame source. It ends the flight when enough has been measured."""

    name = "the benchmark's camera"

    def __init__(self, job: Job) -> None:
        self._scene, self._window_s = job.scene, 2 * job.seconds
        self._estimates: list[tuple[float, float, bool]] = []  # captured, published, is a fix
        self._first_fix_s = math.inf
        self._clocks_s: list[tuple[float, float]] = []  # wall and CPU, at the window's two ends

    def hear(self, estimate: Estimate) -> None:
        now_s, is_fix = time.monotonic(), estimate.status is Status.FIX
        self._estimates.append((estimate.time_s or 0.0, now_s, is_fix))
        if is_fix:
            self._first_fix_s = min(self._first_fix_s, now_s)

    def frames(self, stop: threading.Event) -> Iterator[Frame]:
        give_up_s = time.monotonic() + _PATIENCE_S
        while self._goes_on(give_up_s):
            count = math.floor(time.monotonic() * RATE_HZ) + 1
            image = read_frame(self._scene, sweep_index(self._scene, count))
            if stop.wait(count / RATE_HZ - time.monotonic()):
                return
            yield Frame(count / RATE_HZ, image)

    def flown(self, ready_s: float) -> Flown:
        measured = len(self._clocks_s) == 2
        (from_s, from_cpu_s), (to_s, to_cpu_s) = self._clocks_s if measured else [(0.0, 0.0)] * 2
        taken = [each for each in self._estimates if from_s < each[0] <= to_s]
        # Not getrusage, whose peak starts at that of the parent process.
        peak = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
        assert peak
        return Flown(
            ready_s=ready_s,
            window_s=(from_s, to_s) if measured else None,
            cpu_s=to_cpu_s - from_cpu_s,
            memory_mb=int(peak[1]) * 1024 / 1e6,
            taken=len(taken),
            fixes_s=[(captured_s, ready_s) for captured_s, ready_s, is_fix in taken if is_fix],
        )

    def _goes_on(self, give_up_s: float) -> bool:
        now_s, clocks_s = time.monotonic(), self._clocks_s
        if len(clocks_s) == 2:
            return now_s < clocks_s[1][0] + _DRAINING_S
        due_s = clocks_s[0][0] + self._window_s if clocks_s else self._first_fix_s + _SETTLING_S
        if now_s >= due_s:
            clocks_s.append((now_s, time.process_time()))
        return math.isfinite(due_s) or now_s < give_up_s


def _fly(job: Job) -> Flown:
    """As `pilotage run` does, with no recorder and no live page."""
    source = _Camera(job)
    config = Config(
        version=1,
        mode="feed",
        map=job.pack,
        models=job.models,
        camera=CameraSettings(source=source.name, calibration=Path(), max_rate_hz=RATE_HZ),
        link=LinkSettings(address=job.link_address),
        status=StatusSettings(enabled=False),
    )
    cv2.setNumThreads(config.threads)
    with open_daemon(config, camera_of(job.scene.size_px), source, source.hear) as daemon:
        gc.freeze()
        ready_s = time.monotonic()
        daemon.run()
    return source.flown(ready_s)


def _time(job: Job) -> Iterator[Timing]:
    # Imported only now: the daemon's start-up and memory have no part in them.
    from ..flightlog.folder import read_flight
    from .timing import Footage, time_task

    models, rendered = open_models(job.models), Footage.rendered(job.scene)
    footage = Footage.flown(read_flight(job.flight)) if job.flight else rendered
    with MapPack.open(job.pack) as pack:
        for task in ("track", "graph", "qatm"):
            yield time_task(task, pack, models, footage, job.seconds)
    for path in job.other_packs:
        with MapPack.open(path) as pack:
            yield time_task("graph", pack, models, rendered, job.seconds)


def main() -> None:
    job = Job.model_validate_json(sys.stdin.read())
    try:
        with imposing(LOADERS[job.backend]):
            measured = Measured(flown=_fly(job), timings=list(_time(job)))
    except InputError as error:
        print(error)
        sys.exit(BAD_INPUT_STATUS)
    print(measured.model_dump_json())


if __name__ == "__main__":
    main()
