"""Flies on a folder of map packs, using whichever covers the aircraft."""

import logging
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import lru_cache
from pathlib import Path

from ..engines.errors import InputError
from ..engines.model_folder import ModelFolder
from ..maps.pack import MapPack, PackHeader
from .localization.acquisition import SearchRequest, SearchResult
from .localization.camera import Camera
from .localization.hint import FASTEST_M_S
from .localization.integrity import DECISIVE_PROOF
from .localization.localizer import Localizer
from .localization.records import Estimate, Observation, Prior, Reason, Status
from .localization.settings import LocalizerSettings

log = logging.getLogger(__name__)

MOST_PACKS = 1000

_PACKS_KEPT_OPEN = 4
_LOOK_INTERVAL_S = 0.2
_IN_VIEW_M = 150.0  # a pack this far beside the aircraft may still be under its camera
# Searches in one pack before the next has its turn.
_SEARCHES_COASTING, _SEARCHES_LOST, _SEARCHES_WITH_LEADS = 1, 3, 25
_SEARCHES_A_LOW_LOOK = 0.2  # what a look counts for while the ground is too near to search


def read_headers(path: Path, models: ModelFolder) -> list[PackHeader]:
    """Of one pack, or of the packs in a folder, which must be able to stand in for each other."""
    paths = [path]
    if path.is_dir():
        paths = sorted(
            p for p in path.iterdir() if p.suffix.lower() == ".pack" and p.name[0] != "."
        )
    if not 0 < len(paths) <= MOST_PACKS:
        raise InputError(
            f"{path} holds {len(paths)} files named *.pack. Put from 1 to {MOST_PACKS} there, or "
            "name one pack."
        )
    first, *_ = headers = [PackHeader.read(each) for each in paths]
    models = first.require_models(models)
    for header in headers[1:]:
        if header.detector != first.detector:
            raise InputError(
                f"{header.path} was made with {header.detector}, but {first.path} with "
                f"{first.detector}. Run `pilotage map upgrade {header.path} --detector "
                f"{first.detector}`."
            )
        if (header.manifest.terrain is None) != (first.manifest.terrain is None):
            raise InputError(
                f"Only one of {first.path} and {header.path} has an elevation model, so they need "
                "different heights from the autopilot. Build both with --dem, or neither."
            )
        header.require_models(models)
    return headers


def distance_m(header: PackHeader, lat_deg: float, lon_deg: float) -> float:
    return header.distance_m(*header.frame.to_grid(lat_deg, lon_deg))


@contextmanager
def open_localizer(
    headers: Sequence[PackHeader],
    camera: Camera,
    models: ModelFolder,
    settings: LocalizerSettings,
    prior: Prior | None = None,
    threads: int = 1,
) -> Iterator[Localizer]:
    if len(headers) == 1:
        with MapPack.open(headers[0].path) as pack:
            yield Localizer(pack, camera, models, settings, prior, threads)
    else:
        with closing(Atlas(headers, camera, models, settings, prior, threads)) as atlas:
            yield atlas


