"""A simulated autopilot's side of the link. It flies nothing: it reports a given flight."""

import math
import select
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from ..link.telemetry import Origin
from ..link.transport import Transport, UdpPort
from ..link.wire import Firmware, Message, Wire, mavlink
from ..localization.records import Place
from .estimator_input import EstimatorInput

_COMPONENT_ID = mavlink.MAV_COMP_ID_AUTOPILOT1
_LOOP_S = 0.005
_UNKNOWN = 65535


@dataclass(frozen=True)
class Readings:
    """What the autopilot believes, its sensors' errors included."""

    roll_deg: float
    pitch_deg: float
    yaw_deg: float
    above_home_m: float
    down_m_s: float = 0.0
    gnss: Place | None = None


class SimulatedAutopilot:
    """Like the real ones, it sends only a heartbeat until it is asked for more."""

    def __init__(
        self,
        firmware: Firmware,
        readings: Callable[[float], Readings],
        origin: Origin | None,
        booted_s: float,
        system_id: int = 1,
    ) -> None:
        """`readings` and `booted_s` are on the caller's clock. The origin is also home."""
        self.origin = origin
        self.estimator = EstimatorInput(firmware)
        self.texts: list[str] = []
        self.commands: set[int] = set()
        self.companions: set[tuple[int, int]] = set()  # system and component, by their heartbeats
        self._firmware = firmware
        self._readings = readings
        self._system_id = system_id
        self._wire = Wire(system_id, _COMPONENT_ID)
        self.reboot(booted_s)

    def reboot(self, now_s: float) -> None:
        self._booted_s = now_s
        self._intervals_s = {mavlink.MAVLINK_MSG_ID_HEARTBEAT: 1.0}
        self._due_s: dict[int, float] = {}

    def serve(self, transport: Transport, stop: threading.Event) -> None:
        """Runs in real time, on the monotonic clock."""
        while not stop.is_set():
            packets = []
            if select.select([transport], [], [], _LOOP_S)[0]:
                packets = self.receive(transport.read(), time.monotonic())
                if isinstance(transport, UdpPort):
                    transport.answer_last_sender()
            for packet in packets + self.tick(time.monotonic()):
                transport.write(packet)

    def receive(self, data: bytes, now_s: float) -> list[bytes]:
        replies = [r for message in self._wire.decode(data) for r in self._handle(message, now_s)]
        return [self._wire.encode(reply) for reply in replies]

    def tick(self, now_s: float) -> list[bytes]:
        packets = []
        for message_id, interval_s in self._intervals_s.items():
            due_s = self._due_s.get(message_id, now_s)
            if now_s >= due_s:
                self._due_s[message_id] = max(due_s + interval_s, now_s)
                if message := self._report(message_id, now_s):
                    packets.append(self._wire.encode(message))
        return packets

    def _handle(self, message: Message, now_s: float) -> list[Message]:
        match message.get_type():
            case "HEARTBEAT" if message.type == mavlink.MAV_TYPE_ONBOARD_CONTROLLER:
                self.companions.add((message.get_srcSystem(), message.get_srcComponent()))
            case "STATUSTEXT":
                self.texts.append(message.text)
            case "TIMESYNC" if message.tc1 == 0:
                boot_ns = round((now_s - self._booted_s) * 1e9)
                return [mavlink.MAVLink_timesync_message(boot_ns, message.ts1)]
            case "ODOMETRY":
                origin_deg = (self.origin.lat_deg, self.origin.lon_deg) if self.origin else None
                self.estimator.handle(message, now_s, origin_deg)
            case "COMMAND_LONG" if (
                message.target_system == self._system_id
                and message.target_component == _COMPONENT_ID
            ):
                return self._obey(message, now_s)
        return []

    def _obey(self, command: Message, now_s: float) -> list[Message]:
        self.commands.add(command.command)
        result, replies = mavlink.MAV_RESULT_ACCEPTED, []
        if command.command == mavlink.MAV_CMD_SET_MESSAGE_INTERVAL:
            self._intervals_s[round(command.param1)] = command.param2 / 1e6
        elif command.command == mavlink.MAV_CMD_REQUEST_MESSAGE:
            if report := self._report(round(command.param1), now_s):
                replies.append(report)
        else:
            result = mavlink.MAV_RESULT_UNSUPPORTED
        return [mavlink.MAVLink_command_ack_message(command.command, result), *replies]

    def _report(self, message_id: int, now_s: float) -> Message | None:
        """None for what this aircraft lacks, such as a rangefinder."""
        boot_ms = math.floor((now_s - self._booted_s) * 1000)
        match message_id:
            case mavlink.MAVLINK_MSG_ID_HEARTBEAT:
                kind = mavlink.MAV_TYPE_QUADROTOR, self._firmware.value
                return mavlink.MAVLink_heartbeat_message(*kind, 0, 0, mavlink.MAV_STATE_ACTIVE, 3)
            case mavlink.MAVLINK_MSG_ID_ATTITUDE_QUATERNION:
                quaternion = _quaternion(self._readings(now_s))
                return mavlink.MAVLink_attitude_quaternion_message(boot_ms, *quaternion, 0, 0, 0)
            case mavlink.MAVLINK_MSG_ID_GLOBAL_POSITION_INT:
                return self._global_position(boot_ms, self._readings(now_s))
            case mavlink.MAVLINK_MSG_ID_GPS_RAW_INT:
                return _gps(boot_ms, self._readings(now_s).gnss)
            case mavlink.MAVLINK_MSG_ID_GPS_GLOBAL_ORIGIN if self.origin:
                return mavlink.MAVLink_gps_global_origin_message(*_integers(self.origin))
            case mavlink.MAVLINK_MSG_ID_HOME_POSITION if self.origin:
                local = 0, 0, 0, [1, 0, 0, 0], 0, 0, 0
                return mavlink.MAVLink_home_position_message(*_integers(self.origin), *local)
        return None

    def _global_position(self, boot_ms: int, readings: Readings) -> Message:
        """Its coordinates stay at the origin, as stale as a lost ArduPilot's."""
        lat_e7, lon_e7, home_mm = _integers(self.origin) if self.origin else (0, 0, 0)
        above_mm, down_cm_s = round(readings.above_home_m * 1000), round(readings.down_m_s * 100)
        return mavlink.MAVLink_global_position_int_message(
            boot_ms, lat_e7, lon_e7, home_mm + above_mm, above_mm, 0, 0, down_cm_s, _UNKNOWN
        )


def _integers(origin: Origin) -> tuple[int, int, int]:
    return round(origin.lat_deg * 1e7), round(origin.lon_deg * 1e7), round(origin.above_sea_m * 1e3)


def _gps(boot_ms: int, fix: Place | None) -> Message:
    if fix is None:
        return mavlink.MAVLink_gps_raw_int_message(0, 1, 0, 0, 0, *[_UNKNOWN] * 4, 0)
    place = round(fix.lat_deg * 1e7), round(fix.lon_deg * 1e7), 0
    return mavlink.MAVLink_gps_raw_int_message(
        boot_ms * 1000, 3, *place, 90, 120, 0, 0, 14, h_acc=round(fix.sigma_m * 1000)
    )


def _quaternion(readings: Readings) -> tuple[float, float, float, float]:
    halves = [
        math.radians(a) / 2 for a in (readings.roll_deg, readings.pitch_deg, readings.yaw_deg)
    ]
    (sr, sp, sy), (cr, cp, cy) = map(math.sin, halves), map(math.cos, halves)
    return (
        cr * cp * cy + sr * sp * sy,
        sr * cp * cy - cr * sp * sy,
        cr * sp * cy + sr * cp * sy,
        cr * cp * sy - sr * sp * cy,
    )
