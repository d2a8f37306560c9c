"""Tells the pilot, through STATUSTEXT, when the state changes or GNSS and vision part."""

import logging
import math

from ..config import Mode
from ..localization.records import Estimate, Status
from .track import Position
from .wire import Message, mavlink

log = logging.getLogger(__name__)

_COASTING_AFTER_S = 2.0  # single frames without a fix are no news
_SPACING_S = 2.0  # ground stations read these aloud
_ALARM_REPEAT_S = 10.0
_MAX_BYTES = 50


class Announcer:
    def __init__(self, mode: Mode) -> None:
        self._name = "Pilotage shadow" if mode == "shadow" else "Pilotage"
        self._estimate = Estimate(None, Status.NONE)
        self._fixed_s = -math.inf
        self._had_position = False
        self.start_over()

    def start_over(self) -> None:
        """Says everything again, for a link that may have lost it."""
        self._state: str | None = None
        self._said_s = -math.inf
        self._alarmed_s: float | None = None

    def add(self, estimate: Estimate) -> None:
        self._estimate = estimate
        if estimate.status is Status.FIX and estimate.time_s is not None:
            self._fixed_s = estimate.time_s

    def due(self, now_s: float, position: Position | None, obstacle: str | None) -> list[Message]:
        """`obstacle` names what keeps a position from reaching the autopilot."""
        return [*self._alarm(now_s), *self._change(now_s, position, obstacle)]

    def _change(
        self, now_s: float, position: Position | None, obstacle: str | None
    ) -> list[Message]:
        detail = ""
        if position is None or obstacle:
            state, severity = "no position", mavlink.MAV_SEVERITY_NOTICE
            if self._had_position:
                severity = mavlink.MAV_SEVERITY_CRITICAL
            if obstacle:
                state += f", {obstacle}"
            elif self._estimate.status is Status.NONE and self._estimate.reason:
                detail = f", {self._estimate.reason.value.replace('_', ' ')}"
        else:
            state, severity = "tracking", mavlink.MAV_SEVERITY_INFO
            if now_s - self._fixed_s > _COASTING_AFTER_S:
                state, severity = "coasting", mavlink.MAV_SEVERITY_WARNING
            detail = f", sigma {position.place.sigma_m:.1f} m"

        # Losing the position is the one change that cannot wait its turn.
        urgent = severity == mavlink.MAV_SEVERITY_CRITICAL
        if state == self._state or (now_s - self._said_s < _SPACING_S and not urgent):
            return []
        self._state, self._said_s = state, now_s
        self._had_position = position is not None and not obstacle
        return [self._say(severity, state + detail)]

    def _alarm(self, now_s: float) -> list[Message]:
        gnss = self._estimate.gnss
        since_s = math.inf if self._alarmed_s is None else now_s - self._alarmed_s
        if gnss.alarm and since_s >= _ALARM_REPEAT_S:
            self._alarmed_s = now_s
            gap = "" if gnss.gap_m is None else f" by {gnss.gap_m:.0f} m"
            return [self._say(mavlink.MAV_SEVERITY_CRITICAL, f"GNSS disagrees{gap}")]
        if not gnss.alarm and _SPACING_S <= since_s < math.inf:
            self._alarmed_s = None
            return [self._say(mavlink.MAV_SEVERITY_INFO, "GNSS alarm ended")]
        return []

    def _say(self, severity: int, text: str) -> Message:
        level = logging.WARNING if severity <= mavlink.MAV_SEVERITY_WARNING else logging.INFO
        log.log(level, "Told the pilot: %s", text)
        line = f"{self._name}: {text}".encode()[:_MAX_BYTES]
        return mavlink.MAVLink_statustext_message(severity, line)
