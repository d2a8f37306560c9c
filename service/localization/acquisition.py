"""Finds a frame's place in the whole map: propose, register, and weigh the rivals."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from ...engines.detector import Landmarks
from ...engines.model_folder import ModelFolder
from ...maps.pack import MapPack
from . import integrity
from .filter import Filter
from .frame import Frame
from .pose import HEADING, LOG_HEIGHT, POSE_SIZE, POSITION, SLOPE, TILT
from .qatm import rank_areas
from .records import Datum, Reason, Source
from .registration import Registration, register
from .retrieval import Candidate, Circle, carry_landmarks, distinct, retrieve
from .tracking import follow, ground_in_view, relief_over
from .view import View, make_view

_CANDIDATES = 3
_QATM_AREAS = 8
_MOST_LEADS = 2
_ROUGH_RADIUS_CELLS = 12
_CLOSE_RADIUS_CELLS = 12
_SAME_PLACE_CELLS = 8.0
_KNOWN_HEADING_RAD = math.radians(20)

# Guesses at how wrong the sensors are: degrees to turn, and a factor on the height.
_Guess = tuple[float, float]
_AS_REPORTED = [(0.0, 1.0)]
_NEARBY = [(-17.0, 1.0), (17.0, 1.0), (0.0, 0.8), (0.0, 1.25)]
_FAR_HEIGHTS = (1.0, 0.78, 1.28, 0.6, 1.0, 1.65, 0.47, 2.1)


@dataclass(frozen=True)
class Lead:
    """A place that may be the aircraft's."""

    track: Filter
    registration: Registration  # of the latest frame
    source: Source
    support: float  # summed over frames, each counted by the new ground that it showed


@dataclass(frozen=True)
class SearchRequest:
    serial: int  # of the frame
    frame: Frame
    track: Filter  # for its heading, height and calibration; its position is not used
    leads: tuple[Lead, ...]  # from earlier frames, carried to this one
    within: Circle | None
    attempt: int | None  # searches that have failed in a row; None when checking a healthy track
    tracked: Registration | None  # that track's fix, which any other place has to beat


@dataclass(frozen=True)
class SearchResult:
    serial: int
    proved: Lead | None
    leads: tuple[Lead, ...] = ()
    reason: Reason | None = None


class Acquirer:
    """Has engines of its own, so that it can run in a worker beside tracking."""

    def __init__(self, pack: MapPack, models: ModelFolder, proposer: str, threads: int) -> None:
        self._pack = pack
        self._matcher = models.matcher(threads)
        self._graph = models.graph(threads)
        self._detector = None if proposer == "qatm" else models.detector(threads)
        self._use_qatm = proposer != "graph"

    def search(self, request: SearchRequest) -> SearchResult:
        """A pure function of the request."""
        pose = request.track.pose
        pose[SLOPE] = 0.0
        first = make_view(request.frame, pose, self._pack, self._matcher)
        if isinstance(first, Reason):
            return SearchResult(request.serial, None, reason=first)
        landmarks = self._detector and self._detector.detect(first.grey, first.valid)
        if not landmarks and not self._use_qatm:
            return SearchResult(request.serial, None, reason=Reason.NO_LANDMARKS)

        leads = [lead for old in request.leads if (lead := self._continue(old, request.frame))]
        if tracked := request.tracked:
            leads.append(Lead(request.track, tracked, Source.TRACK, tracked.support))
        result = SearchResult(request.serial, None, reason=Reason.NO_MATCH)
        for source, candidates in self._propose(request, first, landmarks):
            for candidate in candidates:
                if not any(_is_at(lead, candidate) for lead in leads):
                    leads += self._verify(candidate, source, request)
            result = _decide(request.serial, leads)
            if result.reason is not Reason.NO_MATCH:
                break
        return result

    def _propose(
        self, request: SearchRequest, first: View, landmarks: Landmarks | None
    ) -> Iterator[tuple[Source, list[Candidate]]]:
        """Rounds of candidates, the likeliest and cheapest first."""
        count = _CANDIDATES if request.within is None else _CANDIDATES + 1
        for guesses in _rounds(request):
            views = [view for guess in guesses if (view := self._view(request.frame, first, guess))]
            if landmarks:
                candidates = []
                for view in views:
                    carried = carry_landmarks(landmarks, first, view)
                    candidates += retrieve(view, carried, self._graph, count, request.within)
                yield Source.GRAPH, distinct(candidates, count)
            if self._use_qatm and (request.attempt is not None or not landmarks):
                areas = []
                for view in views:
                    areas += retrieve(view, None, self._graph, _QATM_AREAS, request.within)
                yield Source.QATM, distinct(rank_areas(distinct(areas, _QATM_AREAS)), count)

    def _view(self, frame: Frame, first: View, guess: _Guess) -> View | None:
        if guess == _AS_REPORTED[0]:
            return first
        pose = first.pose.copy()
        pose[[HEADING, LOG_HEIGHT]] += math.radians(guess[0]), math.log(guess[1])
        view = make_view(frame, pose, self._pack, self._matcher)
        return None if isinstance(view, Reason) else view

    def _verify(self, candidate: Candidate, source: Source, request: SearchRequest) -> list[Lead]:
        """Register roughly; if that shows promise, level again by its pose and register closely."""
        frame, track, pose = request.frame, request.track, candidate.pose
        ground_m = ground_in_view(self._pack, frame, pose)
        relief = relief_over(self._pack, ground_m)
        covariance = np.zeros((POSE_SIZE, POSE_SIZE))
        covariance[POSITION, POSITION] = candidate.view.span_m**2 * np.eye(2)
        covariance[TILT, TILT] = track.covariance[TILT, TILT]
        covariance[SLOPE, SLOPE] = track.slope_sigma**2 * np.eye(2)
        covariance[[HEADING, LOG_HEIGHT], [HEADING, LOG_HEIGHT]] = math.radians(8) ** 2, 0.12**2
        rough = register(candidate.view, pose, covariance, _ROUGH_RADIUS_CELLS, relief)
        if isinstance(rough, Reason) or rough.evidence < integrity.PROMISING_SUPPORT:
            return []
        view = make_view(frame, rough.pose, self._pack, self._matcher, relief)
        if isinstance(view, Reason):
            return []
        covariance[[HEADING, LOG_HEIGHT], [HEADING, LOG_HEIGHT]] = math.radians(2) ** 2, 0.04**2
        close = register(view, rough.pose, covariance, _CLOSE_RADIUS_CELLS, relief)
        if isinstance(close, Reason) or close.evidence < integrity.PROMISING_SUPPORT:
            return []
        placed = track.relocated(close, ground_m)
        placed.north_rad = math.radians(self._pack.frame.convergence_deg(*close.pose[POSITION]))
        return [Lead(placed, close, source, close.support)]

    def _continue(self, lead: Lead, frame: Frame) -> Lead | None:
        track = lead.track.copy()
        registration, reason = follow(track, frame, self._pack, self._matcher)
        if registration is None or reason is not None:
            return None
        moved_m = math.dist(lead.registration.centre_m, registration.centre_m)
        # A place that matched by chance goes on matching for as long as the same ground is seen.
        novelty = min(moved_m / registration.span_m, 1.0)
        support = max(lead.support + novelty * registration.support, registration.support)
        return replace(lead, track=track, registration=registration, support=support)


