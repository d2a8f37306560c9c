"""Map packs from 1 to 1,000 km2 of generated ground: building, opening, flying and searching.

Run it on an otherwise idle machine. The ground and the packs are kept in the work folder, so
`--only` can repeat a section. 1,000 km2 need 9 GB of disk.
"""

import argparse
import math
import multiprocessing
import os
import shutil
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any
from unittest.mock import patch

import cv2
from pilotage.engines.model_folder import ModelFolder
from pilotage.maps.build import build_pack
from pilotage.maps.geodesy import Bounds
from pilotage.maps.pack import MapPack
from pilotage.maps.synthetic import Season, World, write_geotiff
from pilotage.service.flightlog.ground import Ground
from pilotage.service.flightlog.simulation import simulate_flight
from pilotage.service.flightlog.trajectory import Plan
from pilotage.service.localization.localizer import Localizer
from pilotage.service.localization.records import Status
from pilotage.service.weights import open_models

from .flying import CAMERA, scattered
from .map_recall import Sighting, is_right, recall
from .report import Figure
from .sites import ground_of, picture_of

SEED = 6001
SIZES_KM2 = (1, 10, 100, 1000)

_STRIP_M = 11_000  # the widest file of ground
_SEEN_M = 3000  # the middle of the world, which frames are taken over
_SMALLEST_M = Bounds(-500, -500, 500, 500)
_HEIGHTS_M = (100.0, 150.0)
_AS_IN_FLIGHT = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
_SECONDS, _MS, _MB, _TIMES = "{:.2f} s", "{:.1f} ms", "{:.0f} MB", "{:.2f} x"


@dataclass(frozen=True)
class Clocks:
    wall_s: float
    cpu_s: float

    @classmethod
    def now(cls) -> "Clocks":
        return cls(time.perf_counter(), time.process_time())

    def since(self) -> "Clocks":
        return Clocks(time.perf_counter() - self.wall_s, time.process_time() - self.cpu_s)


class Bench:
    def __init__(self, work_dir: Path, models: ModelFolder, threads: int, frames: int) -> None:
        self._work_dir, self._models, self._threads = work_dir, models, threads
        self._frames = frames
        self._first: dict[str, float] = {}  # the smallest map's figures, to compare with

    def build(self, km2: int) -> Iterator[Figure]:
        ground = self._ground(km2)
        took, peak_mb = _afresh(_build, ground, self._pack(km2), self._models, self._threads)
        yield Figure("build: wall time", took.wall_s, _SECONDS)
        yield Figure("build: CPU time", took.cpu_s, _SECONDS)
        yield Figure("build: km2 a second", km2 / took.wall_s, "{:.2f}", least=1)
        yield Figure("build: CPU time for each km2", took.cpu_s / km2, _SECONDS)
        yield Figure("build: peak memory", peak_mb, _MB, most=1500)
        size_mb = self._pack(km2).stat().st_size / 1e6
        yield Figure("pack: MB for each km2", size_mb / km2, "{:.2f}", most=8)

    def flight(self, km2: int) -> Iterator[Figure]:
        """The same frames at every size. The aircraft also roams, to fill the pack's caches."""
        flights = {**self._flights, "roaming": self._scattered(km2, 30)}
        with patch.dict(os.environ, _AS_IN_FLIGHT):
            flown = _afresh(_fly, self._pack(km2), self._models, flights)
        opening, verifying, results, peak_mb = flown
        yield Figure("opening: wall time", opening.wall_s, _SECONDS, most=2)
        yield Figure("opening: CPU time", opening.cpu_s, _SECONDS)
        yield Figure("verifying the rest: wall time", verifying.wall_s, _SECONDS)
        yield Figure("flight: peak memory", peak_mb, _MB, most=1000)
        for name, most in (("from no position", 3), ("with no heading", None), ("tracking", 1.2)):
            fixed = [took for took, right in results[name] if right]
            wrong = sum(right is False for _, right in results[name])
            yield Figure(f"{name}: right fixes", len(fixed) / len(results[name]))
            yield Figure(f"{name}: wrong fixes", wrong, "{:d}", most=0)
            wall_ms = 1e3 * statistics.median(took.wall_s for took in fixed)
            cpu_ms = 1e3 * statistics.median(took.cpu_s for took in fixed)
            yield Figure(f"{name}: median wall time", wall_ms, _MS)
            yield Figure(f"{name}: median CPU time", cpu_ms, _MS)
            ratio = wall_ms / self._first.setdefault(name, wall_ms)
            yield Figure(f"{name}: wall time against the first size", ratio, _TIMES, most=most)

    def recall(self, km2: int) -> Iterator[Figure]:
        with MapPack.open(self._pack(km2)) as pack:
            models = pack.require_models(self._models)
            yield from recall(pack, models, self._scattered(km2, self._frames), CAMERA)

    def _pack(self, km2: int) -> Path:
        return self._work_dir / f"ground-{km2}.pack"

    def _ground(self, km2: int) -> Path:
        folder, side_m = self._work_dir / f"ground-{km2}", 1000 * math.sqrt(km2)
        folder.mkdir(parents=True, exist_ok=True)
        count = math.ceil(side_m / _STRIP_M)
        with ProcessPoolExecutor(self._threads, multiprocessing.get_context("spawn")) as pool:
            for job in [pool.submit(_paint, folder, side_m, (n, count)) for n in range(count)]:
                job.result()
        return folder

    @cached_property
    def _seen(self) -> Ground:
        return ground_of(picture_of(World(SEED), _SEEN_M, 0.6, Season.AUTUMN), 0.6)

    @cached_property
    def _flights(self) -> dict[str, list[Sighting]]:
        lost = self._scattered(1, 40)
        plan = Plan([(-350.0, -200.0), (350.0, 200.0)], height_m=120.0)
        flown = islice(simulate_flight(self._seen, CAMERA, plan, rate_hz=5.0), 150)
        return {
            "from no position": lost,
            "with no heading": [
                (replace(seen, attitude=replace(seen.attitude, yaw_deg=None)), truth)
                for seen, truth in lost[:12]
            ],
            "tracking": [(seen, truth.reference) for truth, seen in flown],
        }

    def _scattered(self, km2: int, count: int) -> list[Sighting]:
        area_m = _SMALLEST_M if km2 * 1e6 < _SEEN_M**2 else None
        frames = scattered(self._seen, count, _HEIGHTS_M, SEED, area_m)
        return [(frame.observation, frame.reference) for frame in frames]


