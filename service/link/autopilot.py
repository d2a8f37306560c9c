"""One boot of the autopilot: what we ask of it, and what we give it on each beat."""

import logging
from dataclasses import replace

from ..config import Config
from ..localization.records import Estimate, Status
from .announcer import COASTING_AFTER_S, Announcer
from .failover import Failover, Situation
from .feed import Beat, Feed
from .gnss import Reception
from .launch import Launch
from .parameters import Fault, Output
from .requests import Requests, streams_hz
from .telemetry import Sensors, Telemetry
from .track import Position, Track
from .vehicle import Vehicle
from .wire import Firmware, Message

log = logging.getLogger(__name__)

_TIMESYNC_BEATS = 3
_PAUSE_S = 0.5  # without telemetry for this long, its requests may have been lost too
_HANDOVER_SIGMA = 0.5  # of max_sigma_m: a coasting position past this is too near its end


class Guidance:
    """What we know of the aircraft's place. It outlives any boot of the autopilot."""

    def __init__(self, config: Config) -> None:
        self.track = Track(config.localizer.max_sigma_m)
        self.announcer = Announcer(config.mode, config.localizer.max_sigma_m)
        self.launch = Launch(config.launch)

    def add(self, estimate: Estimate) -> None:
        self.track.add(estimate)
        self.announcer.add(estimate)
        if estimate.status is Status.FIX:
            self.launch.retire("the map has been matched")


