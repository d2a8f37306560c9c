"""The benchmark's report as text."""

from collections.abc import Iterator

from .frames import RATE_HZ
from .records import DaemonFigures, Report, Spread, Timing

_TASKS = {"track": "A tracked frame", "graph": "A fix by the graph", "qatm": "A fix by QATM"}
_LABEL_WIDTH = 46


def report_lines(report: Report) -> Iterator[str]:
    machine = report.machine
    mode = f", power mode {machine.power_mode}" if machine.power_mode else ""
    yield f"{machine.name}, {machine.cores} cores{mode}"
    rendered = "{}x{} frames rendered from the map".format(*report.rendered_px)
    if report.flight_px:
        yield "The flight's {}x{} frames, and where marked *, ".format(*report.flight_px) + rendered
    else:
        yield rendered
    mark = " *" if report.flight_px else ""
    for run in report.runs:
        heads = "".join(f"{head:>9}" for head in ("p50", "p95", "p99", "max", "frames"))
        yield f"\n{run.backend + ', in ms':<{_LABEL_WIDTH}}{heads}"
        for timing in run.timings:
            yield from _timing_lines(timing, mark if timing.frames == "rendered" else "")
        yield f"  The daemon at {RATE_HZ} Hz{mark}"
        yield from _daemon_lines(run.daemon)
    yield ""
    for reason in report.skipped:
        yield f"Not measured: {reason}"
    if report.failure:
        yield f"FAIL. {report.failure}"
    elif report.track_ms and report.budget_ms is not None:
        yield (
            f"PASS. A tracked frame takes {report.track_ms.p99:g} ms at p99. "
            f"The budget is {report.budget_ms:g} ms."
        )


def _timing_lines(timing: Timing, mark: str) -> Iterator[str]:
    detector = f", with {timing.detector}" if timing.detector else ""
    yield _row(f"  {_TASKS[timing.task]}{detector}{mark}", timing.total_ms)
    for stage, spread in timing.stages_ms.items():
        yield _row(f"    {stage}", spread)
    if timing.refused_ms:
        yield _row("    (frames without a fix, not counted above)", timing.refused_ms)
    if timing.wrong:
        yield f"    (fixes far from the reference, not counted above: {timing.wrong})"


def _daemon_lines(daemon: DaemonFigures) -> Iterator[str]:
    yield _row("    capture to estimate", daemon.capture_to_estimate_ms)
    yield _row("    capture to MAVLink", daemon.capture_to_mavlink_ms)
    for label, value, form in (
        ("frames taken", daemon.frames_hz, "{:.1f} Hz"),
        ("fixes", daemon.fixes_hz, "{:.1f} Hz"),
        ("CPU, of one core", daemon.cpu_share, "{:.0%}"),
        ("peak memory", daemon.memory_mb, "{:.0f} MB"),
        ("start-up", daemon.start_up_s, "{:.2f} s"),
        ("start to first position", daemon.first_position_s, "{:.2f} s"),
        ("power, whole module", daemon.watts, "{:.1f} W"),
        ("hottest zone", daemon.temperature_c, "{:.0f} C"),
    ):
        if value is not None:
            yield f"{'    ' + label:<{_LABEL_WIDTH}}{form.format(value):>9}"


def _row(label: str, spread: Spread | None) -> str:
    if spread is None:
        return f"{label:<{_LABEL_WIDTH}}{'no fix':>9}"
    times = "".join(f"{ms:9.2f}" for ms in (spread.p50, spread.p95, spread.p99, spread.max))
    return f"{label:<{_LABEL_WIDTH}}{times}{spread.count:9d}"
