"""Runs the whole benchmark: a worker for each back end, against a simulated autopilot."""

import bisect
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from ...engines.backend import imposing, is_jetson, load_cpu
from ...engines.errors import InputError
from ...engines.model_folder import ModelFolder
from ...maps.pack import MapPack
from ..daemon_threads import Threads
from ..demo.autopilot import Readings, SimulatedAutopilot
from ..engine_samples import every_detector
from ..flightlog.folder import read_flight
from ..flightlog.replay import flight_frames
from ..link.telemetry import Origin
from ..link.transport import UdpPort
from ..link.wire import Firmware
from ..weights import open_models
from . import board, worker
from .backends import installed_backends, try_backend
from .records import DaemonFigures, Flown, Job, Measured, Report, Run, Scene, Spread
from .site import Site

Sample = tuple[float, float | None, float | None]  # time, watts, degrees Celsius

_LOOPBACK = "127.0.0.1"
_AS_IN_FLIGHT = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
_UPTIME_S = 300.0
_SAMPLING_S = 0.2
_STAGE = "Measuring back ends"


def run_bench(
    pack_path: Path,
    models_path: Path | None,
    flight_path: Path | None,
    *,
    size_px: tuple[int, int],
    seconds: float,
    only_backend: str | None,
    budget_ms: float | None,
    progress: Callable[[str, int, int], None],
) -> Report:
    if pack_path.is_dir():
        raise InputError(f"{pack_path} is a folder. Name one pack in it, such as the largest.")
    flight = read_flight(flight_path) if flight_path else None
    if flight:
        flight_frames(flight)  # refuses a flight without one usable picture
    runs: list[Run] = []
    with tempfile.TemporaryDirectory() as scratch:
        with MapPack.open(pack_path) as pack:
            folders = every_detector(pack.require_models(open_models(models_path)))
            backends, skipped = _usable_backends(only_backend, folders)
            site = Site(pack)
            scene = site.render(Path(scratch, "frames.raw"), size_px, progress)
            progress(_STAGE, 0, len(backends))
            with imposing(load_cpu):
                others = [(each, site.pack_for(each, Path(scratch))) for each in folders[1:]]
        for name, engines in backends.items():
            ready = [path for each, path in others if each.files["graph"].name in engines]
            job = Job(
                backend=name,
                pack=pack_path,
                other_packs=tuple(ready),
                models=models_path,
                scene=scene,
                flight=flight_path,
                seconds=seconds / 2 if runs else seconds,  # the first is the one that flies
                link_address="",
            )
            runs.append(_measure(job, engines))
            progress(_STAGE, len(runs), len(backends))
            if runs[0].total_ms("track") is None:
                break  # no other back end will find a fix either
    first = runs[0]
    return Report(
        machine=board.describe_machine(),
        backend=first.backend,
        track_ms=first.total_ms("track"),
        acquire_ms=first.total_ms("graph") or first.total_ms("qatm"),
        qatm_ms=first.total_ms("qatm"),
        capture_to_mavlink_ms=first.daemon.capture_to_mavlink_ms,
        budget_ms=budget_ms,
        failure=judge(first, budget_ms),
        rendered_px=size_px,
        flight_px=(flight.camera.width_px, flight.camera.height_px) if flight else None,
        runs=runs,
        skipped=skipped,
    )


def judge(run: Run, budget_ms: float | None) -> str | None:
    """Why the benchmark fails, if it does."""
    if (track_ms := run.total_ms("track")) is None:
        cure = "Check the map with `pilotage map check`"
        if run.timings[0].frames == "flight":
            cure = "Check with `pilotage replay` that the flight has times and is over this map"
        return f"No frame was tracked, so there is nothing to time. {cure}."
    if budget_ms is not None and track_ms.p99 > budget_ms:
        return f"A tracked frame takes {track_ms.p99:g} ms at p99. The budget is {budget_ms:g} ms."
    return None


