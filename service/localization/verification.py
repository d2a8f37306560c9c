"""Puts a proposed place to the proof, and chooses among the places that stand up."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ...engines.arrays import Floats
from ...engines.matcher import Matcher
from ...maps.pack import MapPack
from . import integrity
from .filter import SLOPE_SIGMA, Filter
from .frame import Frame
from .integrity import Match
from .pose import HEADING, LOG_HEIGHT, POSE_SIZE, POSITION, SLOPE, TILT
from .records import Reason, Source
from .registration import register
from .retrieval import Candidate
from .stock_objects import StockObjects
from .tracking import follow, ground_in_view, relief_over
from .view import View, make_view

_RADIUS_CELLS = 12
_MAGNIFIED_RADIUS_CELLS = 9
_SAME_PLACE_CELLS = 8.0
_MOST_LEADS = 2
_ROUGH = math.radians(8), 0.12  # sigmas of the heading and of the logarithm of the height
_CLOSE = math.radians(2), 0.04
_WORTH_MAGNIFYING = 5.0  # global proof


@dataclass(frozen=True)
class Lead:
    """A place that may be the aircraft's."""

    track: Filter
    match: Match  # of the latest frame
    source: Source
    proof: float  # summed over frames, each counted by the new ground that it showed
    magnified: bool = False  # whether the latest frame's closer look is in `proof`

    def is_near(self, centre_m: Floats) -> bool:
        registration = self.match.registration
        return math.dist(registration.centre_m, centre_m) < _SAME_PLACE_CELLS * registration.cell_m


@dataclass(frozen=True)
class Verdict:
    proved: Lead | None = None
    leads: tuple[Lead, ...] = ()  # not proved, but worth following to the next frame
    reason: Reason | None = Reason.NO_MATCH


class Trial:
    """The places proposed for one frame.

    A place's proof is the mean of two looks, one at the map's scale and one magnified. The second
    is taken only for the best place, and only if the first is not enough by itself.
    """

    def __init__(
        self, frame: Frame, track: Filter, pack: MapPack, matcher: Matcher, stock: StockObjects
    ) -> None:
        self._stock = stock
        self._frame, self._track, self._pack, self._matcher = frame, track, pack, matcher
        self._examined: list[Candidate] = []
        self.leads: list[Lead] = []

    def carry(self, lead: Lead) -> None:
        """Go on with a lead from an earlier frame, if this one bears it out."""
        track = lead.track.copy()
        match, reason = follow(track, self._frame, self._pack, self._matcher, weigh=True)
        if match is None or reason is not None:
            return
        match = self._stock.discount(match)
        now, before = match.registration, lead.match.registration
        # A place that matched by chance goes on matching for as long as the same ground is seen.
        novelty = min(math.dist(before.centre_m, now.centre_m) / now.span_m, 1.0)
        proof = max(lead.proof + novelty * max(match.fresh_proof, 0) / 2, match.global_proof / 2)
        self.leads.append(Lead(track, match, lead.source, proof))

    def examine(self, candidate: Candidate, source: Source) -> None:
        """Register roughly; if that shows promise, level again by its pose and register closely."""
        if any(lead.is_near(candidate.centre_m) for lead in self.leads):
            return
        if any(candidate.repeats(earlier) for earlier in self._examined):
            return
        self._examined.append(candidate)
        ground_m = ground_in_view(self._pack, self._frame, candidate.pose)
        rough = self._match(candidate.view, candidate.pose, ground_m, _ROUGH, _RADIUS_CELLS)
        if rough is None or rough.strength < integrity.PROMISING_STRENGTH:
            return
        close = self._look(rough.registration.pose, ground_m, magnify=False)
        if close is None or close.strength < integrity.PROMISING_STRENGTH:
            return
        track = self._track.relocated(close.registration, ground_m)
        track.north_rad = math.radians(self._pack.frame.convergence_deg(*track.mean[POSITION]))
        self.leads.append(Lead(track, close, source, close.global_proof / 2))

    def verdict(self) -> Verdict:
        places: list[Lead] = []
        for lead in sorted(self.leads, key=lambda each: -each.proof):
            if not any(other.is_near(lead.match.registration.centre_m) for other in places):
                places.append(lead)
        if not places:
            return Verdict()
        best = places[0]
        rival = max((other.match.strength for other in places[1:]), default=0.0)
        if integrity.is_repeating(best.match.registration) or (
            rival > integrity.RIVAL_SHARE * best.match.strength
        ):
            if best.match.strength > 2 * integrity.DECISIVE_PROOF:
                # Following twins would end with whichever stayed longest on the map.
                return Verdict(reason=Reason.AMBIGUOUS)
            return Verdict(leads=tuple(places[:_MOST_LEADS]))
        if best.proof < integrity.DECISIVE_PROOF and best.source is not Source.TRACK:
            best = self._magnify(best)
        if best.proof >= integrity.DECISIVE_PROOF:
            return Verdict(best, reason=None)
        return Verdict(leads=(best, *places[1:_MOST_LEADS]))

    def _magnify(self, lead: Lead) -> Lead:
        if lead.magnified or lead.match.global_proof < _WORTH_MAGNIFYING:
            return lead
        closer = self._look(lead.match.registration.pose, lead.track.ground_m, magnify=True)
        both = (lead.match.global_proof + (closer.global_proof if closer else 0.0)) / 2
        magnified = replace(lead, proof=max(lead.proof, both), magnified=True)
        self.leads = [magnified if other is lead else other for other in self.leads]
        return magnified

    def _look(self, pose: Floats, ground_m: float, magnify: bool) -> Match | None:
        relief = relief_over(self._pack, ground_m)
        view = make_view(
            self._frame, pose, self._pack, self._matcher, relief, math.inf if magnify else 0.0
        )
        if isinstance(view, Reason):
            return None
        radius = _MAGNIFIED_RADIUS_CELLS if magnify else _RADIUS_CELLS
        return self._match(view, pose, ground_m, _CLOSE, radius)

    def _match(
        self, view: View, pose: Floats, ground_m: float, sigmas: tuple[float, float], radius: int
    ) -> Match | None:
        covariance = np.zeros((POSE_SIZE, POSE_SIZE))
        covariance[POSITION, POSITION] = view.span_m**2 * np.eye(2)
        covariance[TILT, TILT] = self._track.covariance[TILT, TILT]
        covariance[SLOPE, SLOPE] = SLOPE_SIGMA**2 * np.eye(2)
        covariance[[HEADING, LOG_HEIGHT], [HEADING, LOG_HEIGHT]] = np.square(sigmas)
        registration = register(view, pose, covariance, radius, relief_over(self._pack, ground_m))
        if isinstance(registration, Reason):
            return None
        return self._stock.discount(Match.weigh(view, registration))
