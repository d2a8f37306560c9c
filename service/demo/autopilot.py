"""A simulated autopilot's side of the link. It flies nothing: it reports a given flight."""

import math
import select
import struct
import threading
import time
from collections.abc import Callable

from ..link.parameters import Output, table
from ..link.telemetry import Origin
from ..link.transport import Transport, UdpPort
from ..link.wire import Firmware, Message, Wire, mavlink
from .estimator_input import EstimatorInput
from .reports import Readings, report

__all__ = ["Readings", "SimulatedAutopilot"]

_COMPONENT_ID = mavlink.MAV_COMP_ID_AUTOPILOT1
_LOOP_S = 0.02
_SET_SOURCE_SET = 42007
_SHORTEST_INTERVAL_US = 25_000  # ArduPlane's, the strictest of ArduPilot's vehicles
_SWITCH_CHANNEL = 7
_SWITCH_US = {1: 1000, 2: 1500, 3: 2000}


class SimulatedAutopilot:
    """Like the real ones, it sends only a heartbeat until it is asked for more."""

    def __init__(
        self,
        firmware: Firmware,
        readings: Callable[[float], Readings],
        origin: Origin | None,
        booted_s: float,
        system_id: int = 1,
        *,
        output: Output | None = None,
        key: bytes | None = None,
    ) -> None:
        """`readings` and `booted_s` are on the caller's clock.

        It has the parameters of `output`, by default the recommended one, and no others. So a
        PX4 that is given ODOMETRY is one from before 1.18.
        """
        on_ardupilot = firmware is Firmware.ARDUPILOT
        output = output or (Output.ODOMETRY if on_ardupilot else Output.GLOBAL_POSITION_SENSOR)
        self.parameters = {parameter.name: parameter.value for parameter in table(firmware, output)}
        if on_ardupilot:
            self.parameters |= {f"RC{channel}_OPTION": 0 for channel in range(1, 17)}
            self.parameters |= {"RC7_OPTION": 90, "RC7_REVERSED": 0, "RC_OPTIONS": 32}
        self.version = (4, 7, 0) if on_ardupilot else (1, 17 + (output is not Output.ODOMETRY), 0)
        self.origin = origin
        self.estimator = EstimatorInput(firmware, self.parameters)
        self.texts: list[str] = []
        self.values: dict[str, float] = {}  # the latest of each NAMED_VALUE_FLOAT
        self.commands: set[int] = set()
        self.switches: list[tuple[float, int]] = []  # when, and to which set, it was commanded
        self.companions: set[tuple[int, int]] = set()  # system and component, by their heartbeats
        self.lacks: set[str] = set()  # messages that this build leaves out
        self.failsafe_pulse_us: int | None = None  # the switch's preset, while the radio is lost
        self._firmware = firmware
        self._readings = readings
        self._system_id = system_id
        self._wire = Wire(system_id, _COMPONENT_ID, key=key)
        self._switch = 1
        self._outbox: list[Message] = []
        self.reboot(booted_s)

    def reboot(self, now_s: float) -> None:
        self.source_set = self._switch
        self._booted_s = now_s
        self._intervals_s = {mavlink.MAVLINK_MSG_ID_HEARTBEAT: 1.0}
        self._due_s: dict[int, float] = {}

    def move_switch(self, source_set: int, *, announced: bool = True) -> None:
        """As the pilot would."""
        self._switch = self.source_set = source_set
        text = f"Using EKF Source Set {source_set}".encode()
        self._outbox += [mavlink.MAVLink_statustext_message(6, text)] * announced

    def serve(self, transport: Transport, stop: threading.Event) -> None:
        """Runs in real time, on the monotonic clock."""
        while not stop.is_set():
            packets = []
            wait_s = min(self._due_s.values(), default=0.0) - time.monotonic()
            if select.select([transport], [], [], min(max(wait_s, 0.0), _LOOP_S))[0]:
                packets = self.receive(transport.read(), time.monotonic())
                if isinstance(transport, UdpPort):
                    transport.answer_last_sender()
            if data := b"".join(packets + self.tick(time.monotonic())):
                transport.write(data)

    def receive(self, data: bytes, now_s: float) -> list[bytes]:
        replies = [r for message in self._wire.decode(data) for r in self._handle(message, now_s)]
        return [self._wire.encode(reply) for reply in replies]

    def tick(self, now_s: float) -> list[bytes]:
        messages, self._outbox = self._outbox, []
        for message_id, interval_s in self._intervals_s.items():
            due_s = self._due_s.get(message_id, now_s)
            if now_s >= due_s:
                self._due_s[message_id] = max(due_s + interval_s, now_s)
                messages += self._report(message_id, now_s)
        return [self._wire.encode(message) for message in messages]

    def _handle(self, message: Message, now_s: float) -> list[Message]:
        for field, own in (("target_system", self._system_id), ("target_component", _COMPONENT_ID)):
            if getattr(message, field, 0) not in (0, own):
                return []
        match message.get_type():
            case "HEARTBEAT" if message.type == mavlink.MAV_TYPE_ONBOARD_CONTROLLER:
                self.companions.add((message.get_srcSystem(), message.get_srcComponent()))
            case "STATUSTEXT":
                self.texts.append(message.text)
            case "NAMED_VALUE_FLOAT":
                self.values[message.name] = message.value
            case "TIMESYNC" if message.tc1 == 0:
                boot_ns = round((now_s - self._booted_s) * 1e9)
                return [mavlink.MAVLink_timesync_message(boot_ns, message.ts1)]
            case "ODOMETRY" | "GPS_INPUT" | "GLOBAL_POSITION_SENSOR":
                origin_deg = (self.origin.lat_deg, self.origin.lon_deg) if self.origin else None
                self.estimator.handle(message, now_s, origin_deg)
            case "SET_GPS_GLOBAL_ORIGIN" if self.origin is None or self._firmware is Firmware.PX4:
                where = message.latitude / 1e7, message.longitude / 1e7, message.altitude / 1000
                self.origin = Origin(*where)
                return self._report(mavlink.MAVLINK_MSG_ID_GPS_GLOBAL_ORIGIN, now_s)
            case "PARAM_REQUEST_READ" if message.param_id in self.parameters:
                return [self._parameter(message.param_id)]
            case "COMMAND_LONG":
                return self._obey(message, now_s)
        return []

    def _parameter(self, name: str) -> Message:
        value, kind = self.parameters[name], mavlink.MAV_PARAM_TYPE_REAL32
        if isinstance(value, int):
            kind = mavlink.MAV_PARAM_TYPE_INT32
            if self._firmware is Firmware.PX4:
                (value,) = struct.unpack("<f", struct.pack("<i", value))
        return mavlink.MAVLink_param_value_message(name.encode(), value, kind, 1000, 65535)

    def _obey(self, command: Message, now_s: float) -> list[Message]:
        self.commands.add(command.command)
        result, replies = mavlink.MAV_RESULT_ACCEPTED, []
        if command.command == mavlink.MAV_CMD_SET_MESSAGE_INTERVAL:
            if self._firmware is Firmware.ARDUPILOT and command.param2 < _SHORTEST_INTERVAL_US:
                result = mavlink.MAV_RESULT_DENIED
            else:
                self._intervals_s[round(command.param1)] = command.param2 / 1e6
        elif command.command == mavlink.MAV_CMD_REQUEST_MESSAGE:
            replies = self._report(round(command.param1), now_s)
        elif command.command == _SET_SOURCE_SET and "SET_EKF_SOURCE_SET" not in self.lacks:
            self.source_set = round(command.param1)  # even with no feed, and without a word
            self.switches.append((now_s, self.source_set))
        else:
            result = mavlink.MAV_RESULT_UNSUPPORTED
        return [mavlink.MAVLink_command_ack_message(command.command, result), *replies]

    def _report(self, message_id: int, now_s: float) -> list[Message]:
        name = mavlink.mavlink_map[message_id].msgname
        boot_ms = math.floor((now_s - self._booted_s) * 1000)
        if name in self.lacks:
            return []
        if name == "RC_CHANNELS":
            pulses_us = [1500] * 18
            pulses_us[_SWITCH_CHANNEL - 1] = self.failsafe_pulse_us or _SWITCH_US[self._switch]
            return [mavlink.MAVLink_rc_channels_message(boot_ms, 16, *pulses_us, 255)]
        if name == "SYS_STATUS":
            radio = mavlink.MAV_SYS_STATUS_SENSOR_RC_RECEIVER
            healthy = 0 if self.failsafe_pulse_us else radio
            return [mavlink.MAVLink_sys_status_message(radio, radio, healthy, *[0] * 10)]
        if name == "AUTOPILOT_VERSION":
            number, hashes = int.from_bytes([*self.version, 255], "big"), [[0] * 8] * 3
            return [mavlink.MAVLink_autopilot_version_message(0, number, 0, 0, 0, *hashes, 0, 0, 0)]
        message = report(name, self._firmware, boot_ms, self._readings(now_s), self.origin)
        return [message] if message else []
