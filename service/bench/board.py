"""What the computer says of itself: its name, and on a Jetson its watts and temperature."""

import os
import platform
import re
from pathlib import Path

from ...engines.backend import is_jetson
from ..doctor.machine import power_mode
from .records import Machine

SYSFS = Path("/sys")

# Orin Nano and NX measure the module's input. AGX Orin and Thor split it among these rails, and
# AGX Orin's VDDQ_VDD2_1V8AO is a part of its VIN_SYS_5V0.
_INPUT_RAIL = "VDD_IN"
_PART_RAILS = ("VDD_GPU_SOC", "VDD_CPU_CV", "VDD_GPU", "VDD_CPU_SOC_MSS", "VIN_SYS_5V0")
_COLDEST_C = -100.0  # a zone that is powered down may read -256


def describe_machine() -> Machine:
    board = _read(SYSFS / "firmware/devicetree/base/model")
    processor = re.search(r"model name\s*: (.*)", _read(Path("/proc/cpuinfo")))
    return Machine(
        name=board or (processor[1] if processor else platform.machine()),
        cores=len(os.sched_getaffinity(0)),
        power_mode=power_mode() if is_jetson() else None,
    )


def read_watts() -> float | None:
    """The whole module's, from its INA3221 monitors."""
    rails_w = {}
    for label in SYSFS.glob("class/hwmon/hwmon*/in[123]_label"):
        channel = label.name[2]
        volts = _thousandths(label.with_name(f"in{channel}_input"))
        amperes = _thousandths(label.with_name(f"curr{channel}_input"))
        if volts is not None and amperes is not None:
            rails_w[_read(label)] = volts * amperes
    parts_w = [rails_w[name] for name in _PART_RAILS if name in rails_w]
    return rails_w.get(_INPUT_RAIL, sum(parts_w) if parts_w else None)


def read_temperature_c() -> float | None:
    """Of the hottest zone, which is the one that throttles."""
    zones_c = map(_thousandths, SYSFS.glob("class/thermal/thermal_zone*/temp"))
    return max((each for each in zones_c if each is not None and each > _COLDEST_C), default=None)


def _thousandths(path: Path) -> float | None:
    try:
        return int(_read(path)) / 1000
    except ValueError:
        return None


def _read(path: Path) -> str:
    try:
        # A sensor that is powered down answers EAGAIN, which Python turns into None.
        return (path.read_bytes() or b"").decode(errors="replace").strip("\0\n ")
    except OSError:
        return ""
