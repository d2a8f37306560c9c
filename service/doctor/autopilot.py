"""Is the autopilot there, telling enough, and set up to take a position?"""

import os
from collections.abc import Iterator
from pathlib import Path

from ..config import Config
from ..link.address import parse_address
from ..link.parameters import file_name
from ..link.probe import Findings
from .finding import Finding, Grade

# Only one of the two attitudes comes, and `telemetry_lack` tells when one of these is absent.
_ESSENTIAL_STREAMS = ("ATTITUDE_QUATERNION", "ATTITUDE", "GIMBAL_DEVICE_ATTITUDE_STATUS")
_OPTIONAL_STREAMS = ("DISTANCE_SENSOR",)  # most aircraft have no rangefinder
_LEAST_SHARE = 0.5  # of the rate that was asked for
_MAX_BAD_BYTES = 280  # opening a port can cut one packet
_SERIAL_PATTERNS = ("serial/by-id/*", "ttyTHS*")


def check_autopilot(config: Config, found: Findings) -> Iterator[Finding]:
    if found.firmware is None:
        yield Finding(Grade.FAILURE, "link", _silence(config, found))
        for subject in ("rates", "parameters"):
            yield Finding(Grade.SKIPPED, subject, "It needs the autopilot.")
        return
    version = ".".join(map(str, found.version)) if found.version else "of unknown version"
    yield Finding(Grade.OK, "link", f"{found.firmware} {version}, system {found.system_id}.")
    if found.bad_bytes > _MAX_BAD_BYTES:
        yield Finding(
            Grade.WARNING,
            "link",
            f"{found.bad_bytes} bytes were damaged. Check the ground wire and the cable's length, "
            "and that no console shares the port: `sudo systemctl disable --now nvgetty`.",
        )
    yield _rates(found)
    yield from _parameters(config, found)


def _silence(config: Config, found: Findings) -> str:
    text = f"No autopilot. The daemon would wait for {found.waiting_for}."
    address = parse_address(config.link.address)
    if address.scheme == "serial" and not os.path.lexists(address.target):
        ports = [str(port) for pattern in _SERIAL_PATTERNS for port in Path("/dev").glob(pattern)]
        cure = f"Plug it in, or set link.address. Ports here: {', '.join(ports) or 'none'}."
        return f"There is no {address.target}. {cure}"
    if "permission" in text.lower():
        return f"{text} Add this user to the group dialout."
    if found.bad_bytes > _MAX_BAD_BYTES:
        return f"{text} Only noise came: set link.baud to that of the autopilot's port."
    return f"{text} If the service is running it holds the port: `sudo systemctl stop pilotage`."


def _rates(found: Findings) -> Finding:
    if found.telemetry_lack:
        return Finding(Grade.FAILURE, "rates", f"The daemon would wait for {found.telemetry_lack}.")
    heard_hz = found.rates_hz
    wanted_hz = {
        name: rate_hz
        for name, rate_hz in found.requested_hz.items()
        if name in heard_hz or name not in (*_OPTIONAL_STREAMS, *_ESSENTIAL_STREAMS)
    }
    slow = [name for name, hz in wanted_hz.items() if heard_hz.get(name, 0) < _LEAST_SHARE * hz]
    if not slow:
        text = ", ".join(f"{name} {heard_hz[name]:.0f} Hz" for name in wanted_hz)
        return Finding(Grade.OK, "rates", f"{text}.")
    text = ", ".join(
        f"{name} {heard_hz.get(name, 0):.0f} of {wanted_hz[name]:g} Hz" for name in slow
    )
    return Finding(
        Grade.FAILURE if set(slow) & set(_ESSENTIAL_STREAMS) else Grade.WARNING,
        "rates",
        f"{text}. Use 921600 baud at both ends, on a port that no ground station sets rates on; "
        "on PX4, put it in Onboard mode.",
    )


def _parameters(config: Config, found: Findings) -> Iterator[Finding]:
    assert found.firmware
    # A shadow flight sends no position, so it can be made before the autopilot is set up.
    shadow = config.mode == "shadow"
    worst, until = (
        (Grade.WARNING, "Before leaving shadow mode: ") if shadow else (Grade.FAILURE, "")
    )
    if found.faults is None:
        text = "The autopilot gave none. Check the wire to it, and link.signing_key_file."
        yield Finding(worst, "parameters", until + text)
    elif found.output is None:
        text = f'{found.firmware} cannot take "{config.link.output}". Set link.output = "auto".'
        yield Finding(worst, "parameters", until + text)
    elif found.faults:
        for fault in found.faults:
            yield Finding(worst if fault.essential else Grade.WARNING, "parameters", f"{fault}.")
        name = file_name(found.firmware, found.output)
        text = f"Loading deploy/params/{name} sets them all. Then reboot the autopilot."
        yield Finding(Grade.WARNING, "parameters", until + text)
    else:
        yield Finding(Grade.OK, "parameters", f"Right for {found.output.name}.")
