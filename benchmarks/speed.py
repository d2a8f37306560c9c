"""Wall-clock time a frame, without JPEG decoding. Run it on an otherwise idle machine."""

import statistics
from collections.abc import Iterator

from pilotage.service.localization.records import Status

from .real_flights import replayed
from .report import Figure
from .sites import Workshop

_MILLISECONDS = "{:.1f} ms"


def speed(shop: Workshop) -> Iterator[Figure]:
    for name, independent, proposer, most_ms in (
        ("a tracked frame", False, "auto", 25),
        ("a fix from no position", True, "auto", 150),
        ("a fix from no position, by QATM", True, "qatm", 150),
    ):
        outcomes = replayed(shop, "arroio", independent, proposer=proposer)
        times_ms = [each.latency_ms for each in outcomes if each.estimate.status is Status.FIX]
        yield Figure(f"{name}: median", statistics.median(times_ms), _MILLISECONDS, most=most_ms)
