"""Pilotage beside its peers, in one run on the same frames and cores. Use an idle machine.

All times are wall-clock and start from decoded pixels. The peer's leave out levelling the frame
and describing the map, which it gets within 50 m of the true footprint. Pilotage's cover
every step and a search of the whole map, on the frames that get a right fix.
 Every library may use `--threads` threads.
"""

import statistics
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import cv2
import numpy as np
import torch
import torchvision
from pilotage.maps.imagery import open_imagery
from pilotage.service.flightlog.folder import Flight, read_flight
from pilotage.service.flightlog.score import REAL, Outcome
from pilotage.service.localization import stages
from pilotage.service.localization.camera import Camera
from pilotage.service.localization.localizer import Localizer
from pilotage.service.localization.records import Estimate, Observation, Status
from pilotage.service.localization.settings import LocalizerSettings

from . import detectors, keypoints, peers
from .command import parser_for, workshop_for
from .report import Figure, show
from .sites import Workshop

_MS, _TIMES = "{:.1f} ms", "{:.1f}x"
_EVERY = 8  # of the frames, for the slow methods
_PEER_GSD_M = 0.5

T = TypeVar("T")


@dataclass(frozen=True)
class Run:
    shop: Workshop
    flight: Flight
    observations: Sequence[Observation]
    camera: Camera
    threads: int

    def localizer(self, proposer: str = "auto") -> Localizer:
        settings = LocalizerSettings.model_validate({"proposer": proposer})
        pack = self.shop.flight_pack(self.flight.path.name)
        return Localizer(pack, self.camera, self.shop.models, settings, threads=self.threads)

    def enlarged(self) -> "Run":
        """No real flight here has larger frames, so these have more pixels but no more detail."""
        old = self.camera
        camera = Camera(
            *(2 * old.width_px, 2 * old.height_px, 2 * old.fx_px, 2 * old.fy_px),
            *(2 * old.cx_px + 0.5, 2 * old.cy_px + 0.5, old.model, old.distortion),
        )
        frames = [
            replace(seen, image=cv2.resize(np.asarray(seen.image), None, fx=2, fy=2))
            for seen in self.observations
        ]
        return replace(self, observations=frames, camera=camera)

    def is_right_fix(self, index: int, estimate: Estimate) -> bool:
        outcome = Outcome("", estimate, self.flight.rows[index].reference)
        return estimate.status is Status.FIX and bool(REAL.verdict(outcome))


def side_by_side(shop: Workshop, threads: int) -> Iterator[Figure]:
    flight = read_flight(shop.data_dir / "flights" / "arroio")
    run = Run(shop, flight, [row.observation() for row in flight.rows], flight.camera, threads)
    tracked_ms, estimates = _tracked(run)
    peer_ms, found = _peer(run, estimates)
    yield Figure(f"{keypoints.XFeatLighterGlue.name}: a frame", peer_ms, _MS)
    yield Figure("  found", found)

    for name, times_ms, least in (
        ("a tracked frame", tracked_ms, 50),
        ("the same, enlarged to 1280x720", _tracked(run.enlarged())[0], 50),
    ):
        median_ms, slow_ms = np.percentile(times_ms, (50, 99)).tolist()
        yield from _against(name, median_ms, peer_ms, least)
        yield Figure("  p99 over p50", slow_ms / median_ms, "{:.2f}", most=2)
        yield Figure("  right fixes", len(times_ms) / len(flight.rows))
    beside_ms = np.percentile(_tracked_beside_searches(run), (50, 99)).tolist()
    yield Figure("a tracked frame while another thread searches without pause", beside_ms[0], _MS)
    yield Figure("  p99", beside_ms[1], _MS)

    for name, proposer, headed, least in (
        ("a fix from no position", "graph", True, 5),
        ("the same through QATM", "qatm", True, 2),
        ("the same with no heading", "auto", False, 2),
    ):
        times_ms, found = _acquired(run, proposer, headed)
        yield from _against(name, statistics.median(times_ms), peer_ms, least)
        yield Figure("  right fixes", found)

    convnext_ms = _convnext_ms()
    yield Figure("ConvNeXt-B at 384 px", convnext_ms, _MS)
    yield from _against("levelling, matcher, YOLOv8 and GNN", _embedding_ms(run), convnext_ms, 20)
    yield from detectors.speed(shop.data_dir, shop.models, threads)