def daemon_figures(
    flown: Flown, started_s: float, arrivals_s: Sequence[float], samples: Sequence[Sample]
) -> DaemonFigures:
    """`arrivals_s` are the times at which positions reached the autopilot."""
    start_up_s, memory_mb = round(flown.ready_s - started_s, 3), round(flown.memory_mb, 1)
    if flown.window_s is None or not arrivals_s:
        return DaemonFigures(start_up_s=start_up_s, memory_mb=memory_mb)
    from_s, to_s = flown.window_s
    carried_s = [
        arrivals_s[after] - captured_s
        for captured_s, ready_s in flown.fixes_s
        if (after := bisect.bisect(arrivals_s, ready_s)) < len(arrivals_s)
    ]
    within = [sample for sample in samples if from_s <= sample[0] <= to_s]
    watts = [each for _, each, _ in within if each is not None]
    return DaemonFigures(
        start_up_s=start_up_s,
        first_position_s=round(arrivals_s[0] - started_s, 3),
        memory_mb=memory_mb,
        cpu_share=round(flown.cpu_s / (to_s - from_s), 3),
        frames_hz=round(flown.taken / (to_s - from_s), 1),
        fixes_hz=round(len(flown.fixes_s) / (to_s - from_s), 1),
        capture_to_estimate_ms=Spread.of([ready - captured for captured, ready in flown.fixes_s]),
        capture_to_mavlink_ms=Spread.of(carried_s),
        watts=round(statistics.mean(watts), 2) if watts else None,
        temperature_c=max((each for _, _, each in within if each is not None), default=None),
    )


def _usable_backends(
    only: str | None, folders: Sequence[ModelFolder]
) -> tuple[dict[str, dict[str, str]], list[str]]:
    """Each back end with what its files run on, and the reasons for all that is left out."""
    installed = installed_backends()
    if only and only not in installed:
        raise InputError(f"There is no back end {only!r} here. Choose {' or '.join(installed)}.")
    backends: dict[str, dict[str, str]] = {}
    skipped = []
    for name in [only] if only else installed:
        for models in folders:
            try:
                backends[name] = backends.get(name, {}) | try_backend(name, models)
            except RuntimeError as error:
                skipped.append(f"{name} with {models.detector_name}: {error}")
                break
    if not backends:
        raise InputError(f"Cannot measure {skipped[0]}")
    return backends, skipped


def _measure(job: Job, engines: dict[str, str]) -> Run:
    autopilot = _autopilot(job.scene)
    samples: list[Sample] = []

    def sample(stop: threading.Event) -> None:
        while not stop.wait(_SAMPLING_S):
            samples.append((time.monotonic(), board.read_watts(), board.read_temperature_c()))

    with closing(UdpPort(_LOOPBACK, 0, listen=True)) as port, Threads() as threads:
        threads.start("autopilot", partial(autopilot.serve, port))
        if is_jetson():
            threads.start("sensors", sample)
        job = job.model_copy(update={"link_address": f"udpout:{_LOOPBACK}:{port.port}"})
        started_s = time.monotonic()
        done = subprocess.run(
            [sys.executable, "-m", worker.__name__],
            input=job.model_dump_json(),
            stdout=subprocess.PIPE,
            encoding="utf-8",
            env=_AS_IN_FLIGHT | dict(os.environ),
        )
    last_line = done.stdout.strip().rpartition("\n")[2]  # a GPU library may print before it
    if done.returncode == worker.BAD_INPUT_STATUS:
        raise InputError(last_line)
    done.check_returncode()
    measured = Measured.model_validate_json(last_line)
    arrivals_s = [fused.arrival_s for fused in autopilot.estimator.fused]
    daemon = daemon_figures(measured.flown, started_s, arrivals_s, samples)
    return Run(backend=job.backend, engines=engines, timings=measured.timings, daemon=daemon)


def _autopilot(scene: Scene) -> SimulatedAutopilot:
    shot = scene.sweep[len(scene.sweep) // 2]
    readings = Readings(0.0, 0.0, shot.attitude.yaw_deg or 0.0, shot.height.metres)
    origin = Origin(round(shot.lat_deg, 7), round(shot.lon_deg, 7), scene.ground_m)
    booted_s = time.monotonic() - _UPTIME_S
    return SimulatedAutopilot(Firmware.ARDUPILOT, lambda _: readings, origin, booted_s)
