"""What one autopilot has said since it booted, readable at any moment of our own clock."""

import math
from dataclasses import dataclass
from enum import Enum, auto

from ...engines.arrays import Floats
from ..config import MountSettings
from ..localization.camera import angles_deg, ned_from_camera
from ..localization.records import Attitude, Datum, Height, Place
from .clock import BootClock
from .gnss import Fix, Receiver, Reception
from .rotations import matrix_of, quaternion_of
from .series import Rotations, Series
from .wire import Firmware, Message, mavlink

_REBOOT_STEP_S = 1.0  # a smaller step back is a packet out of order
_MIN_BEAM_COSINE = math.cos(math.radians(35))  # beyond it the beam lands far from the aircraft
_LIVE_S = 0.15
_INVALID_SIGNAL = 1
_CLIMB_SPAN_S = 0.8  # 0.2 m of barometer noise becomes 0.35 m/s
_SCALE_HEIGHT_M = 8200.0  # of the atmosphere, within 10 % wherever drones fly
# A gimbal's x is its optical axis, and its z the bottom of the image.
_GIMBAL_FROM_CAMERA = ned_from_camera(0.0, math.pi / 2, 0.0)
_GIMBAL_AT_LIMIT = 0b111  # the only failure flags that leave its angles true
_GIMBAL_LEVELLED = mavlink.GIMBAL_DEVICE_FLAGS_ROLL_LOCK | mavlink.GIMBAL_DEVICE_FLAGS_PITCH_LOCK


class _GimbalFrame(Enum):
    """What a gimbal's angles count from."""

    NORTH = auto()  # and the horizon
    HEADING = auto()  # and the horizon
    BODY = auto()


@dataclass(frozen=True)
class Origin:
    """Where the autopilot's local metres count from."""

    lat_deg: float
    lon_deg: float
    above_sea_m: float


@dataclass(frozen=True)
class Sensors:
    """The readings at one frame's exposure. None is unknown or stale."""

    attitude: Attitude | None = None
    height: Height | None = None
    gnss: Place | None = None


@dataclass(frozen=True)
class Aircraft:
    """The parts of a pose that stay the autopilot's business, for messages that need them all."""

    origin: Origin
    ned_from_body: Floats  # quaternion: w, x, y, z
    down_m: float  # from the origin
    down_m_s: float | None  # from the barometer alone


