"""The conversation with the autopilot: bytes and times in, packets out, and no I/O."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass

from ..config import Config
from ..localization.records import Estimate
from .autopilot import Autopilot, Guidance
from .requests import request_once
from .telemetry import Sensors
from .wire import Firmware, Message, Wire, mavlink

log = logging.getLogger(__name__)

PERIOD_S = 0.1
SILENCE_S = 3.0  # without a word from the autopilot, it is gone
_HEARTBEAT_TICKS = 10
_CALLING_TICKS = 3  # a UDP peer cannot speak until it has heard us
_MIN_SPACING_S = 0.06  # ArduPilot skips a receiver's samples that are 50 ms apart
_USUAL_SYSTEM_ID = 1
_FIRMWARES = {firmware.value: firmware for firmware in Firmware}


@dataclass(frozen=True)
class LinkState:
    """For the live page. None is unknown."""

    autopilot: str | None = None  # None while none is heard
    armed: bool | None = None
    parked: bool = False
    reception: str = "unknown"  # of GNSS: lost, poor or healthy
    output: str | None = None
    feeding: bool = False
    source: str | None = None  # known only in failover
    bad_bytes: int = 0


class Session:
    def __init__(
        self,
        config: Config,
        *,
        has_terrain: bool,
        key: bytes | None = None,
        tap: Callable[[bytes], None] | None = None,
        listening: bool = False,
    ) -> None:
        """`tap` gets each packet of either direction. A `listening` session only asks and reads."""
        self.next_tick_s = -math.inf
        self.autopilot: Autopilot | None = None  # kept through a silence
        self._config = config
        self._has_terrain = has_terrain
        self._listening = listening
        # Kept for good once heard, so that a silence cannot hand us to another aircraft.
        self._system_id = config.link.system_id
        self._strangers: set[int] = set()
        identity = self._system_id or _USUAL_SYSTEM_ID, mavlink.MAV_COMP_ID_ONBOARD_COMPUTER
        self.wire = Wire(*identity, key=key, tap=tap)
        self._guidance = Guidance(config)
        self._heard_s: float | None = None
        self._unnamed: tuple[int, int] | None = None  # streams, but has sent no heartbeat yet
        self._ticks = 0

    def receive(self, data: bytes, now_s: float) -> bool:
        """Returns whether any of it came from our autopilot."""
        self._notice_silence(now_s)  # there are no ticks while the port is closed
        heard = False
        for message in self.wire.decode(data):
            if message.get_type() == "HEARTBEAT":
                self._handle_heartbeat(message, now_s)
            autopilot = self.autopilot
            if autopilot is None and message.get_type() == "ATTITUDE_QUATERNION":
                self._unnamed = message.get_srcSystem(), message.get_srcComponent()
            if autopilot is None or message.get_srcSystem() != self._system_id:
                continue
            if message.get_srcComponent() != autopilot.target[1]:
                autopilot.handle_peripheral(message, now_s)
                continue
            if self._heard_s is None:
                log.info("The autopilot is back")
                autopilot.resume(now_s)
            if autopilot.telemetry.shows_reboot(message):
                log.warning("The autopilot has rebooted")
                autopilot = self._meet(autopilot.firmware, message, now_s)
            self._heard_s, heard = now_s, True
            autopilot.handle(message, now_s)
        return heard

    def tick(self, now_s: float) -> list[bytes]:
        """The packets to send now. Nothing happens before `next_tick_s`."""
        if now_s < self.next_tick_s:
            return []
        # Keep to the beat, but after a stall do not catch up in a burst.
        self.next_tick_s += PERIOD_S
        if self.next_tick_s < now_s + _MIN_SPACING_S:
            self.next_tick_s = now_s + PERIOD_S
        self._notice_silence(now_s)

        messages = []
        if autopilot := self._present():
            messages = autopilot.ask(now_s) if self._listening else autopilot.converse(now_s)
        elif self._unnamed and self._system_id in (None, self._unnamed[0]):
            # After our own restart in flight, a second's wait for the next one counts.
            messages.append(request_once(self._unnamed, "HEARTBEAT"))
        self._unnamed = None
        if self._ticks % (_HEARTBEAT_TICKS if autopilot else _CALLING_TICKS) == 0:
            messages.append(_heartbeat())
        self._ticks += 1
        return [self.wire.encode(message) for message in messages]

    def hang_up(self) -> None:
        """Only heartbeats go out until the autopilot is heard again. A new connection may take
        bytes long before anyone reads them, and a position would be stale by then."""
        self._heard_s = None
        self.wire.start_over()

    def publish(self, estimate: Estimate) -> None:
        self._guidance.add(estimate)

    def sensors(self, time_s: float) -> Sensors:
        autopilot = self._present()
        return autopilot.sensors(time_s) if autopilot else Sensors()

    def reaches(self, time_s: float) -> bool:
        autopilot = self._present()
        return autopilot is None or autopilot.telemetry.reaches(time_s)

    def waiting_for(self, now_s: float) -> str | None:
        if autopilot := self._present():
            return autopilot.waiting_for(now_s)
        advice = "check the cable and the port's protocol"
        if self._strangers:
            advice = f"only system {min(self._strangers)} was heard, so check link.system_id"
        elif self.wire.bad_signatures:
            advice = "what arrives is not signed with our key, so check link.signing_key_file"
        elif self.wire.bad_bytes:
            advice = "what arrives is not MAVLink, so check link.baud and the port's protocol"
        return f"an ArduPilot or PX4 heartbeat on {self._config.link.address}: {advice}"

    def state(self, now_s: float) -> LinkState:
        autopilot = self._present()
        if autopilot is None:
            return LinkState(bad_bytes=self.wire.bad_bytes)
        output = None if self._config.mode == "shadow" else autopilot.feed.output
        return LinkState(
            autopilot=str(autopilot.firmware),
            armed=autopilot.vehicle.armed,
            parked=autopilot.vehicle.parked,
            reception=autopilot.telemetry.reception(now_s).name.lower(),
            output=output.name if output else None,
            feeding=autopilot.feeding,
            source=autopilot.source,
            bad_bytes=self.wire.bad_bytes,
        )

    def _present(self) -> Autopilot | None:
        return None if self._heard_s is None else self.autopilot

    def _notice_silence(self, now_s: float) -> None:
        if self._heard_s is not None and now_s - self._heard_s > SILENCE_S:
            log.warning("The autopilot has been silent for %.0f s", SILENCE_S)
            self.hang_up()

    def _handle_heartbeat(self, message: Message, now_s: float) -> None:
        firmware, system_id = _FIRMWARES.get(message.autopilot), message.get_srcSystem()
        if firmware is None or message.type == mavlink.MAV_TYPE_GCS:
            return
        known = self.autopilot
        if self._system_id not in (None, system_id):
            if system_id not in self._strangers:
                log.warning(
                    "Ignoring the autopilot of system %d. If it is this aircraft's, set "
                    "link.system_id to that",
                    system_id,
                )
            self._strangers.add(system_id)
        elif known is None or (
            known.firmware is not firmware and message.get_srcComponent() == known.target[1]
        ):
            log.info("Found %s as system %d", firmware, system_id)
            self._meet(firmware, message, now_s)

    def _meet(self, firmware: Firmware, message: Message, now_s: float) -> Autopilot:
        target = message.get_srcSystem(), message.get_srcComponent()
        self._system_id, self._heard_s = target[0], now_s
        self.wire.speak_as(target[0])
        self.autopilot = Autopilot(
            self._config, firmware, target, self._guidance, now_s, has_terrain=self._has_terrain
        )
        return self.autopilot


def _heartbeat() -> Message:
    """As a part of the aircraft. Posing as a ground station could mask a lost-link failsafe."""
    kind = mavlink.MAV_TYPE_ONBOARD_CONTROLLER, mavlink.MAV_AUTOPILOT_INVALID
    return mavlink.MAVLink_heartbeat_message(*kind, 0, 0, mavlink.MAV_STATE_ACTIVE, 3)
