"""Searches the whole map for a frame: proposes places in rounds, until one is proved."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from ...engines.detector import Landmarks
from ...engines.model_folder import ModelFolder
from ...maps.pack import MapPack
from . import stages
from .filter import Filter
from .frame import Frame
from .integrity import Match
from .pose import HEADING, LOG_HEIGHT, SLOPE
from .qatm import rank_areas
from .readings import LIKELY_HEIGHTS_M
from .records import Datum, Reason, Source
from .retrieval import Candidate, Circle, carry_landmarks, distinct, promise, retrieve
from .stock_objects import StockObjects
from .verification import Lead, Trial, Verdict
from .view import View, make_view, too_low_to_match

_CANDIDATES = 4
_FIRST_CHOICES = 2
_TWIN_SHARE = 0.25
_FEWEST_LANDMARKS = 3  # one or two boxes in open country are more often trees than buildings
_MOST_PROMISING = 3  # of many views, those that are looked up in full
_QATM_AREAS = 8
_GUESSED_HEIGHTS = 5
_KNOWN_HEADING_RAD = math.radians(20)

# Guesses at how wrong the sensors are: degrees to turn, and a factor on the height.
_Guess = tuple[float, float]
_AS_REPORTED = [(0.0, 1.0)]
_NEARBY = [(-17.0, 1.0), (17.0, 1.0), (0.0, 0.8), (0.0, 1.25)]
_WILD_HEIGHTS = (0.62, 1.6, 0.48, 2.05)
_FAR_HEIGHTS = (1.0, 0.78, 1.28, 0.6, 1.0, 1.65, 0.47, 2.1)


@dataclass(frozen=True)
class SearchRequest:
    serial: int  # of the frame
    frame: Frame
    pack: MapPack
    track: Filter  # for its heading, height and calibration; its position is not used
    leads: tuple[Lead, ...]  # from earlier frames, carried to this one
    within: Circle | None
    attempt: int | None  # searches that have failed in a row; None while a track still holds
    tracked: Match | None  # that track's fix, which any other place has to beat
    thorough: bool = False  # no other frame will follow, so every guess is tried on this one


@dataclass(frozen=True)
class SearchResult:
    serial: int
    verdict: Verdict


class Acquirer:
    """Has engines of its own, so that it can run in a worker beside tracking."""

    def __init__(self, models: ModelFolder, proposer: str, threads: int) -> None:
        self._matcher = models.matcher(threads)
        self._graph = models.graph(threads)
        self._detector = None if proposer == "qatm" else models.detector(threads)
        self._use_qatm = proposer != "graph"

    def search(self, request: SearchRequest) -> SearchResult:
        """A pure function of the request."""
        pose = request.track.pose
        pose[SLOPE] = 0.0
        if request.track.ground_is_unknown and request.attempt is not None:
            too_low = too_low_to_match(request.frame, pose, request.pack)
            if too_low or request.attempt % 3 == 2:
                turn = request.attempt if too_low else request.attempt // 3
                pose[LOG_HEIGHT] = math.log(LIKELY_HEIGHTS_M[turn % _GUESSED_HEIGHTS])
        first = make_view(request.frame, pose, request.pack, self._matcher)
        if isinstance(first, Reason):
            return SearchResult(request.serial, Verdict(reason=first))
        landmarks = self._detect(first)
        if not landmarks and not self._use_qatm:
            return SearchResult(request.serial, Verdict(reason=Reason.NO_LANDMARKS))
        stock = StockObjects.among(landmarks or Landmarks.empty(), first)
        if landmarks and self._use_qatm and len(landmarks) < _FEWEST_LANDMARKS:
            landmarks = None

        trial = Trial(request.frame, request.track, request.pack, self._matcher, stock)
        for lead in request.leads:
            trial.carry(lead)
        if tracked := request.tracked:
            trial.leads.append(Lead(request.track, tracked, Source.TRACK, tracked.global_proof / 2))
        verdict = Verdict()
        for source, candidates in self._propose(request, first, landmarks):
            for rank, candidate in enumerate(candidates):
                # Lower ranks are there to expose a twin, which would have scored nearly as well.
                if rank and candidate.score < _TWIN_SHARE * candidates[0].score:
                    break
                if rank < _FIRST_CHOICES or trial.leads:
                    trial.examine(candidate, source)
            verdict = trial.verdict()
            if verdict.reason is not Reason.NO_MATCH:
                break
        return SearchResult(request.serial, verdict)

    def survey(self, view: View) -> tuple[Landmarks, list[Candidate]]:
        """What the view shows and where retrieval would put it, with nothing proved."""
        landmarks = self._detect(view)
        candidates = retrieve(view, landmarks or None, self._graph, _CANDIDATES, None)
        return landmarks or Landmarks.empty(), candidates

    def _detect(self, view: View) -> Landmarks | None:
        stages.begin("detect")
        return self._detector.detect(view.grey, view.valid) if self._detector else None

    def _propose(
        self, request: SearchRequest, first: View, landmarks: Landmarks | None
    ) -> Iterator[tuple[Source, list[Candidate]]]:
        """Rounds of candidates, the likeliest and cheapest first."""
        for guesses in _rounds(request):
            views = [view for guess in guesses if (view := self._view(request, first, guess))]
            if len(views) > 2 * _MOST_PROMISING:
                views.sort(key=lambda view: -promise(view, self._graph, request.within))
                del views[_MOST_PROMISING:]
            if landmarks:
                candidates = []
                for view in views:
                    carried = carry_landmarks(landmarks, first, view)
                    candidates += retrieve(view, carried, self._graph, _CANDIDATES, request.within)
                yield Source.GRAPH, distinct(candidates, _CANDIDATES)
            if self._use_qatm and (request.tracked is None or not landmarks):
                areas = []
                for view in views:
                    areas += retrieve(view, None, self._graph, _QATM_AREAS, request.within)
                yield Source.QATM, distinct(rank_areas(distinct(areas, _QATM_AREAS)), _CANDIDATES)

    def _view(self, request: SearchRequest, first: View, guess: _Guess) -> View | None:
        if guess == _AS_REPORTED[0]:
            return first
        pose = first.pose.copy()
        pose[[HEADING, LOG_HEIGHT]] += math.radians(guess[0]), math.log(guess[1])
        view = make_view(request.frame, pose, request.pack, self._matcher)
        return None if isinstance(view, Reason) else view


def _rounds(request: SearchRequest) -> list[list[_Guess]]:
    track, attempt = request.track, request.attempt
    if attempt is None:
        return [_AS_REPORTED]
    headless = not track.oriented or track.sigma(HEADING) > _KNOWN_HEADING_RAD
    if request.thorough and headless:
        return [_all_round(turn) for turn in range(6)]
    if request.thorough:
        wild = [(180.0, 1.0), *((0.0, factor) for factor in _WILD_HEIGHTS)]
        return [_AS_REPORTED, _NEARBY, wild, *(_all_round(turn) for turn in range(3))]
    if headless:
        return [_all_round(attempt)]
    # A sensor may be wildly wrong. Each further attempt spares a little time for that.
    wild = [((40.0 + 140.0 * attempt + 20 * (attempt // 18)) % 360, 1.0)] if attempt else []
    if attempt and track.datum is not Datum.RANGEFINDER:
        wild.append((0.0, _WILD_HEIGHTS[attempt % len(_WILD_HEIGHTS)]))
    return [_AS_REPORTED, _NEARBY + wild]


def _all_round(attempt: int) -> list[_Guess]:
    """Successive attempts take turns at the heights, and fall between each other's headings."""
    factor = _FAR_HEIGHTS[attempt % len(_FAR_HEIGHTS)]
    return [(turn + 10.0 * (attempt % 2), factor) for turn in range(0, 360, 20)]
