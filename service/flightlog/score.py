"""How good a run of estimates is, against a reference track."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from pyproj import Geod

from ..localization.records import Estimate, Status
from .folder import LatLon

_WGS84 = Geod(ellps="WGS84")
_SIGMAS = 4.0
_ELLIPSE_95 = -2 * math.log(0.05)  # chi-square with two degrees of freedom


@dataclass(frozen=True)
class Outcome:
    """What became of one frame."""

    name: str
    estimate: Estimate
    reference: LatLon | None
    latency_ms: float = 0.0

    @cached_property
    def error_en_m(self) -> tuple[float, float] | None:
        """The estimate minus the reference, east and north; None unless there are both."""
        place = self.estimate.place
        if place is None or self.reference is None:
            return None
        lat_deg, lon_deg = self.reference
        bearing_deg, _, metres = _WGS84.inv(lon_deg, lat_deg, place.lon_deg, place.lat_deg)
        bearing_rad = math.radians(bearing_deg)
        return metres * math.sin(bearing_rad), metres * math.cos(bearing_rad)

    @property
    def error_m(self) -> float | None:
        return None if self.error_en_m is None else math.hypot(*self.error_en_m)


@dataclass(frozen=True)
class Rule:
    """Within the radius a position is right, and beyond both it and four sigma it is wrong.

    In between, a fix is wrong and a coasting position is neither, unless the truth is exact:
    then a position with so honest a sigma is right.
    """

    radius_m: float
    exact_truth: bool = False

    def verdict(self, outcome: Outcome) -> bool | None:
        """True for right, False for wrong, None for neither or for nothing to judge."""
        place, error_m = outcome.estimate.place, outcome.error_m
        if place is None or error_m is None:
            return None
        if error_m <= self.radius_m:
            return True
        if not error_m <= _SIGMAS * place.sigma_m:  # so written that NaN is wrong
            return False
        if self.exact_truth:
            return True
        return False if outcome.estimate.status is Status.FIX else None


REAL = Rule(35.0)
SIMULATED = Rule(5.0, exact_truth=True)


@dataclass(frozen=True)
class Score:
    """Shares run from 0 to 1. None is a figure with nothing to compute it from."""

    frames: int
    scored: int  # frames with a reference
    fixes: int
    coasting: int
    first_fix_frame: int | None  # counted from 1
    right_fix_share: float | None  # of the scored frames
    right_position_share: float | None  # of the scored frames after the first fix
    wrong: int  # fixes and coasting positions
    median_error_m: float | None  # this and the next three are over fixes alone
    rms_error_m: float | None
    median_sigma_m: float | None
    inside_95_share: float | None
    refusals: dict[str, int]  # by reason, the commonest first
    median_latency_ms: dict[str, float]  # by the source of the fix, and "no fix"


def score(outcomes: Sequence[Outcome], rule: Rule = REAL) -> Score:
    fixes = [outcome for outcome in outcomes if _is_fix(outcome)]
    scored = [outcome for outcome in outcomes if outcome.reference is not None]
    first = next((number for number, one in enumerate(outcomes, 1) if _is_fix(one)), None)
    later = outcomes[first:] if first else []
    errors_m = [fix.error_m for fix in fixes if fix.error_m is not None]
    mean_square_m2 = _mean([error_m**2 for error_m in errors_m])
    latencies_ms = defaultdict(list)
    for outcome in outcomes:
        source = outcome.estimate.source if _is_fix(outcome) else None
        latencies_ms[source.value if source else "no fix"].append(outcome.latency_ms)
    reasons = Counter(one.estimate.reason.value for one in outcomes if one.estimate.reason)
    return Score(
        frames=len(outcomes),
        scored=len(scored),
        fixes=len(fixes),
        coasting=sum(one.estimate.status is Status.COASTING for one in outcomes),
        first_fix_frame=first,
        right_fix_share=_mean([_is_fix(one) and rule.verdict(one) is True for one in scored]),
        right_position_share=_mean([rule.verdict(one) is True for one in later if one.reference]),
        wrong=sum(rule.verdict(one) is False for one in scored),
        median_error_m=_median(errors_m),
        rms_error_m=None if mean_square_m2 is None else math.sqrt(mean_square_m2),
        median_sigma_m=_median([fix.estimate.place.sigma_m for fix in fixes if fix.estimate.place]),
        inside_95_share=_mean([inside for inside in map(_inside_95, fixes) if inside is not None]),
        refusals=dict(reasons.most_common()),
        median_latency_ms={
            name: statistics.median(values) for name, values in sorted(latencies_ms.items())
        },
    )


def summary(result: Score) -> str:
    """One figure a line. Those that have no value are left out."""

    def shown(value: float | None, form: str) -> str:
        return "" if value is None else form.format(value)

    unplaced = result.frames - result.fixes - result.coasting
    lines = {
        "frames": f"{result.frames} ({result.scored} with a reference)",
        "status": f"{result.fixes} fix, {result.coasting} coasting, {unplaced} none",
        "first fix": shown(result.first_fix_frame, "frame {}"),
        "right fixes": shown(result.right_fix_share, "{:.1%} of frames"),
        "right positions": shown(result.right_position_share, "{:.1%} after the first fix"),
        "wrong": str(result.wrong) if result.scored else "",
        "median error": shown(result.median_error_m, "{:.2f} m"),
        "RMS error": shown(result.rms_error_m, "{:.2f} m"),
        "median sigma": shown(result.median_sigma_m, "{:.2f} m"),
        "in 95% ellipse": shown(result.inside_95_share, "{:.1%} of fixes"),
        "refusals": ", ".join(f"{name} {count}" for name, count in result.refusals.items()),
        "median latency": ", ".join(
            f"{name} {ms:.1f} ms" for name, ms in result.median_latency_ms.items()
        ),
    }
    return "\n".join(f"{label:<17}{text}" for label, text in lines.items() if text)


def _is_fix(outcome: Outcome) -> bool:
    return outcome.estimate.status is Status.FIX


def _inside_95(outcome: Outcome) -> bool | None:
    error_m, covariance_m2 = outcome.error_en_m, outcome.estimate.covariance_en_m2
    if error_m is None or covariance_m2 is None:
        return None
    return bool(np.linalg.solve(covariance_m2, error_m) @ error_m <= _ELLIPSE_95)


def _mean(values: Sequence[float]) -> float | None:
    return statistics.fmean(values) if values else None


def _median(values: Sequence[float]) -> float | None:
    return statistics.median(values) if values else None
