"""Chooses the few frames worth a close look as they pass, without knowing how many will come."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from ..flightlog.score import Outcome
from ..localization.explanation import Explanation
from ..localization.records import Reason, Status
from ..pictures.match import Panel, draw_panels

Explainer = Callable[[], Explanation | None]

_FIRST, _WORST, _LATER = "The first fix", "The largest error", "A later fix"
_MOST = 6
_GROWTH = 1.5  # of the count between two typical frames, so the last lies in its final third


@dataclass(frozen=True)
class Moment:
    index: int
    why: str
    panels: list[Panel]


class Moments:
    """It holds on to one frame for each role, and works on none until the flight is over."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[int, Explainer]] = {}
        self._counts: Counter[str] = Counter()
        self._kept_at: Counter[str] = Counter()
        self._worst_m = 0.0

    def consider(self, index: int, outcome: Outcome, hold: Callable[[], Explainer]) -> None:
        estimate, error_m, roles = outcome.estimate, outcome.error_m, []
        if estimate.status is Status.FIX and _FIRST not in self._kept:
            roles.append(_FIRST)
        if error_m is not None and error_m > self._worst_m:
            self._worst_m = error_m
            roles.append(_WORST)
        kind = f"A refusal: {estimate.reason.value}" if estimate.reason else _LATER
        self._counts[kind] += 1
        judged = estimate.reason is not Reason.SEARCHING  # a wait says nothing of the frame
        if judged and self._counts[kind] > _GROWTH * self._kept_at[kind]:
            self._kept_at[kind] = self._counts[kind]
            roles.append(kind)
        if roles:
            self._kept |= dict.fromkeys(roles, (index, hold()))

    def drawn(self) -> list[Moment]:
        """In the order of the flight. A frame that could not be levelled has nothing to show."""
        moments: dict[int, Moment] = {}
        for role in (_FIRST, _WORST, _LATER, *(kind for kind, _ in self._counts.most_common())):
            if role in self._kept and len(moments) < _MOST:
                index, explain = self._kept[role]
                if index not in moments and (explanation := explain()):
                    moments[index] = Moment(index, role, draw_panels(explanation))
        return [moments[index] for index in sorted(moments)]
