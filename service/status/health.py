"""The daemon's state as JSON and as Prometheus metrics. docs/status.md lists every field."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from itertools import accumulate
from typing import Any

from ..link.announcer import COASTING_AFTER_S
from ..localization.records import Reason, Status
from ..report.advice import ADVICE
from .server import FORMAT_VERSION
from .snapshot import LATENCY_BOUNDS_S, Snapshot

HEALTHY_STATES = ("tracking", "coasting", "on_the_ground")
STATES = (*HEALTHY_STATES, "no_position", "waiting", "stuck")


def state_of(snapshot: Snapshot) -> str:
    """With a position, it is the word that the pilot is told."""
    if snapshot.stuck:
        return "stuck"
    if snapshot.waiting_for:
        return "waiting"
    if snapshot.estimate.place is None:
        return "no_position"
    if snapshot.time_s - snapshot.tally.fixed_s <= COASTING_AFTER_S:
        return "tracking"
    return "on_the_ground" if snapshot.link.parked else "coasting"


def health(snapshot: Snapshot) -> dict[str, Any]:
    estimate, state = snapshot.estimate, state_of(snapshot)
    place = snapshot.place
    reason = None if state == "tracking" else estimate.reason
    velocity = estimate.velocity
    return {
        "version": FORMAT_VERSION,
        "healthy": state in HEALTHY_STATES,
        "state": state,
        "mode": snapshot.mode,
        "waiting_for": [f"{snapshot.stuck}, which is stuck"]
        if snapshot.stuck
        else snapshot.waiting_for,
        "warnings": snapshot.warnings,
        "refusal": {"reason": reason.value, **ADVICE[reason]._asdict()} if reason else None,
        "position": asdict(place) if place else None,
        "fix_age_s": _fix_age_s(snapshot),
        "heading_deg": estimate.heading_deg,
        "above_ground_m": estimate.above_ground_m,
        "speed_m_s": math.hypot(velocity.north_m_s, velocity.east_m_s) if velocity else None,
        "gnss": asdict(estimate.gnss),
        "link": asdict(snapshot.link),
        "map": {
            "name": snapshot.pack.path.name,
            "checked_share": snapshot.map_checked_share,
            "damaged": snapshot.pack.damage is not None,
        },
        "recording": snapshot.recording,
    }


def metrics(snapshot: Snapshot) -> str:
    """In Prometheus' text format. An unknown value has no sample, since zero would be a lie."""
    estimate, tally, link = snapshot.estimate, snapshot.tally, snapshot.link
    state, place = state_of(snapshot), snapshot.place
    gauges: dict[tuple[str, str], Mapping[str, float | None]] = {
        ("healthy", "1 with a position and nothing amiss"): {"": state in HEALTHY_STATES},
        ("state", "1 for the present state"): {f'{{state="{s}"}}': s == state for s in STATES},
        ("sigma_meters", "Of the position"): {"": place.sigma_m if place else None},
        ("fix_age_seconds", "Since the map was last matched"): {"": _fix_age_s(snapshot)},
        ("gnss_gap_meters", "Between vision and GNSS"): {"": estimate.gnss.gap_m},
        ("gnss_alarm", "1 while they disagree"): {"": estimate.gnss.alarm},
        ("link_up", "1 while the autopilot is heard"): {"": link.autopilot is not None},
        ("feeding", "1 while it is sent positions"): {"": link.feeding},
        ("recording", "0 while the recorder cannot write"): {"": snapshot.recording},
    }
    counters: dict[tuple[str, str], Mapping[str, float | None]] = {
        ("camera_frames_total", "Frames taken from the camera"): {"": tally.camera_frames},
        ("estimates_total", "By status"): {
            f'{{status="{status.value}"}}': tally.statuses[status] for status in Status
        },
        ("refusals_total", "Estimates without a fix, by reason"): {
            f'{{reason="{reason.value}"}}': tally.refusals[reason] for reason in Reason
        },
        ("searches_total", "Of the map, cross-checks included"): {"": tally.searches},
        ("link_bad_bytes_total", "Received, but not valid MAVLink"): {"": link.bad_bytes},
    }
    bounds = (*LATENCY_BOUNDS_S, "+Inf")
    counts = list(accumulate(tally.latencies[index] for index in range(len(bounds))))
    latency = {f'_bucket{{le="{b}"}}': count for b, count in zip(bounds, counts, strict=True)}
    histograms = {
        ("tracking_seconds", "The localizer's time on one frame"): {
            **latency,
            "_sum": tally.total_latency_s,
            "_count": counts[-1],
        }
    }
    kinds = ("gauge", gauges), ("counter", counters), ("histogram", histograms)
    return "".join(line for kind, families in kinds for line in _lines(kind, families))


def _lines(
    kind: str, families: Mapping[tuple[str, str], Mapping[str, float | None]]
) -> Iterator[str]:
    for (name, meaning), samples in families.items():
        yield f"# HELP pilotage_{name} {meaning}.\n# TYPE pilotage_{name} {kind}\n"
        for suffix, value in samples.items():
            if value is not None:
                yield f"pilotage_{name}{suffix} {float(value)}\n"


def _fix_age_s(snapshot: Snapshot) -> float | None:
    age_s = snapshot.time_s - snapshot.tally.fixed_s
    return round(age_s, 2) if math.isfinite(age_s) else None
