"""Times the localizer alone, stage by stage. Reading and decoding the frames is not timed."""

import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ...engines.model_folder import ModelFolder
from ...maps.pack import MapPack
from ..flightlog.folder import Flight, Row
from ..flightlog.replay import Frame
from ..flightlog.score import REAL, Outcome
from ..localization.camera import Camera
from ..localization.localizer import Localizer
from ..localization.records import Estimate, Observation, Status
from ..localization.settings import LocalizerSettings
from ..localization.stages import listening
from .frames import RATE_HZ, camera_of, read_frame, sweep_index
from .records import Scene, Spread, Task, Timing

_LEAST_FRAMES = {"track": 20, "graph": 6, "qatm": 6}  # however slow the computer is
_CRUISE_SHARE = 0.7  # of the flight's usual height; below it the aircraft is still climbing
_GOLDEN = (5**0.5 - 1) / 2


@dataclass(frozen=True)
class Footage:
    """Both kinds of frame are endless."""

    name: Literal["rendered", "flight"]
    camera: Camera
    in_order: Callable[[], Iterator[Frame]]
    scattered: Callable[[], Iterator[Frame]]

    @classmethod
    def rendered(cls, scene: Scene) -> "Footage":
        shots = (*scene.sweep, *scene.stills)

        def frame(index: int, time_s: float) -> Frame:
            shot = shots[index]
            seen = Observation(time_s, read_frame(scene, index), shot.attitude, shot.height)
            return Frame(seen, (shot.lat_deg, shot.lon_deg))

        stills = range(len(scene.sweep), len(shots))
        return cls(
            "rendered",
            camera_of(scene.size_px),
            lambda: (frame(sweep_index(scene, n), n / RATE_HZ) for n in itertools.count()),
            lambda: (frame(index, 0.0) for index in itertools.cycle(stills)),
        )

    @classmethod
    def flown(cls, flight: Flight) -> "Footage":
        """Without the take-off and the landing, where there is nothing to time."""
        heights_m = np.array([row.height.metres if row.height else 0.0 for row in flight.rows])
        least_m = _CRUISE_SHARE * np.percentile(heights_m, 75)
        high = np.flatnonzero(heights_m >= min(least_m, heights_m.max()))
        rows = flight.rows[high[0] : high[-1] + 1]

        def frame(row: Row) -> Frame:
            return Frame(row.observation(), row.reference)

        return cls(
            "flight",
            flight.camera,
            lambda: map(frame, itertools.cycle(rows)),
            # However few there is time for, they are spread over the whole flight.
            lambda: (frame(rows[int(n * _GOLDEN % 1 * len(rows))]) for n in itertools.count()),
        )


def time_task(
    task: Task, pack: MapPack, models: ModelFolder, footage: Footage, seconds: float
) -> Timing:
    settings = LocalizerSettings(proposer="auto" if task == "track" else task)
    localizer = Localizer(pack, footage.camera, models, settings)
    frames = footage.in_order() if task == "track" else footage.scattered()
    localizer.process(next(frames).observation)  # a first run allocates
    fixes_s: list[float] = []
    refusals_s: list[float] = []
    stages_s: dict[str, list[float]] = defaultdict(list)
    wrong, end_s = 0, time.monotonic() + seconds
    for number, frame in enumerate(frames):
        if number >= _LEAST_FRAMES[task] and time.monotonic() > end_s:
            break
        if task != "track":
            localizer.reset()
        step = localizer.track if task == "track" else localizer.process
        estimate, total_s, parts_s = _timed(step, frame.observation)
        if estimate.status is not Status.FIX:
            refusals_s.append(total_s)
        elif REAL.verdict(Outcome("", estimate, frame.reference)) is False:
            wrong += 1
        else:
            fixes_s.append(total_s)
            for stage, time_s in parts_s.items():
                stages_s[stage].append(time_s)
        # In flight another thread searches, so that is no part of a tracked frame's time.
        if task == "track" and (request := localizer.search_request()):
            localizer.adopt(localizer.search(request))
    return Timing(
        task=task,
        detector=pack.detector if task == "graph" else None,
        frames=footage.name,
        total_ms=Spread.of(fixes_s),
        stages_ms={name: ms for name, times_s in stages_s.items() if (ms := Spread.of(times_s))},
        refused_ms=Spread.of(refusals_s),
        wrong=wrong,
    )


def _timed(
    step: Callable[[Observation], Estimate], observation: Observation
) -> tuple[Estimate, float, dict[str, float]]:
    marks: list[tuple[str, float]] = []
    with listening(lambda stage: marks.append((stage, time.perf_counter()))):
        start_s = time.perf_counter()
        estimate = step(observation)
        end_s = time.perf_counter()
    parts_s: dict[str, float] = defaultdict(float)
    for (stage, from_s), (_, to_s) in itertools.pairwise([*marks, ("", end_s)]):
        if stage:
            parts_s[stage] += to_s - from_s
    return estimate, end_s - start_s, parts_s
