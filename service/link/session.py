"""The conversation with the autopilot: bytes and times in, packets out, and no I/O."""

import logging
import math
from dataclasses import dataclass

from ..config import Config
from ..localization.records import Estimate
from .announcer import Announcer
from .odometry import Odometry
from .requests import Requests
from .telemetry import Sensors, Telemetry
from .track import Track
from .wire import Firmware, Message, Wire, mavlink

log = logging.getLogger(__name__)

PERIOD_S = 0.1
SILENCE_S = 3.0  # without a word from the autopilot, it is gone
_HEARTBEAT_TICKS = 10
_TIMESYNC_TICKS = 3
_MIN_SPACING_S = 0.03  # ArduPilot drops samples under 20 ms apart
_USUAL_SYSTEM_ID = 1
_FIRMWARES = {firmware.value: firmware for firmware in Firmware}


@dataclass
class _Autopilot:
    """All that is forgotten when the autopilot reboots or falls silent."""

    firmware: Firmware
    component_id: int
    telemetry: Telemetry
    requests: Requests
    odometry: Odometry
    heard_s: float


class Session:
    def __init__(self, config: Config, *, has_terrain: bool) -> None:
        self.next_tick_s = -math.inf
        self._config = config
        self._has_terrain = has_terrain
        # Kept for good once heard, so that a silence cannot hand us to another aircraft.
        self._system_id = config.link.system_id
        self._strangers: set[int] = set()
        self._wire = Wire(self._system_id or _USUAL_SYSTEM_ID, mavlink.MAV_COMP_ID_ONBOARD_COMPUTER)
        self._autopilot: _Autopilot | None = None
        self._track = Track(config.localizer.max_sigma_m)
        self._announcer = Announcer(config.mode)
        self._ticks = 0

    def receive(self, data: bytes, now_s: float) -> bool:
        """Returns whether any of it came from our autopilot."""
        self._forget_if_silent(now_s)  # there are no ticks while the port is closed
        heard = False
        for message in self._wire.decode(data):
            if message.get_type() == "HEARTBEAT":
                self._handle_heartbeat(message, now_s)
            autopilot = self._autopilot
            if autopilot is None or message.get_srcSystem() != self._system_id:
                continue
            if message.get_srcComponent() != autopilot.component_id:
                autopilot.telemetry.handle_peripheral(message, now_s)
            else:
                if autopilot.telemetry.shows_reboot(message):
                    log.warning("The autopilot has rebooted")
                    autopilot = self._meet(autopilot.firmware, message, now_s)
                autopilot.heard_s, heard = now_s, True
                autopilot.telemetry.handle(message, now_s)
            autopilot.requests.count(message)
        return heard

    def tick(self, now_s: float) -> list[bytes]:
        """The packets to send now. Nothing happens before `next_tick_s`."""
        if now_s < self.next_tick_s:
            return []
        # Keep to the beat, but after a stall do not catch up in a burst.
        self.next_tick_s += PERIOD_S
        if self.next_tick_s < now_s + _MIN_SPACING_S:
            self.next_tick_s = now_s + PERIOD_S
        self._forget_if_silent(now_s)

        messages = self._converse(self._autopilot, now_s) if self._autopilot else []
        if self._ticks % _HEARTBEAT_TICKS == 0:
            messages.append(_heartbeat())
        self._ticks += 1
        return [self._wire.encode(message) for message in messages]

    def publish(self, estimate: Estimate) -> None:
        self._track.add(estimate)
        self._announcer.add(estimate)

    def sensors(self, time_s: float) -> Sensors:
        return self._autopilot.telemetry.sensors(time_s) if self._autopilot else Sensors()

    def reaches(self, time_s: float) -> bool:
        return self._autopilot is None or self._autopilot.telemetry.reaches(time_s)

    def waiting_for(self, now_s: float) -> str | None:
        if self._autopilot is None:
            advice = "check the cable and the port's protocol"
            if self._strangers:
                advice = f"only system {min(self._strangers)} was heard, so check link.system_id"
            elif self._wire.bad_bytes:
                advice = "what arrives is not MAVLink, so check link.baud and the port's protocol"
            return f"an ArduPilot or PX4 heartbeat on {self._config.link.address}: {advice}"
        telemetry = self._autopilot.telemetry
        if lack := telemetry.lacks(now_s - self._config.link.delay_ms / 1000):
            return lack
        if self._config.mode == "feed" and telemetry.origin is None:
            return "the autopilot's origin: let GNSS get a fix, or set it from the ground station"
        return None

    def _forget_if_silent(self, now_s: float) -> None:
        if self._autopilot and now_s - self._autopilot.heard_s > SILENCE_S:
            log.warning("The autopilot has been silent for %.0f s", SILENCE_S)
            self._autopilot = None

    def _handle_heartbeat(self, message: Message, now_s: float) -> None:
        firmware, system_id = _FIRMWARES.get(message.autopilot), message.get_srcSystem()
        if firmware is None or message.type == mavlink.MAV_TYPE_GCS:
            return
        if self._system_id not in (None, system_id):
            if system_id not in self._strangers:
                log.warning(
                    "Ignoring the autopilot of system %d. If it is this aircraft's, set "
                    "link.system_id to that",
                    system_id,
                )
            self._strangers.add(system_id)
        elif self._autopilot is None:
            log.info("Found %s as system %d", firmware, system_id)
            self._meet(firmware, message, now_s)

    def _meet(self, firmware: Firmware, message: Message, now_s: float) -> _Autopilot:
        system_id, component_id = message.get_srcSystem(), message.get_srcComponent()
        self._system_id = system_id
        self._wire.speak_as(system_id)
        self._announcer.start_over()
        mount = self._config.mount
        self._autopilot = _Autopilot(
            firmware,
            component_id,
            Telemetry(firmware, mount, has_terrain=self._has_terrain),
            Requests(system_id, component_id, gimbal=mount.type == "gimbal"),
            Odometry(firmware),
            now_s,
        )
        return self._autopilot

    def _converse(self, autopilot: _Autopilot, now_s: float) -> list[Message]:
        telemetry, messages, obstacle = autopilot.telemetry, [], None
        # First, while the port is idle: behind a position it would measure the queue.
        if self._ticks % _TIMESYNC_TICKS == 0:
            messages.append(telemetry.clock.request(now_s))

        moment_s = now_s - self._config.link.delay_ms / 1000
        position = self._track.at(moment_s)
        if self._config.mode == "feed":
            aircraft = telemetry.aircraft(moment_s)
            if position and aircraft:
                messages.append(autopilot.odometry.position(now_s, position, aircraft))
            elif keep_alive := autopilot.odometry.no_position(now_s):
                messages.append(keep_alive)
            if position and not aircraft:
                obstacle = "no telemetry" if telemetry.origin else "no EKF origin"

        has_origin, has_home = telemetry.origin is not None, telemetry.knows_takeoff
        messages += autopilot.requests.due(now_s, has_origin=has_origin, has_home=has_home)
        return messages + self._announcer.due(now_s, position, obstacle)


def _heartbeat() -> Message:
    """As a part of the aircraft. Posing as a ground station could mask a lost-link failsafe."""
    kind = mavlink.MAV_TYPE_ONBOARD_CONTROLLER, mavlink.MAV_AUTOPILOT_INVALID
    return mavlink.MAVLink_heartbeat_message(*kind, 0, 0, mavlink.MAV_STATE_ACTIVE, 3)