class Autopilot:
    def __init__(
        self,
        config: Config,
        firmware: Firmware,
        target: tuple[int, int],
        guidance: Guidance,
        now_s: float,
        *,
        has_terrain: bool,
    ) -> None:
        self.firmware, self.target = firmware, target
        self.telemetry = Telemetry(firmware, config.mount, has_terrain=has_terrain)
        self.feed = Feed(config.link, firmware, target)
        self._config, self._guidance = config, guidance
        self._failover: Failover | None = None
        # With every other output, the autopilot changes source by itself.
        switched = firmware is Firmware.ARDUPILOT and self.feed.output is Output.ODOMETRY
        if config.mode == "failover" and switched:
            values, tell = self.feed.parameters.values, guidance.announcer.tell
            self._failover = Failover(config.failover, target, values, tell)
        self._logged: list[Fault] | None = None
        self.resume(now_s)

    def resume(self, now_s: float) -> None:
        """Forgets what a silence makes stale. Whether it hid a reboot is yet to be seen."""
        gimbal, failover = self._config.mount.type == "gimbal", self._failover is not None
        rates_hz = streams_hz(self.firmware, gimbal=gimbal, failover=failover)
        self.requests = Requests(self.target, rates_hz)
        self.vehicle = Vehicle()
        self.telemetry.forget()
        self.feed.parameters.refresh()
        self._guidance.track.interrupt()
        self._guidance.announcer.start_over()
        if self._failover:
            self._failover.lose_sight()
        self._met_s = self._heard_s = now_s
        self._beats = 0
        self.feeding = False  # whether the last beat carried a position of ours

    @property
    def source(self) -> str | None:
        return self._failover.source if self._failover else None

    def handle(self, message: Message, now_s: float) -> None:
        if now_s - self._heard_s > _PAUSE_S:
            self.requests.start_over()
            self._guidance.track.interrupt()
        self._heard_s = now_s
        self.requests.count(message)
        self.telemetry.handle(message, now_s)
        self.vehicle.handle(message)
        self.feed.parameters.handle(message, now_s)
        if self._failover:
            self._failover.handle(message, armed=bool(self.vehicle.armed), now_s=now_s)

    def handle_peripheral(self, message: Message, now_s: float) -> None:
        if message.get_type() == "GIMBAL_DEVICE_ATTITUDE_STATUS":
            self.requests.count(message)
            self.telemetry.handle_peripheral(message, now_s)

    def sensors(self, time_s: float) -> Sensors:
        sensors = self.telemetry.sensors(time_s)
        return replace(sensors, gnss=sensors.gnss or self._guidance.launch.place(time_s))

    def ask(self, now_s: float) -> list[Message]:
        """A beat that only reads."""
        return [*self._synchronise(now_s), *self._requests(now_s, parameters=True)]

    def converse(self, now_s: float) -> list[Message]:
        # First, while the port is idle: behind a position it would measure the queue.
        messages = self._synchronise(now_s)
        launch, announcer = self._guidance.launch, self._guidance.announcer
        publishing, parked = self._config.mode != "shadow", self.vehicle.parked
        reception = self.telemetry.reception(now_s)

        moment_s = now_s - self._config.link.delay_ms / 1000
        position = self._guidance.track.at(moment_s)
        launch.watch(now_s, now_s - self._met_s, self.vehicle, self.telemetry.above_home_m)
        at_launch = launch.holds(now_s) and reception is not Reception.HEALTHY
        if at_launch and (place := launch.place(moment_s)):
            position = self._guidance.track.at_rest(place)

        beat = Beat()
        if publishing:
            beat = self.feed.beat(now_s, position, self.telemetry, parked=parked)
            messages += filter(None, [beat.message])
            self.feeding = position is not None and not beat.obstacle
            if at_launch and self.telemetry.origin is None:
                messages += launch.set_origin(now_s, self.target[0])
            permitted = self._check_parameters()
            if self._failover:
                fed = position if self.feeding else None
                tracking = fed is not None and self._is_tracking(now_s, fed)
                agreement = announcer.estimate.gnss
                situation = Situation(permitted, reception, fed is not None, tracking, agreement)
                messages += self._failover.due(now_s, situation)
        messages += announcer.due(now_s, position, beat.obstacle, parked=parked)
        return messages + self._requests(now_s, parameters=publishing)

    def waiting_for(self, now_s: float) -> str | None:
        if lack := self.telemetry.lacks(now_s - self._config.link.delay_ms / 1000):
            unheard = self.vehicle.signs and self._config.link.signing_key_file is None
            return "a key: the autopilot signs, so set link.signing_key_file" if unheard else lack
        if self._config.mode == "shadow":
            return None
        if not self.feed.wanted:
            return f'an output that {self.firmware} takes: set link.output to "auto"'
        needs_origin = self.feed.output is not Output.GLOBAL_POSITION_SENSOR
        if needs_origin and self.telemetry.origin is None:
            return "the autopilot's origin: let GNSS get a fix, or give a [launch] point"
        found = self.feed.faults(self.vehicle.version)
        if found is None:
            return "the autopilot's parameters, which it has not yet given"
        wrong = next((fault for fault in found if fault.essential), None)
        return f"a change of parameters: {wrong}" if wrong else None

    def _synchronise(self, now_s: float) -> list[Message]:
        clock = self.telemetry.clock
        self._beats += 1
        due = self._beats % _TIMESYNC_BEATS == 1 or clock.boot_s(now_s) is None
        return [clock.request(now_s)] if due else []

    def _requests(self, now_s: float, *, parameters: bool) -> list[Message]:
        has_origin, has_version = bool(self.telemetry.origin), bool(self.vehicle.version)
        messages = self.requests.due(now_s, has_origin=has_origin, has_version=has_version)
        return messages + (self.feed.parameters.due(self._names(), now_s) if parameters else [])

    def _names(self) -> set[str]:
        return self.feed.names.union(self._failover.switch.names if self._failover else ())

    def _check_parameters(self) -> bool:
        found = self.feed.faults(self.vehicle.version)
        if found is None:
            return False
        if found != self._logged:
            self._logged = found
            log.info("Sending %s", self.feed.output and self.feed.output.name)
            for fault in found:
                log.warning("%s", fault)
        wrong = next((fault.parameter.name for fault in found if fault.essential), None)
        consequence = "no failover, " if self._failover else ""
        self._guidance.announcer.complain(wrong and f"{consequence}check {wrong}")
        return wrong is None and self.feed.parameters.settled(self._names())

    def _is_tracking(self, now_s: float, position: Position) -> bool:
        """The map, or else the ground's motion: below the height for matching there is no more."""
        if now_s - self._guidance.announcer.fixed_s <= COASTING_AFTER_S:
            return True
        limit_m = _HANDOVER_SIGMA * self._config.localizer.max_sigma_m
        return position.velocity is not None and position.place.sigma_m <= limit_m
