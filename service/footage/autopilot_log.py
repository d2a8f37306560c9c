"""An autopilot's log as a track, by the same rules that the live link follows."""

import itertools
import math
from collections import defaultdict, deque
from dataclasses import dataclass
from pathlib import Path

from ...engines.errors import InputError
from ..config import MountSettings
from ..link.clock import BootClock
from ..link.gnss import Receiver
from ..link.telemetry import Telemetry
from ..link.wire import Firmware, Message, mavlink
from ..localization.records import Datum
from .log_files import read_entries
from .mounting import Mounting
from .track import Channel, Sample, Track, slow_channel

_ATTITUDES = ("ATTITUDE", "ATTITUDE_QUATERNION")
_GIMBAL = "GIMBAL_DEVICE_ATTITUDE_STATUS"
_SHORTEST_PERIOD_S = 0.035
_WAIT_S = 1.1  # for the slower sensors' next samples
_LEAST_GAP_S = 0.3
_FIRST_ENTRIES = 1000  # among which a heartbeat names the firmware


@dataclass(frozen=True)
class AutopilotLog:
    """Times count from its first attitude."""

    track: Track
    mounts: dict[Mounting, Channel]  # roll, pitch and yaw of an unturned camera on each

    @property
    def duration_s(self) -> float:
        return float(self.mounts[Mounting.FIXED].times_s[-1])


class _LogClock(BootClock):
    def boot_s(self, time_s: float) -> float:
        return time_s


class _Boot:
    """Samples by the autopilot's own stamps, which a radio link has not delayed."""

    def __init__(self, firmware: Firmware) -> None:
        self.samples: defaultdict[object, list[Sample]] = defaultdict(list)
        self.shift_s = math.inf  # to the recorder's clock, by the promptest message
        self.fixed = Telemetry(firmware, MountSettings(), has_terrain=False)
        self._gimbal = Telemetry(firmware, MountSettings(type="gimbal"), has_terrain=False)
        self.fixed.clock = self._gimbal.clock = _LogClock()
        self._receiver = Receiver()
        self._has_gimbal = False
        self._waiting_s: deque[float] = deque()
        self._newest_s = -math.inf

    def handle(self, recorded_s: float, message: Message, from_autopilot: bool) -> None:
        kind = message.get_type()
        boot_s = recorded_s - self.shift_s
        if kind == _GIMBAL:
            self._has_gimbal = True
            if from_autopilot:
                self._gimbal.handle(message, boot_s)
            else:
                self._gimbal.handle_peripheral(message, boot_s)
        elif not from_autopilot:
            return
        elif kind in _ATTITUDES:
            self._handle_attitude(recorded_s, message)
        elif kind == "GPS_RAW_INT":
            self._receiver.handle(message, boot_s)
            if math.isfinite(boot_s) and (fix := self._receiver.at(boot_s)):
                self.samples["gnss"].append((boot_s, fix.place.lat_deg, fix.place.lon_deg))
        else:
            self.fixed.handle(message, boot_s)
            if kind == "GLOBAL_POSITION_INT" and (message.lat or message.lon):
                fused = message.time_boot_ms / 1000, message.lat / 1e7, message.lon / 1e7
                self.samples["fused"].append(fused)

    def sample(self, until_s: float) -> None:
        while self._waiting_s and self._waiting_s[0] < until_s:
            boot_s = self._waiting_s.popleft()
            sensors = self.fixed.sensors(boot_s)
            gimbal = self._gimbal.sensors(boot_s).attitude if self._has_gimbal else None
            for mounting, angles in (Mounting.FIXED, sensors.attitude), (Mounting.GIMBAL, gimbal):
                if angles and angles.yaw_deg is not None:
                    sample = boot_s, angles.roll_deg, angles.pitch_deg, angles.yaw_deg
                    self.samples[mounting].append(sample)
            if sensors.height:
                self.samples[sensors.height.datum].append((boot_s, sensors.height.metres))

    def _handle_attitude(self, recorded_s: float, message: Message) -> None:
        boot_s = message.time_boot_ms / 1000
        self.shift_s = min(self.shift_s, recorded_s - boot_s)
        if abs(boot_s - self._newest_s) < _SHORTEST_PERIOD_S:
            return
        self._newest_s = boot_s
        self.fixed.handle(message, boot_s)
        if self._has_gimbal or not self.samples:
            self._gimbal.handle(message, boot_s)
        self._waiting_s.append(boot_s)
        self.sample(boot_s - _WAIT_S)


def read_autopilot_log(path: Path) -> AutopilotLog:
    boots = [boot for boot in _boots(path) if boot.samples[Mounting.FIXED]]
    if not boots:
        raise InputError(
            f"{path} holds no attitude of an aircraft. Name a ground station's .tlog, or the .bin "
            "from an ArduPilot of 2015 or later."
        )
    start_s = boots[0].shift_s + boots[0].samples[Mounting.FIXED][0][0]

    def joined(key: object) -> list[Sample]:
        return [
            (boot.shift_s - start_s + boot_s, *values)
            for boot in boots
            for boot_s, *values in boot.samples[key]
        ]

    body = joined(Mounting.FIXED)
    angles: dict[Mounting, list[Sample]] = {
        Mounting.FIXED: body,
        Mounting.GIMBAL: joined(Mounting.GIMBAL),
        Mounting.LEVEL: [(time_s, 0.0, 0.0, yaw_deg) for time_s, _, _, yaw_deg in body],
    }
    heights = {
        Datum.RANGEFINDER: Channel(joined(Datum.RANGEFINDER)),
        Datum.TAKEOFF: slow_channel(joined(Datum.TAKEOFF)),
    }
    return AutopilotLog(
        # The fused position may be our own output, so it is the reference only as a last resort.
        Track(heights, slow_channel(joined("gnss") or joined("fused"), degrees=True)),
        {
            mounting: Channel(samples, least_gap_s=_LEAST_GAP_S, degrees=True)
            for mounting, samples in angles.items()
            if samples
        },
    )


def _boots(path: Path) -> list[_Boot]:
    entries = read_entries(path)
    first = list(itertools.islice(entries, _FIRST_ENTRIES))
    is_px4 = any(getattr(message, "autopilot", 0) == Firmware.PX4.value for _, message in first)
    has_altitude = any(message.get_type() == "ALTITUDE" for _, message in first)
    firmware = Firmware.PX4 if is_px4 and has_altitude else Firmware.ARDUPILOT
    boots, system = [_Boot(firmware)], None
    for recorded_s, message in itertools.chain(first, entries):
        from_autopilot = message.get_srcComponent() <= mavlink.MAV_COMP_ID_AUTOPILOT1
        if system is None and from_autopilot and message.get_type() in _ATTITUDES:
            system = message.get_srcSystem()
        if message.get_srcSystem() != system:
            continue
        if from_autopilot and boots[-1].fixed.shows_reboot(message):
            boots.append(_Boot(firmware))
        boots[-1].handle(recorded_s, message, from_autopilot)
    for boot in boots:
        boot.sample(math.inf)
    return boots