class Telemetry:
    def __init__(self, firmware: Firmware, mount: MountSettings, *, has_terrain: bool) -> None:
        self._firmware = firmware
        self._has_terrain = has_terrain
        self._on_gimbal = mount.type == "gimbal"
        self._mount_from_camera = ned_from_camera(
            *map(math.radians, (mount.roll_deg, mount.pitch_deg, mount.yaw_deg))
        )
        self._newest_boot_s = 0.0
        self.forget()

    def forget(self) -> None:
        """Everything but the uptime, by which a reboot shows."""
        self.clock = BootClock()
        self.origin: Origin | None = None
        self._attitude = Rotations(max_gap_s=0.15, hold_s=0.02)
        self._gimbal = Rotations(max_gap_s=0.5, hold_s=0.2)
        self._gimbal_id: tuple[int, int] | None = None
        self._gimbal_frame = _GimbalFrame.HEADING
        self._altitude = Series(max_gap_s=1.0, hold_s=0.3)  # above the sea, above home
        self._pressure = Series(max_gap_s=0.5, hold_s=0.0)
        self._range = Series(max_gap_s=0.3, hold_s=0.2)
        self._receiver = Receiver()

    @property
    def above_home_m(self) -> float:
        newest = self._altitude.newest
        return 0.0 if newest is None else float(newest[1])

    def shows_reboot(self, message: Message) -> bool:
        # Only these are stamped as they are sent; a sensor's stamp may be old.
        if message.get_type() in ("ATTITUDE", "ATTITUDE_QUATERNION", "GLOBAL_POSITION_INT"):
            boot_s = message.time_boot_ms / 1000
        elif message.get_type() == "TIMESYNC" and message.tc1:
            boot_s = message.tc1 / 1e9
        else:
            return False
        return bool(boot_s < self._newest_boot_s - _REBOOT_STEP_S)

    def handle(self, message: Message, now_s: float) -> None:
        """Takes a message from the autopilot itself."""
        match message.get_type():
            case "TIMESYNC":
                self.clock.handle(message, now_s)
            case "ATTITUDE_QUATERNION":
                quaternion: tuple[float, ...] = message.q1, message.q2, message.q3, message.q4
                self._attitude.add(self._stamp_s(message), quaternion)
            case "ATTITUDE" if math.isfinite(message.roll + message.pitch + message.yaw):
                quaternion = quaternion_of(message.roll, message.pitch, message.yaw)
                self._attitude.add(self._stamp_s(message), quaternion)
            case "GLOBAL_POSITION_INT" if self._firmware is Firmware.ARDUPILOT:
                vertical = message.alt / 1000, message.relative_alt / 1000
                self._altitude.add(self._stamp_s(message), vertical)
            case "ALTITUDE" if self._firmware is Firmware.PX4:
                # Its GLOBAL_POSITION_INT needs an origin and a home, and may stop when it is lost.
                vertical = message.altitude_amsl, message.altitude_relative
                self._altitude.add(message.time_usec / 1e6, vertical)
            case "SCALED_PRESSURE" if message.press_abs > 0:
                self._pressure.add(message.time_boot_ms / 1000, [message.press_abs])
            case "DISTANCE_SENSOR":
                self._handle_range(message)
            case "GIMBAL_DEVICE_ATTITUDE_STATUS":
                # Against the standard, PX4's own driver gives servo angles unless it levels them.
                servos = self._firmware is Firmware.PX4 and not message.flags & _GIMBAL_LEVELLED
                self._handle_gimbal(message, message.time_boot_ms / 1000, servos=servos)
            case "GPS_RAW_INT":
                self._receiver.handle(message, self.clock.boot_s(now_s) or self._newest_boot_s)
            case "GPS_GLOBAL_ORIGIN" if message.latitude or message.longitude:
                self.origin = Origin(
                    message.latitude / 1e7, message.longitude / 1e7, message.altitude / 1000
                )

    def handle_peripheral(self, message: Message, now_s: float) -> None:
        """Takes a message from another component of the aircraft, which has its own clock."""
        if message.get_type() == "GIMBAL_DEVICE_ATTITUDE_STATUS":
            boot_s = self.clock.boot_s(now_s)
            if boot_s is not None:
                self._handle_gimbal(message, boot_s)

    def reaches(self, time_s: float) -> bool:
        """Whether waiting for more attitude would add nothing to `sensors(time_s)`."""
        boot_s = self.clock.boot_s(time_s)
        return boot_s is None or self._attitude.newest_s >= boot_s

    def sensors(self, time_s: float) -> Sensors:
        boot_s = self.clock.boot_s(time_s)
        if boot_s is None:
            return Sensors()
        fix = self._receiver.at(boot_s)
        return Sensors(self._camera(boot_s), self._height(boot_s), fix.place if fix else None)

    def is_live(self, time_s: float) -> bool:
        """A few lost packets do not count against it."""
        boot_s = self.clock.boot_s(time_s)
        return boot_s is not None and self._attitude.newest_s >= boot_s - _LIVE_S

    def receiver_fix(self, time_s: float) -> Fix | None:
        boot_s = self.clock.boot_s(time_s)
        return None if boot_s is None else self._receiver.at(boot_s)

    def reception(self, time_s: float) -> Reception:
        boot_s = self.clock.boot_s(time_s)
        return Reception.UNKNOWN if boot_s is None else self._receiver.reception(boot_s)

    def aircraft(self, time_s: float) -> Aircraft | None:
        boot_s = self.clock.boot_s(time_s)
        if boot_s is None or self.origin is None:
            return None
        quaternion, vertical = self._attitude.at(boot_s), self._altitude.at(boot_s)
        if quaternion is None:  # any will do: it only turns the velocity there and back
            quaternion = self._attitude.newest
        if quaternion is None or vertical is None:
            return None
        down_m = self.origin.above_sea_m - float(vertical[0])
        quaternion = quaternion / math.hypot(*quaternion)
        return Aircraft(self.origin, quaternion, down_m, self._sink_m_s(boot_s))

    def lacks(self, time_s: float) -> str | None:
        """The first thing that keeps a frame of that moment from being used, in words."""
        boot_s = self.clock.boot_s(time_s)
        if boot_s is None:
            return (
                "a TIMESYNC reply within 100 ms: check that the link is direct and works both ways"
            )
        if self._attitude.at(boot_s) is None:
            return "ATTITUDE_QUATERNION or ATTITUDE at 10 Hz or more"
        if self._camera(boot_s) is None:
            return "GIMBAL_DEVICE_ATTITUDE_STATUS: check the gimbal, or mount.type"
        if self._height(boot_s) is None:
            return "a height: GLOBAL_POSITION_INT from ArduPilot, ALTITUDE from PX4, or a range"
        return None

    def _stamp_s(self, message: Message) -> float:
        boot_s: float = message.time_boot_ms / 1000
        self._newest_boot_s = max(self._newest_boot_s, boot_s)
        return boot_s

    def _sink_m_s(self, boot_s: float) -> float | None:
        end_s = self._pressure.newest_s
        if abs(end_s - boot_s) > _CLIMB_SPAN_S:
            return None
        before, after = self._pressure.at(end_s - _CLIMB_SPAN_S), self._pressure.at(end_s)
        if before is None or after is None:
            return None
        return _SCALE_HEIGHT_M * math.log(after[0] / before[0]) / _CLIMB_SPAN_S

    def _handle_range(self, message: Message) -> None:
        boot_s = message.time_boot_ms / 1000
        quaternion = self._attitude.at(min(boot_s, self._attitude.newest_s))
        if (
            message.orientation == mavlink.MAV_SENSOR_ROTATION_PITCH_270
            and message.min_distance < message.current_distance < message.max_distance
            and message.signal_quality != _INVALID_SIGNAL
            and quaternion is not None
            and boot_s - self._attitude.newest_s < 0.1
            and (cosine := matrix_of(quaternion)[2, 2]) > _MIN_BEAM_COSINE
        ):
            self._range.add(boot_s, [message.current_distance / 100 * cosine])

    def _handle_gimbal(self, message: Message, boot_s: float, *, servos: bool = False) -> None:
        flags = message.flags
        from_north = bool(
            flags & mavlink.GIMBAL_DEVICE_FLAGS_YAW_IN_EARTH_FRAME
            or (
                flags & mavlink.GIMBAL_DEVICE_FLAGS_YAW_LOCK
                and not flags & mavlink.GIMBAL_DEVICE_FLAGS_YAW_IN_VEHICLE_FRAME
            )
        )
        frame = _GimbalFrame.BODY if servos else _GimbalFrame.HEADING
        frame = _GimbalFrame.NORTH if from_north else frame
        sender = message.get_srcComponent(), message.gimbal_device_id
        self._gimbal_id = self._gimbal_id or sender
        if sender != self._gimbal_id or message.failure_flags & ~_GIMBAL_AT_LIMIT:
            return
        if frame is not self._gimbal_frame:  # samples in two frames must not be blended
            self._gimbal.clear()
            self._gimbal_frame = frame
        self._gimbal.add(boot_s, message.q)

    def _camera(self, boot_s: float) -> Attitude | None:
        body = self._attitude.at(boot_s)
        if body is None:
            return None
        ned_from_mount = matrix_of(body)
        if self._on_gimbal:
            gimbal = self._gimbal.at(boot_s)
            if gimbal is None:
                return None
            if self._gimbal_frame is not _GimbalFrame.BODY:
                from_north = self._gimbal_frame is _GimbalFrame.NORTH
                heading_deg = 0.0 if from_north else angles_deg(ned_from_mount)[2]
                ned_from_mount = ned_from_camera(0.0, 0.0, math.radians(heading_deg))
            ned_from_mount = ned_from_mount @ matrix_of(gimbal) @ _GIMBAL_FROM_CAMERA
        return Attitude(*angles_deg(ned_from_mount @ self._mount_from_camera))

    def _height(self, boot_s: float) -> Height | None:
        if (measured := self._range.at(boot_s)) is not None:
            return Height(float(measured[0]), Datum.RANGEFINDER)
        vertical = self._altitude.at(boot_s)
        if vertical is None:
            return None
        # Without an origin, the autopilot's "sea level" is wherever it was switched on.
        if self._has_terrain and self.origin:
            return Height(float(vertical[0]), Datum.SEA_LEVEL)
        return Height(float(vertical[1]), Datum.TAKEOFF)
