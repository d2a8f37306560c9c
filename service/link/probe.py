"""A few seconds of questions to the autopilot, for `pilotage doctor`. It sends no position."""

import threading
import time
from collections import Counter
from dataclasses import dataclass, field

from ..config import Config
from ..daemon_threads import Threads
from ..localization.records import Place
from .owner import Link
from .parameters import Fault, Output, Version
from .session import Session
from .wire import Firmware

_POLL_S = 0.05
_SETTLE_S = 2.5  # for the streams to start, and for a fallback from quaternions


@dataclass(frozen=True)
class Findings:
    """Everything after `bad_bytes` stays empty when no autopilot is heard."""

    waiting_for: str | None  # the first thing that the daemon would lack, with its cure
    bad_bytes: int = 0
    firmware: Firmware | None = None
    version: Version | None = None
    system_id: int | None = None
    armed: bool | None = None
    rates_hz: dict[str, float] = field(default_factory=dict)  # heard, by message name
    requested_hz: dict[str, float] = field(default_factory=dict)
    telemetry_lack: str | None = None  # what keeps a frame from being used, with its cure
    output: Output | None = None  # None if this autopilot cannot take the configured one
    faults: list[Fault] | None = None  # None if it gave no parameters; `str` has cause and cure
    gnss: Place | None = None  # the receiver's own fix, if healthy
    has_origin: bool = False


def probe(config: Config, *, timeout_s: float = 5.0, measure_s: float = 2.0) -> Findings:
    """Waits up to `timeout_s` for a heartbeat. Only a bad key file raises, as InputError."""
    link = Link(config, has_terrain=False, listening=True)

    def counts() -> tuple[float, Counter[str]]:
        with link.session() as session:
            return time.monotonic(), session.wire.heard.copy()

    with Threads() as threads:
        threads.start("link", link.run)
        if not _await_autopilot(link, threads.stop, time.monotonic() + timeout_s):
            with link.session() as session:
                return Findings(link.waiting_for(), session.wire.bad_bytes)
        threads.stop.wait(_SETTLE_S)
        start_s, before = counts()
        threads.stop.wait(measure_s)
        end_s, after = counts()
        rates_hz = {name: count / (end_s - start_s) for name, count in (after - before).items()}
        with link.session() as session:
            return _findings(session, link.waiting_for(), rates_hz, end_s - 0.2)


def _await_autopilot(link: Link, stop: threading.Event, deadline_s: float) -> bool:
    while time.monotonic() < deadline_s and not stop.wait(_POLL_S):
        with link.session() as session:
            if session.autopilot:
                return True
    return False


def _findings(
    session: Session, waiting_for: str | None, rates_hz: dict[str, float], moment_s: float
) -> Findings:
    autopilot = session.autopilot
    assert autopilot is not None
    telemetry, feed, vehicle = autopilot.telemetry, autopilot.feed, autopilot.vehicle
    return Findings(
        waiting_for,
        session.wire.bad_bytes,
        autopilot.firmware,
        vehicle.version,
        autopilot.target[0],
        vehicle.armed,
        rates_hz,
        dict(autopilot.requests.rates_hz),
        waiting_for if telemetry.lacks(moment_s) else None,
        feed.output if feed.wanted else None,
        feed.faults(vehicle.version),
        telemetry.sensors(moment_s).gnss,
        telemetry.origin is not None,
    )