class Atlas(Localizer):
    """Stays on a pack while it gives fixes. Otherwise the packs nearby take turns."""

    def __init__(
        self,
        headers: Sequence[PackHeader],
        camera: Camera,
        models: ModelFolder,
        settings: LocalizerSettings,
        prior: Prior | None,
        threads: int,
    ) -> None:
        self._headers = {header.path: header for header in headers}
        # A pack that drops out is not closed, since a search or the live page may still read it.
        self._open = lru_cache(_PACKS_KEPT_OPEN)(MapPack.open)
        self._opener = ThreadPoolExecutor(1, "packs")
        self._opening: tuple[Path, Future[MapPack]] | None = None
        self._last_turns = dict.fromkeys(self._headers, 0)  # of the packs still in use
        self._last_fix: Estimate | None = None
        self._expected = prior  # the latest reach, which outlasts GNSS
        self._doubting = False  # whether this pack's turn doubts the hint
        self._arrived = 0  # the serial of the last frame before this pack's turn
        self._searches, self._looked_s = 0.0, -math.inf
        first = min(self._headers, key=lambda path: self._beyond_m(path, prior))
        super().__init__(self._open(first), camera, models, settings, prior, threads)

    def close(self) -> None:
        self._opener.shutdown(cancel_futures=True)
        self._open.cache_clear()

    def process(self, observation: Observation) -> Estimate:
        self._take_opened(wait=True)
        return self._review(observation, super().process(observation))

    def track(self, observation: Observation) -> Estimate:
        self._take_opened(wait=False)
        return self._review(observation, super().track(observation))

    def search_request(self) -> SearchRequest | None:
        """None of a pack that is about to be left, since its result would be dropped."""
        return None if self._opening else super().search_request()

    def adopt(self, result: SearchResult) -> None:
        self._searches += result.serial > self._arrived
        super().adopt(result)

    def _review(self, observation: Observation, estimate: Estimate) -> Estimate:
        time_s = math.nan if observation.time_s is None else observation.time_s
        if estimate.status is Status.FIX:
            self._last_fix, self._searches, self._opening = estimate, 0, None
        elif self._opening is None and not 0 <= time_s - self._looked_s < _LOOK_INTERVAL_S:
            self._looked_s = time_s
            reach, coasting = self._reach(observation, estimate), estimate.place is not None
            too_low = estimate.reason is Reason.TOO_LOW and self.pack.terrain and not coasting
            if too_low and (reach is None or self._last_fix):
                # It may be this pack's mountains that are too high, over an aircraft elsewhere.
                self._searches += _SEARCHES_A_LOW_LOOK
            path = self._choose(reach, coasting)
            if path != self.pack.path:
                self._opening = path, self._opener.submit(self._open, path)
        return estimate

    def _reach(self, observation: Observation, estimate: Estimate) -> Prior | None:
        """Where the aircraft can be. Its own last fix outranks GNSS, which may be false."""
        place, unseen_s = estimate.place, 0.0
        if place is None and (last := self._last_fix):
            if observation.time_s is None or last.time_s is None:
                return None
            place, unseen_s = last.place, abs(observation.time_s - last.time_s)
        if place := place or observation.gnss:
            radius_m = place.sigma_m + FASTEST_M_S * unseen_s
            self._expected = Prior(place.lat_deg, place.lon_deg, radius_m)
        return self._expected

    def _choose(self, reach: Prior | None, coasting: bool) -> Path:
        current = self.pack.path
        promising = any(lead.proof > DECISIVE_PROOF / 3 for lead in self._leads)
        patience = _SEARCHES_WITH_LEADS if promising else _SEARCHES_LOST
        tried = self._searches >= (_SEARCHES_COASTING if coasting else patience)
        doubting = self._doubting and self._searchable
        if not tried and (doubting or self._beyond_m(current, reach) <= _IN_VIEW_M):
            return current
        beyond_m = {path: self._beyond_m(path, reach) for path in self._last_turns}
        near = [path for path, metres in beyond_m.items() if metres <= _IN_VIEW_M]
        distant = [path for path in beyond_m if path not in near]
        # Until the first fix, every other turn allows that GNSS or the prior is wrong.
        may_doubt = tried and not coasting and self._last_fix is None
        self._doubting = may_doubt and bool(distant) and not (near and self._doubting)
        if tried:
            self._last_turns[current], self._searches = max(self._last_turns.values()) + 1, 0
        pool = distant if self._doubting else near
        return min(pool, key=lambda path: (self._last_turns[path], beyond_m[path]), default=current)

    def _beyond_m(self, path: Path, reach: Prior | None) -> float:
        if reach is None:
            return 0.0
        return distance_m(self._headers[path], reach.lat_deg, reach.lon_deg) - reach.radius_m

    def _take_opened(self, wait: bool) -> None:
        if self._opening is None or not (wait or self._opening[1].done()):
            return
        (path, opened), self._opening = self._opening, None
        try:
            pack = opened.result()
            if pack.manifest != self._headers[path].manifest:
                raise InputError("It has changed since the start.")
        except (InputError, OSError) as error:
            log.error("%s will not be used. %s", path, error)
            del self._last_turns[path]
            return
        self._searches, self._arrived = 0, self._serial
        self.move_to(pack)
