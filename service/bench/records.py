"""What the benchmark asks of its worker, and what it reports. They travel as JSON."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from ..localization.records import Attitude, Height

Task = Literal["track", "graph", "qatm"]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)


class Shot(_Record):
    """A rendered frame: where it was taken, and what the sensors made of it."""

    lat_deg: float
    lon_deg: float
    attitude: Attitude
    height: Height


class Scene(_Record):
    frames: Path  # the sweep's and then the stills', as raw grey bytes
    size_px: tuple[int, int]
    sweep: tuple[Shot, ...]  # one way of a flight to and fro
    stills: tuple[Shot, ...]
    ground_m: float  # above the sea


class Job(_Record):
    backend: str
    pack: Path
    other_packs: tuple[Path, ...]  # of the scene's ground, each for another detector
    models: Path | None
    scene: Scene
    flight: Path | None
    seconds: float  # for each measurement
    link_address: str


class Spread(_Record):
    p50: float
    p95: float
    p99: float
    max: float
    count: int

    @classmethod
    def of(cls, times_s: Sequence[float]) -> "Spread | None":
        """In milliseconds. Each percentile is a time that was measured, never one in between."""
        if not len(times_s):
            return None
        ranked_s = np.percentile(times_s, (50, 95, 99, 100), method="inverted_cdf")
        p50, p95, p99, most = (round(1000 * float(time_s), 3) for time_s in ranked_s)
        return cls(p50=p50, p95=p95, p99=p99, max=most, count=len(times_s))


class Timing(_Record):
    """Only right fixes are in `total_ms` and `stages_ms`: a refusal may be quicker or slower."""

    task: Task
    detector: str | None  # only the graph uses one
    frames: Literal["rendered", "flight"]
    total_ms: Spread | None
    stages_ms: dict[str, Spread]
    refused_ms: Spread | None
    wrong: int


class Flown(_Record):
    """What the worker saw of the daemon. Times are on the monotonic clock."""

    ready_s: float
    window_s: tuple[float, float] | None  # that was measured; None if it never found a fix
    cpu_s: float
    memory_mb: float
    taken: int  # frames, within the window
    fixes_s: list[tuple[float, float]]  # when each was captured, and when it reached the link


class Measured(_Record):
    flown: Flown
    timings: list[Timing]


class DaemonFigures(_Record):
    start_up_s: float
    first_position_s: float | None = None
    memory_mb: float
    cpu_share: float | None = None  # of one core
    frames_hz: float | None = None
    fixes_hz: float | None = None
    capture_to_estimate_ms: Spread | None = None
    capture_to_mavlink_ms: Spread | None = None
    watts: float | None = None
    temperature_c: float | None = None


class Run(_Record):
    backend: str
    engines: dict[str, str]  # what each file really ran on
    timings: list[Timing]
    daemon: DaemonFigures

    def total_ms(self, task: str) -> Spread | None:
        """With the map's own detector, which comes first."""
        return next(timing.total_ms for timing in self.timings if timing.task == task)


class Machine(_Record):
    name: str
    cores: int
    power_mode: str | None


class Report(_Record):
    """The top-level times are those of the first run, whose back end a flight would use."""

    version: Literal[1] = 1
    machine: Machine
    backend: str
    track_ms: Spread | None
    acquire_ms: Spread | None  # by the graph, or by QATM over ground where that finds nothing
    qatm_ms: Spread | None
    capture_to_mavlink_ms: Spread | None
    budget_ms: float | None
    failure: str | None
    rendered_px: tuple[int, int]
    flight_px: tuple[int, int] | None
    runs: list[Run]
    skipped: list[str]
