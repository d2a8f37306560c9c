"""What the daemon knows of itself at one moment."""

import bisect
import math
from collections import Counter
from dataclasses import dataclass, field, replace

from ...engines.arrays import Image
from ...maps.pack import MapPack
from ..config import Mode
from ..link.session import LinkState
from ..localization.records import Estimate, Place, Reason, Status

LATENCY_BOUNDS_S = (0.005, 0.01, 0.02, 0.033, 0.05, 0.1, 0.25, 1.0)


@dataclass
class Tally:
    """Counts since the start. The tracking thread adds to it, and others take copies."""

    statuses: Counter[Status] = field(default_factory=Counter)
    refusals: Counter[Reason] = field(default_factory=Counter)
    latencies: Counter[int] = field(default_factory=Counter)  # by index into LATENCY_BOUNDS_S
    total_latency_s: float = 0.0
    latest_latency_s: float = 0.0
    camera_frames: int = 0
    searches: int = 0
    fixed_s: float = -math.inf

    def add(self, estimate: Estimate, began_s: float, ended_s: float) -> None:
        latency_s = ended_s - began_s
        self.statuses[estimate.status] += 1
        if estimate.reason:
            self.refusals[estimate.reason] += 1
        if estimate.status is Status.FIX:
            self.fixed_s = ended_s
        self.latencies[bisect.bisect_left(LATENCY_BOUNDS_S, latency_s)] += 1
        self.total_latency_s += latency_s
        self.latest_latency_s = latency_s

    def copy(self) -> "Tally":
        return replace(
            self,
            statuses=self.statuses.copy(),
            refusals=self.refusals.copy(),
            latencies=self.latencies.copy(),
        )


@dataclass(frozen=True)
class Snapshot:
    time_s: float  # on the monotonic clock, which all processes share
    mode: Mode
    estimate: Estimate
    tally: Tally
    link: LinkState
    pack: MapPack
    image: Image | None = None  # the latest frame, even one of the wrong size
    receiver: Place | None = None  # GNSS, while healthy
    waiting_for: tuple[str, ...] = ()
    stuck: str | None = None
    recording: bool | None = None  # None without a recorder
    warnings: tuple[str, ...] = ()
    map_checked_share: float | None = None  # while a large pack is being checked

    @property
    def place(self) -> Place | None:
        """The last one of a stuck daemon is no longer the aircraft's."""
        return None if self.stuck else self.estimate.place
