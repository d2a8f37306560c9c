"""Tells the pilot: STATUSTEXT for each change of state, and sigma as a value to watch."""

import logging
import math
from collections import deque

from ..config import Mode
from ..localization.records import Estimate, Status
from .track import Position
from .wire import Message, mavlink

log = logging.getLogger(__name__)

COASTING_AFTER_S = 2.0  # single frames without a fix are no news
_SPACING_S = 2.0  # ground stations read these aloud
_ALARM_REPEAT_S = 10.0
_NOTICE_S = 10.0  # the warning comes this long before the limit, at sigma's present growth
_NEARLY_OUT = 0.8  # of the limit: then it comes however slow the growth
_GROWTH_BEATS = 6
_VALUES_S = 1.0
_NO_VALUE = -1.0
_MAX_BYTES = 50


class Announcer:
    def __init__(self, mode: Mode, max_sigma_m: float) -> None:
        self.estimate = Estimate(None, Status.NONE)
        self.fixed_s = -math.inf
        self._name = "Pilotage shadow" if mode == "shadow" else "Pilotage"
        self._max_sigma_m = max_sigma_m
        self._had_position = self._warned = False
        self._sigmas: deque[tuple[float, float]] = deque(maxlen=_GROWTH_BEATS)
        self._notices: deque[Message] = deque(maxlen=8)
        self.start_over()

    def start_over(self) -> None:
        """Says everything again, for a link that may have lost it."""
        self._state: str | None = None
        self._said_s = self._valued_s = -math.inf
        self._alarmed_s: float | None = None
        self._complaint: str | None = None

    def add(self, estimate: Estimate) -> None:
        self.estimate = estimate
        if estimate.status is Status.FIX and estimate.time_s is not None:
            self.fixed_s = estimate.time_s

    def tell(self, severity: int, text: str) -> None:
        level = logging.WARNING if severity <= mavlink.MAV_SEVERITY_WARNING else logging.INFO
        log.log(level, "Told the pilot: %s", text)
        line = f"{self._name}: {text}".encode()[:_MAX_BYTES]
        self._notices.append(mavlink.MAVLink_statustext_message(severity, line))

    def complain(self, text: str | None) -> None:
        """Of the set-up: said once, and again only when it changes."""
        if text and text != self._complaint:
            self.tell(mavlink.MAV_SEVERITY_WARNING, text)
        self._complaint = text

    def due(
        self, now_s: float, position: Position | None, obstacle: str | None, *, parked: bool
    ) -> list[Message]:
        """`obstacle` names what keeps a position from reaching the autopilot."""
        fed = None if obstacle else position
        self._alarm(now_s)
        self._change(now_s, fed, obstacle, parked)
        self._warn(now_s, None if parked else fed)
        messages = [*self._notices, *self._values(now_s, fed)]
        self._notices.clear()
        return messages

    def _change(
        self, now_s: float, position: Position | None, obstacle: str | None, parked: bool
    ) -> None:
        detail = ""
        if position is None:
            state, severity = "no position", mavlink.MAV_SEVERITY_NOTICE
            if self._had_position and not parked:
                severity = mavlink.MAV_SEVERITY_CRITICAL
            if obstacle:
                state += f", {obstacle}"
            elif self.estimate.status is Status.NONE and self.estimate.reason:
                detail = f", {self.estimate.reason.value.replace('_', ' ')}"
        else:
            state, severity = "tracking", mavlink.MAV_SEVERITY_INFO
            if now_s - self.fixed_s > COASTING_AFTER_S:
                state = "on the ground" if parked else "coasting"
                severity = severity if parked else mavlink.MAV_SEVERITY_WARNING
            detail = f", sigma {position.place.sigma_m:.1f} m"

        # Losing the position is the one change that cannot wait its turn.
        urgent = severity == mavlink.MAV_SEVERITY_CRITICAL
        if state != self._state and (urgent or now_s - self._said_s >= _SPACING_S):
            self._state, self._said_s = state, now_s
            self._had_position = position is not None
            self.tell(severity, state + detail)

    def _warn(self, now_s: float, position: Position | None) -> None:
        if position is None or self.estimate.status is Status.FIX:
            self._sigmas.clear()
            self._warned = False
            return
        sigma_m, limit_m = position.place.sigma_m, self._max_sigma_m
        self._sigmas.append((now_s, sigma_m))
        if self._warned or len(self._sigmas) < _GROWTH_BEATS:
            return
        then_s, then_m = self._sigmas[0]
        ahead_m = sigma_m + _NOTICE_S * (sigma_m - then_m) / (now_s - then_s)
        if ahead_m >= limit_m or sigma_m >= _NEARLY_OUT * limit_m:
            self._warned = True
            text = f"position ends soon, {sigma_m:.0f} of {limit_m:.0f} m"
            self.tell(mavlink.MAV_SEVERITY_CRITICAL, text)

    def _alarm(self, now_s: float) -> None:
        gnss = self.estimate.gnss
        since_s = math.inf if self._alarmed_s is None else now_s - self._alarmed_s
        # The alarm outlasts the receiver's fix, but is then no longer worth repeating.
        if gnss.alarm and since_s >= (math.inf if gnss.gap_m is None else _ALARM_REPEAT_S):
            self._alarmed_s = now_s
            gap = "" if gnss.gap_m is None else f" by {gnss.gap_m:.0f} m"
            self.tell(mavlink.MAV_SEVERITY_CRITICAL, f"GNSS disagrees{gap}")
        elif not gnss.alarm and _SPACING_S <= since_s < math.inf:
            self._alarmed_s = None
            self.tell(mavlink.MAV_SEVERITY_INFO, "GNSS alarm ended")

    def _values(self, now_s: float, position: Position | None) -> list[Message]:
        if now_s - self._valued_s < _VALUES_S:
            return []
        self._valued_s = now_s
        values_m = {
            b"PLT_SIGMA": position.place.sigma_m if position else None,
            b"PLT_GAP": self.estimate.gnss.gap_m if position else None,
        }
        stamp_ms = round(now_s * 1000) % 2**32
        return [
            mavlink.MAVLink_named_value_float_message(stamp_ms, name, _NO_VALUE if m is None else m)
            for name, m in values_m.items()
        ]