def _against(name: str, ours_ms: float, theirs_ms: float, least: float) -> Iterator[Figure]:
    yield Figure(name, ours_ms, _MS)
    yield Figure("  times as fast", theirs_ms / ours_ms, _TIMES, least=least)


def _timed(work: Callable[..., T], *arguments: object) -> tuple[T, float]:
    start_s = time.perf_counter()
    return work(*arguments), 1e3 * (time.perf_counter() - start_s)


def _tracked(run: Run) -> tuple[list[float], list[Estimate]]:
    """The times of the right fixes. Searches run between frames, as the daemon's worker does."""
    localizer, times_ms, estimates = run.localizer(), [], []
    for index, observation in enumerate(run.observations):
        estimate, time_ms = _timed(localizer.track, observation)
        estimates.append(estimate)
        if run.is_right_fix(index, estimate):
            times_ms.append(time_ms)
        if request := localizer.search_request():
            localizer.adopt(localizer.search(request))
    return times_ms, estimates


def _tracked_beside_searches(run: Run) -> list[float]:
    """With one thread each, as in the daemon."""
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    run = replace(run, threads=1, observations=run.observations[:200])
    lost, done = run.localizer(), threading.Event()

    def search() -> None:
        while not done.is_set():
            lost.locate(_without_heading(run.observations[0]))

    worker = threading.Thread(target=search)
    worker.start()
    try:
        return _tracked(run)[0]
    finally:
        done.set()
        worker.join()
        cv2.setNumThreads(threads)


def _acquired(run: Run, proposer: str, headed: bool) -> tuple[list[float], float]:
    localizer, times_ms = run.localizer(proposer), []
    chosen = range(0, len(run.observations), _EVERY)
    for index in chosen:
        observation = run.observations[index]
        localizer.reset()
        seen = observation if headed else _without_heading(observation)
        estimate, time_ms = _timed(localizer.process, seen)
        if run.is_right_fix(index, estimate):
            times_ms.append(time_ms)
    return times_ms, len(times_ms) / len(chosen)


def _without_heading(observation: Observation) -> Observation:
    assert observation.attitude is not None
    return replace(observation, attitude=replace(observation.attitude, yaw_deg=None))


def _peer(run: Run, guides: Sequence[Estimate]) -> tuple[float, float]:
    peer = keypoints.XFeatLighterGlue(run.threads)
    imagery = open_imagery([run.flight.path / "map.tif"])
    chosen = slice(1, None, _EVERY)
    rows = map(peers.guided, run.flight.rows[chosen], guides[chosen])
    times_ms, found = [], 0
    for trial in (peers.levelled(row, run.camera, imagery, _PEER_GSD_M) for row in rows):
        on_map = peer.describe(trial.on_map)
        start_s = time.perf_counter()
        matches = peer.match(peer.describe(trial.seen), on_map)
        right, _ = peers.judged(trial, matches, 0.1, keypoints.similarity, 6.0)
        times_ms.append(1e3 * (time.perf_counter() - start_s))
        found += bool(right)
    return statistics.median(times_ms), found / len(times_ms)


def _embedding_ms(run: Run) -> float:
    """The first part of a search, up to its first look into the index."""
    localizer, times_ms = run.localizer("graph"), []
    for observation in run.observations[::_EVERY]:
        began_s: dict[str, float] = {}
        with stages.listening(lambda name, at=began_s: at.setdefault(name, time.perf_counter())):
            localizer.reset()
            localizer.process(observation)
        if "look up" in began_s:
            times_ms.append(1e3 * (began_s["look up"] - began_s["level"]))
    return statistics.median(times_ms)


@torch.inference_mode()
def _convnext_ms() -> float:
    """Its weights are random, which changes no time."""
    network, picture = torchvision.models.convnext_base().eval(), torch.rand(1, 3, 384, 384)
    return statistics.median([_timed(network, picture)[1] for _ in range(6)][1:])


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--threads", type=int, default=2)
    options = parser.parse_args()
    cv2.setNumThreads(options.threads)
    show(side_by_side(workshop_for(options), options.threads))


if __name__ == "__main__":
    main()
