"""Picks the output that suits the autopilot, and fills it on each beat."""

import math
from dataclasses import dataclass

from ..config import LinkSettings
from . import gps_input
from .local_metres import moved
from .odometry import Odometry
from .parameter_reader import ParameterReader
from .parameters import (
    FILTER_LAG,
    SENSOR_ID,
    SENSOR_SLOT,
    Fault,
    Output,
    Parameter,
    Version,
    faults,
    table,
)
from .telemetry import Telemetry
from .track import Position
from .wire import Firmware, Message, mavlink


@dataclass(frozen=True)
class Beat:
    message: Message | None = None
    obstacle: str | None = None  # what keeps a position from the autopilot


class Feed:
    def __init__(self, settings: LinkSettings, firmware: Firmware, target: tuple[int, int]) -> None:
        self.parameters = ParameterReader(firmware, target)
        self._settings, self._firmware, self._target = settings, firmware, target
        self._odometry = Odometry(firmware)
        self._tables = {output: table(firmware, output, settings.delay_ms) for output in Output}

    @property
    def output(self) -> Output | None:
        """None until PX4 has had time to say what it takes."""
        if self._settings.output != "auto":
            return Output(self._settings.output)
        if self._firmware is Firmware.ARDUPILOT:
            return Output.ODOMETRY
        if SENSOR_SLOT in self.parameters.values:
            return Output.GLOBAL_POSITION_SENSOR
        return Output.ODOMETRY if self.parameters.settled([SENSOR_SLOT]) else None

    @property
    def wanted(self) -> tuple[Parameter, ...]:
        """Empty if this autopilot cannot take the configured output."""
        return self._tables[self.output or Output.GLOBAL_POSITION_SENSOR]

    @property
    def names(self) -> set[str]:
        """The parameters to read."""
        probing = self._firmware is Firmware.PX4 and self._settings.output == "auto"
        return {parameter.name for parameter in self.wanted} | ({SENSOR_SLOT} if probing else set())

    def faults(self, version: Version | None) -> list[Fault] | None:
        """None until the parameters have been read."""
        if not (self.parameters.values and self.parameters.settled(self.names)):
            return None
        return faults(self.wanted, self.parameters.values, version)

    def beat(
        self, now_s: float, position: Position | None, telemetry: Telemetry, *, parked: bool
    ) -> Beat:
        output, moment_s = self.output, now_s - self._settings.delay_ms / 1000
        if output is None:
            return Beat(obstacle="reading parameters")
        if not self.wanted:
            return Beat(obstacle="wrong link.output")
        if output is Output.GPS_INPUT and parked and (fix := telemetry.receiver_fix(moment_s)):
            # ArduPilot arms only while both receivers have a fix, and a parked camera has none.
            repeated = fix.place, fix.above_sea_m, fix.velocity
            return Beat(gps_input.gps_input(now_s, *repeated, parked=True))
        if position is None:
            return self._without_position(now_s, None)
        # Every output stops with the telemetry: a link that is stalled would deliver it late.
        if not telemetry.is_live(moment_s):
            return self._without_position(now_s, "no telemetry")
        if output is Output.GLOBAL_POSITION_SENSOR:
            return Beat(self._global_position(now_s, position))

        aircraft = telemetry.aircraft(moment_s)
        if aircraft is None:
            obstacle = "no telemetry" if telemetry.origin else "no EKF origin"
            return self._without_position(now_s, obstacle)
        if output is Output.ODOMETRY:
            return Beat(self._odometry.position(now_s, position, aircraft))
        if position.last_velocity is None:
            return self._without_position(now_s, "no velocity")
        above_sea_m = aircraft.origin.above_sea_m - aircraft.down_m
        seen = position.place, above_sea_m, position.last_velocity
        return Beat(gps_input.gps_input(now_s, *seen, parked=parked))

    def _without_position(self, now_s: float, obstacle: str | None) -> Beat:
        if self.output is Output.GPS_INPUT:
            return Beat(gps_input.no_fix(now_s), obstacle)
        return Beat(self._odometry.no_position(now_s), obstacle)

    def _global_position(self, now_s: float, position: Position) -> Message:
        """PX4 holds it back until its filter, which runs EKF2_DELAY_MAX behind, reaches that
        moment, but then compares it with the present position. So it is sent that much ahead."""
        place, velocity = position.place, position.last_velocity
        lat_deg, lon_deg = place.lat_deg, place.lon_deg
        if velocity is not None:
            lead_s = self.parameters.values.get(FILTER_LAG, 0.0) / 1000
            ahead_m = velocity.north_m_s * lead_s, velocity.east_m_s * lead_s
            lat_deg, lon_deg = moved(lat_deg, lon_deg, *ahead_m)
        return mavlink.MAVLink_global_position_sensor_message(
            *self._target,
            SENSOR_ID,
            round(now_s * 1e6),
            round(self._settings.delay_ms * 1000),
            mavlink.GLOBAL_POSITION_SRC_VISION,
            0,
            round(lat_deg * 1e7),
            round(lon_deg * 1e7),
            math.nan,
            math.nan,
            place.sigma_m,
            math.nan,
        )
