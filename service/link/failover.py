"""Moves ArduPilot between its GNSS and vision source sets. It is the only command we give."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ..config import FailoverSettings
from ..localization.records import GnssAgreement
from .gnss import Reception
from .pilot_switch import PilotSwitch
from .wire import Message, mavlink

SET_SOURCE_SET = 42007  # MAV_CMD_SET_EKF_SOURCE_SET, of ArduPilot's own dialect
_GNSS, _VISION = 1, 2
_LOST_S = 0.5  # a switch costs a step in position, so one bad report is not enough
_AGREED_M = 10.0
_BLIND_S = 2.0  # on vision with no position, a copter lands within seconds
_RETRY_S = 0.3
_RETRY_REFUSED_S = 5.0
_UNANSWERED_S = 2.0


@dataclass(frozen=True)
class Situation:
    permitted: bool  # the parameters have been read, and pass
    reception: Reception
    feeding: bool  # a position went out on this beat
    tracking: bool  # and it is fit to hand the aircraft to
    agreement: GnssAgreement


class Failover:
    """It lasts for one boot of the autopilot, through any loss of the link.

    The active set cannot be read. So after our own restart it is unknown, and whichever set the
    situation calls for is commanded once: selecting the active set changes nothing.
    """

    def __init__(
        self,
        settings: FailoverSettings,
        target: tuple[int, int],
        parameters: Mapping[str, float],
        tell: Callable[[int, str], None],
    ) -> None:
        self.switch = PilotSwitch(parameters)
        self._settings, self._target, self._tell = settings, target, tell
        self._active: int | None = None
        self._pilot_holds = False  # the pilot has chosen a set other than the first
        self._overruled = False  # the pilot has gone back to the first, whatever GNSS does
        self._asked: tuple[int, str, float] | None = None  # which set, why, and since when
        self._ask_s = -math.inf
        self._said = ""
        self.lose_sight()

    @property
    def source(self) -> str | None:
        """What the autopilot navigates by, as far as is known."""
        if self._active is None:
            return None
        return {_GNSS: "gnss", _VISION: "vision"}.get(self._active, "other")

    def lose_sight(self) -> None:
        """Nothing that was timed before a silence counts after it."""
        self.switch.lose_sight()
        self._lost_s = self._agreed_s = self._blind_s = math.inf  # since when
        self._vouched = False  # GNSS has agreed with vision, and has been healthy ever since

    def handle(self, message: Message, *, armed: bool, now_s: float) -> None:
        if choice := self.switch.handle(message):
            chosen, moved = choice
            self._pilot_holds = chosen != _GNSS
            # A switch that is found low has said nothing, nor has one that is read at boot.
            if chosen != _GNSS or moved:
                was_elsewhere = armed if self._active is None else self._active != _GNSS
                self._overruled |= chosen == _GNSS and (was_elsewhere or self._asked is not None)
                self._active, self._asked = chosen, None
        elif (
            message.get_type() == "COMMAND_ACK"
            and message.command == SET_SOURCE_SET
            and message.target_component in (0, mavlink.MAV_COMP_ID_ONBOARD_COMPUTER)
            and self._asked
        ):
            self._acknowledged(message.result == mavlink.MAV_RESULT_ACCEPTED, now_s)

    def due(self, now_s: float, situation: Situation) -> list[Message]:
        self._time(now_s, situation)
        wanted = self._wanted(now_s, situation)
        if self._asked and (wanted is None or wanted[0] != self._asked[0]):
            if wanted is None and now_s < self._ask_s:
                return []  # its answer may be on the way
            self._active = self._asked = None  # it may or may not have been obeyed
        if wanted is None or wanted[0] == self._active or now_s < self._ask_s:
            return []
        self._asked, self._ask_s = self._asked or (*wanted, now_s), now_s + _RETRY_S
        if _UNANSWERED_S < now_s - self._asked[2] < _RETRY_REFUSED_S:
            self._say(mavlink.MAV_SEVERITY_CRITICAL, "no answer to the source switch")
        command = *self._target, SET_SOURCE_SET, 0, wanted[0], 0, 0, 0, 0, 0, 0
        return [mavlink.MAVLink_command_long_message(*command)]

    def _time(self, now_s: float, situation: Situation) -> None:
        def since(began_s: float, holds: bool) -> float:
            return min(began_s, now_s) if holds else math.inf

        gnss = situation.agreement
        healthy = situation.reception is Reception.HEALTHY and not gnss.alarm
        gap_m = gnss.gap_m if situation.feeding else None
        agrees = healthy and gap_m is not None and gap_m <= _AGREED_M
        self._vouched = agrees or (self._vouched and healthy and gap_m is None)
        self._lost_s = since(self._lost_s, situation.reception is Reception.LOST)
        self._agreed_s = since(self._agreed_s, agrees)
        self._blind_s = since(self._blind_s, not situation.feeding)

    def _wanted(self, now_s: float, situation: Situation) -> tuple[int, str] | None:
        """A set and the reason for it, or None to leave things as they are."""
        trusted = now_s - self._agreed_s >= self._settings.return_after_s
        self._overruled &= not trusted
        if self._pilot_holds or self._overruled:
            self._say(mavlink.MAV_SEVERITY_NOTICE, "failover yields to the pilot")
            return None
        if not self.switch.known:
            return None
        # A wrong parameter must not strand the aircraft on a set that we chose.
        if situation.permitted or self._active == _VISION:
            if trusted:
                return _GNSS, "GNSS agrees"
            if self._vouched and now_s - self._blind_s >= _BLIND_S:
                return _GNSS, "vision lost"
        if not situation.permitted:
            return None

        why = "GNSS lost" if now_s - self._lost_s >= _LOST_S else None
        if situation.agreement.alarm and self._settings.on_disagreement == "switch":
            why = why or "GNSS disagrees"
        if why and situation.tracking:
            return _VISION, why
        if why and self._active != _VISION:
            self._say(mavlink.MAV_SEVERITY_CRITICAL, f"{why}, vision not ready")
        elif self._active != _VISION and situation.tracking and self._vouched:
            self._say(mavlink.MAV_SEVERITY_INFO, "failover ready")
        return None

    def _acknowledged(self, accepted: bool, now_s: float) -> None:
        assert self._asked is not None
        (chosen, why, _), self._asked = self._asked, None
        if not accepted:
            self._ask_s = now_s + _RETRY_REFUSED_S
            self._say(mavlink.MAV_SEVERITY_CRITICAL, "source switch refused")
            return
        self._active = chosen
        if chosen == _VISION:
            self._say(mavlink.MAV_SEVERITY_WARNING, f"{why}, now on vision")
        else:
            self._say(mavlink.MAV_SEVERITY_NOTICE, f"{why}, now on GNSS")

    def _say(self, severity: int, text: str) -> None:
        if text != self._said:
            self._said = text
            self._tell(severity, text)
