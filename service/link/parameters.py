"""What each output needs of the autopilot: the one table behind the shipped files and the checks.

`python -m pilotage.service.link.parameters deploy/params` writes the files.
"""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from .wire import Firmware, mavlink

DEFAULT_DELAY_MS = 200
SENSOR_ID = 1  # of our GLOBAL_POSITION_SENSOR
RECEIVER_ID = 1  # of our GPS_INPUT, counted from zero
SENSOR_SLOT = "EKF2_AGP0_ID"  # a PX4 that has this parameter takes GLOBAL_POSITION_SENSOR
FILTER_LAG = "EKF2_DELAY_MAX"
_DELAY_SLACK_MS = 20

Version = tuple[int, int, int]


class Output(str, Enum):
    ODOMETRY = "odometry"
    GLOBAL_POSITION_SENSOR = "global_position_sensor"
    GPS_INPUT = "gps_input"


@dataclass(frozen=True)
class Parameter:
    name: str
    value: int | float  # the type is the autopilot's, which PX4's files must state
    why: str
    limits: tuple[float, float] | None = None  # of what passes; None is the value alone
    optional: bool = False  # some releases lack it, and do without
    before: Version | None = None  # advice for older releases, which stops nothing


@dataclass(frozen=True)
class Fault:
    parameter: Parameter
    found: float | None  # None if the autopilot does not have it

    @property
    def essential(self) -> bool:
        return self.parameter.before is None

    def __str__(self) -> str:
        wanted = self.parameter
        if self.found is None:
            return f"{wanted.name} is missing. Use firmware that has it, or another link.output"
        return f"{wanted.name} is {self.found:g}. Set it to {wanted.value:g}: {wanted.why}"


def table(
    firmware: Firmware, output: Output, delay_ms: float = DEFAULT_DELAY_MS
) -> tuple[Parameter, ...]:
    """Empty if that autopilot cannot take that output."""

    def delay(name: str) -> Parameter:
        value = round(delay_ms) if firmware is Firmware.ARDUPILOT else float(delay_ms)
        limits = delay_ms - _DELAY_SLACK_MS, delay_ms + _DELAY_SLACK_MS
        return Parameter(name, value, "every position is link.delay_ms old", limits)

    def noise(name: str) -> Parameter:
        # Vision holds the EKF's own tilt error times the height, so the EKF must follow it slowly.
        why = "with less, a copter swings at survey height"
        if firmware is Firmware.ARDUPILOT:
            return Parameter(name, 10.0, why, (6, 15))
        # A reset to vision sets PX4's error to 1.41 times this, and 12.5 m is its failsafe.
        return Parameter(name, 8.0, f"{why}; with more, a reset is a failsafe", (6, 8.5))

    ekf3 = Parameter("AHRS_EKF_TYPE", 3, "the other settings are EKF3's")
    on_gnss = Parameter("EK3_SRC1_POSXY", 3, "source set 1 stays on the receivers")
    px4 = (
        Parameter(FILTER_LAG, 250.0, "room for the delay", (delay_ms, 1000), optional=True),
        Parameter("EKF2_HGT_REF", 0, "height stays with the barometer"),
    )
    tables = {
        (Firmware.ARDUPILOT, Output.ODOMETRY): (
            ekf3,
            Parameter("VISO_TYPE", 1, "takes ODOMETRY over MAVLink"),
            delay("VISO_DELAY_MS"),
            noise("VISO_POS_M_NSE"),
            Parameter("VISO_VEL_M_NSE", 3.0, "at 1 a copter oscillates at 120 m", (2.5, 5)),
            Parameter("VISO_QUAL_MIN", 0, "positions are fused and keep-alives are not", (-1, 1)),
            Parameter("VISO_SCALE", 1.0, "positions are in metres"),
            Parameter("EK3_SRC_OPTIONS", 0, "or the velocities of all sets are fused at once"),
            on_gnss,
            Parameter("EK3_SRC2_POSXY", 6, "source set 2 takes its position from Pilotage"),
            Parameter("EK3_SRC2_VELXY", 6, "source set 2 takes its velocity from Pilotage"),
            Parameter("EK3_SRC2_POSZ", 1, "height stays with the barometer"),
            Parameter("EK3_SRC2_VELZ", 0, "the camera measures no climb rate"),
            Parameter("EK3_SRC2_YAW", 1, "heading stays with the compass"),
            Parameter(
                "EK3_POSNE_M_NSE",
                3.0,
                "before 4.7 the receiver's last accuracy overrides vision's",
                (1.5, 15),
                before=(4, 7, 0),
            ),
        ),
        (Firmware.ARDUPILOT, Output.GPS_INPUT): (
            ekf3,
            Parameter("GPS2_TYPE", 14, "receiver 2 is Pilotage"),
            delay("GPS2_DELAY_MS"),
            Parameter("GPS_AUTO_SWITCH", 4, "keeps the primary receiver while it has a 3D fix"),
            Parameter("GPS_PRIMARY", 0, "the real receiver is the primary one"),
            on_gnss,
            Parameter("EK3_SRC1_POSZ", 1, "height stays with the barometer"),
        ),
        (Firmware.PX4, Output.GLOBAL_POSITION_SENSOR): (
            Parameter(SENSOR_SLOT, SENSOR_ID, "a sensor with another id is ignored in silence"),
            Parameter("EKF2_AGP0_CTRL", 1, "fuses the horizontal position only"),
            delay("EKF2_AGP0_DELAY"),
            noise("EKF2_AGP0_NOISE"),
            *px4,
        ),
        (Firmware.PX4, Output.ODOMETRY): (
            Parameter("EKF2_EV_CTRL", 1, "fuses the horizontal position only"),
            delay("EKF2_EV_DELAY"),
            noise("EKF2_EVP_NOISE"),
            *px4,
        ),
    }
    return tables.get((firmware, output), ())


def faults(
    wanted: tuple[Parameter, ...], found: Mapping[str, float], version: Version | None
) -> list[Fault]:
    wrong = []
    for parameter in wanted:
        value = found.get(parameter.name)
        low, high = parameter.limits or (parameter.value, parameter.value)
        passes = parameter.optional if value is None else low <= value <= high
        applies = parameter.before is None or (version is not None and version < parameter.before)
        if applies and not passes:
            wrong.append(Fault(parameter, value))
    return wrong


def file_name(firmware: Firmware, output: Output) -> str:
    suffix = "param" if firmware is Firmware.ARDUPILOT else "params"
    return f"{firmware.name.lower()}-{output.value.replace('_', '-')}.{suffix}"


def files() -> dict[str, str]:
    """Name and text: Mission Planner's format for ArduPilot, and QGroundControl's for PX4."""
    texts = {}
    for firmware in Firmware:
        for output in filter(lambda output: table(firmware, output), Output):
            lines = [f"# Pilotage: {output.name} into {firmware}. Load it, then reboot."]
            for parameter in table(firmware, output):
                lines += [f"# {parameter.why}", _line(firmware, parameter)]
            texts[file_name(firmware, output)] = "\n".join(lines) + "\n"
    return texts


def _line(firmware: Firmware, parameter: Parameter) -> str:
    name, value = parameter.name, parameter.value
    if firmware is Firmware.ARDUPILOT:
        return f"{'# ' if parameter.before else ''}{name},{value:g}"
    kind = mavlink.MAV_PARAM_TYPE_INT32 if isinstance(value, int) else mavlink.MAV_PARAM_TYPE_REAL32
    return f"1\t1\t{name}\t{value:g}\t{kind}"


if __name__ == "__main__":
    for name, text in files().items():
        Path(sys.argv[1], name).write_text(text)