def _afresh(job: Callable[..., Any], *arguments: object) -> Any:
    """In a new process, whose peak memory is then its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(job, *arguments).result()


def _peak_mb() -> float:
    """Not from getrusage, whose figure carries over from the parent."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1024 / 1e6


def _paint(folder: Path, side_m: float, strip: tuple[int, int]) -> None:
    path = folder / f"{strip[0]}.tif"
    if not path.exists():
        write_geotiff(World(SEED), path.with_suffix(".partial"), side_m, strip=strip).rename(path)


def _build(ground: Path, pack: Path, models: ModelFolder, threads: int) -> tuple[Clocks, float]:
    shutil.rmtree(f"{pack}.partial", ignore_errors=True)  # resuming would flatter the time
    start = Clocks.now()
    build_pack([ground], pack, models, threads=threads)
    return start.since(), _peak_mb()


def _fly(
    path: Path, models: ModelFolder, flights: dict[str, list[Sighting]]
) -> tuple[Clocks, Clocks, dict[str, list[tuple[Clocks, bool | None]]], float]:
    """Each frame's time, and whether its fix is right; None without one."""
    cv2.setNumThreads(1)
    start = Clocks.now()
    with MapPack.open(path) as pack:
        opening, localizer = start.since(), Localizer(pack, CAMERA, models)
        results: dict[str, list[tuple[Clocks, bool | None]]] = {name: [] for name in flights}
        for name, sightings in flights.items():
            for seen, truth in sightings:
                if seen.time_s is None or not results[name]:
                    localizer.reset()
                start = Clocks.now()
                estimate = localizer.process(seen)
                took, place = start.since(), estimate.place
                fixed = estimate.status is Status.FIX
                right = is_right((place.lat_deg, place.lon_deg), truth) if fixed else None
                results[name].append((took, right))
        start = Clocks.now()
        pack.verify()
        return opening, start.since(), results, _peak_mb()


def main() -> None:
    sections = ("build", "flight", "recall")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", type=int, default=SIZES_KM2, metavar="KM2")
    parser.add_argument("--only", nargs="+", choices=sections, default=sections)
    parser.add_argument("--work", type=Path, default=Path("runs/maps"), help="keeps packs")
    parser.add_argument("--models", type=Path, help="default: the shipped models")
    parser.add_argument("--threads", type=int, default=2, help="of the build")
    parser.add_argument("--frames", type=int, default=150, help="for recall")
    options = parser.parse_args()
    bench = Bench(options.work, open_models(options.models), options.threads, options.frames)
    missed = False
    for km2 in options.sizes:
        for figure in chain.from_iterable(getattr(bench, name)(km2) for name in options.only):
            print(replace(figure, name=f"{km2:,} km2, {figure.name}"), flush=True)
            missed |= figure.missed
    sys.exit(int(missed))


if __name__ == "__main__":
    main()