def _rounds(request: SearchRequest) -> list[list[_Guess]]:
    track, attempt = request.track, request.attempt
    if attempt is None:
        return [_AS_REPORTED]
    if not track.oriented or track.sigma(HEADING) > _KNOWN_HEADING_RAD:
        # Successive attempts take turns at the heights, and fall between each other's headings.
        factor = _FAR_HEIGHTS[attempt % len(_FAR_HEIGHTS)]
        return [[(turn + 10.0 * (attempt % 2), factor) for turn in range(0, 360, 20)]]
    # A sensor may be wildly wrong. Each further attempt spares a little time for that.
    wild = [((40.0 + 140.0 * attempt + 20 * (attempt // 18)) % 360, 1.0)] if attempt else []
    if attempt and track.datum is not Datum.RANGEFINDER:
        wild.append((0.0, (0.62, 1.6, 0.48, 2.05)[attempt % 4]))
    return [_AS_REPORTED, _NEARBY + wild]


def _is_at(lead: Lead, candidate: Candidate) -> bool:
    apart_m = math.dist(lead.registration.centre_m, candidate.centre_m)
    return apart_m < _SAME_PLACE_CELLS * lead.registration.cell_m


def _decide(serial: int, leads: list[Lead]) -> SearchResult:
    places: list[Lead] = []
    for lead in sorted(leads, key=lambda each: -each.support):
        reach_m = _SAME_PLACE_CELLS * lead.registration.cell_m
        here_m = lead.registration.centre_m
        if all(math.dist(here_m, other.registration.centre_m) > reach_m for other in places):
            places.append(lead)
    if not places:
        return SearchResult(serial, None, reason=Reason.NO_MATCH)
    best, evidence = places[0], places[0].registration.evidence
    rival = max((other.registration.evidence for other in places[1:]), default=0.0)
    alone = (
        not integrity.is_repeating(best.registration) and rival < integrity.RIVAL_SHARE * evidence
    )
    if alone and best.support >= integrity.DECISIVE_SUPPORT:
        return SearchResult(serial, best)
    if (
        not alone
        and min(evidence, max(rival, best.registration.runner_up)) >= integrity.DECISIVE_SUPPORT
    ):
        # Following twins would end with whichever stayed longest on the map.
        return SearchResult(serial, None, reason=Reason.AMBIGUOUS)
    promising = [lead for lead in places if lead.support >= integrity.PROMISING_SUPPORT]
    return SearchResult(serial, None, tuple(promising[:_MOST_LEADS]), Reason.NO_MATCH)
