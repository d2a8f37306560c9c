"""The real daemon, as its own process, at 30 frames a second: memory, gaps and restarts.

It flies the looped circuit in `failover` mode with the recorder on, against the simulated
ArduPilot on a loopback port. GNSS comes and goes every two minutes. Afterwards the daemon is
killed and started again several times, without GNSS. The status is 1 if a target is missed.
"""

import argparse
import gc
import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from pilotage.service.daemon_threads import Threads
from pilotage.service.demo import rig
from pilotage.service.demo.autopilot import Readings, SimulatedAutopilot
from pilotage.service.demo.score import is_wrong
from pilotage.service.link.transport import UdpPort
from pilotage.service.link.wire import Firmware
from pilotage.service.localization.camera import Camera

CAMERA = Camera.from_hfov(640, 480, 75.0)
RATE_HZ = 30.0
MAX_GAP_S = 0.15
MAX_RESTART_S = 3.0
MAX_GROWTH_MB = 10.0  # from the second quarter of the run to the last

_GNSS_SPELL_S = 120.0
_PATIENCE_S = 60.0
_ROWS = 12

Process = subprocess.Popen[bytes]


class Stand:
    def __init__(self, config: Path) -> None:
        self.gnss_from_s = math.inf
        self.autopilot = SimulatedAutopilot(
            Firmware.ARDUPILOT, self._readings, rig.ORIGIN, time.monotonic() - 60
        )
        self._config = config

    @contextmanager
    def daemon(self) -> Iterator[tuple[Process, float]]:
        """Yields once it has given a position, with the seconds that this took."""
        fused, started_s = self.autopilot.estimator.fused, time.monotonic()
        command = [sys.executable, "-m", "pilotage.service.demo.circuit", str(self._config)]
        with subprocess.Popen(command) as process:
            try:
                # A packet of the killed daemon may still be on its way.
                while not fused or fused[-1].arrival_s < started_s + 0.2:
                    if process.poll() is not None or time.monotonic() > started_s + _PATIENCE_S:
                        sys.exit("error: the daemon gave no position.")
                    time.sleep(0.02)
                yield process, fused[-1].arrival_s - started_s
            finally:
                process.kill()

    def _readings(self, clock_s: float) -> Readings:
        since_s = clock_s - self.gnss_from_s
        has_gnss = since_s >= 0 and since_s // _GNSS_SPELL_S % 2 == 0
        return rig.readings_at(clock_s, 0.0 if has_gnss else None)


def usage(process: Process) -> tuple[float, float]:
    """Resident megabytes, and seconds of CPU so far."""
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    cpu_s = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    return int(fields[21]) * os.sysconf("SC_PAGE_SIZE") / 1e6, cpu_s


def soak(stand: Stand, duration_s: float) -> bool:
    estimator, resident_mb = stand.autopilot.estimator, []
    with stand.daemon() as (process, _):
        start_s = stand.gnss_from_s = time.monotonic()
        start_cpu_s = usage(process)[1]
        seconds = max(round(duration_s), 4)
        for second in range(1, seconds + 1):
            time.sleep(max(start_s + second - time.monotonic(), 0.0))
            if process.poll() is not None:
                sys.exit(f"error: the daemon exited after {second} s.")
            resident_mb.append(usage(process)[0])
            if second % max(seconds // _ROWS, 1) == 0:
                print(f"Resident at {second / 60:5.1f} min   {resident_mb[-1]:.1f} MB", flush=True)
        end_s, cpu_s = time.monotonic(), usage(process)[1] - start_cpu_s
    stand.gnss_from_s = math.inf

    def longest_gap_s(arrivals_s: list[float]) -> float:
        return float(
            np.diff([start_s, *(t for t in arrivals_s if start_s < t < end_s), end_s]).max()
        )

    quarters_mb = [float(np.median(part)) for part in np.array_split(resident_mb, 4)]
    growth_mb, gap_s = quarters_mb[3] - quarters_mb[1], longest_gap_s(estimator.arrivals_s)
    position_gap_s = longest_gap_s([fused.arrival_s for fused in estimator.fused])
    print(f"Memory growth           {growth_mb:+.1f} MB, from the second quarter to the last")
    print(f"CPU                     {100 * cpu_s / (end_s - start_s):.0f} % of one core")
    print(f"Longest gap, messages   {1000 * gap_s:.0f} ms")
    print(f"Longest gap, positions  {1000 * position_gap_s:.0f} ms")
    print(f"Source switches         {len(stand.autopilot.switches)}")
    return growth_mb <= MAX_GROWTH_MB and gap_s <= MAX_GAP_S


def restart(stand: Stand, count: int) -> bool:
    times_s = []
    for _ in range(count):
        with stand.daemon() as (_, seconds):
            times_s.append(seconds)
    print(f"Restart to a fix        {', '.join(f'{seconds:.1f}' for seconds in times_s)} s")
    return all(seconds <= MAX_RESTART_S for seconds in times_s)


def judge(stand: Stand) -> bool:
    fused = stand.autopilot.estimator.fused
    errors_m = np.array([rig.error_m(one) for one in fused])
    wrong = np.count_nonzero(is_wrong(errors_m, np.array([one.sigma_m for one in fused])))
    rms_m = math.sqrt(np.mean(errors_m**2))
    print(f"Error                   {rms_m:.2f} m RMS, {errors_m.max():.2f} m at worst")
    print(f"Wrong positions         {wrong} of {len(fused)}")
    return not wrong


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=60.0)
    parser.add_argument("--restarts", type=int, default=5)
    parser.add_argument("--max-rate-hz", type=float, help="camera.max_rate_hz, if not its default")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as name,
        closing(UdpPort("127.0.0.1", 0, listen=True)) as port,
        Threads() as threads,
    ):
        print("Building the map and rendering one lap", file=sys.stderr)
        rig.build_site(Path(name), CAMERA, RATE_HZ)
        settings: dict[str, object] = {
            "mode": "failover",
            "link.address": f"udpout:127.0.0.1:{port.port}",
            "recorder.folder": "flights",
            "recorder.quota_gb": 0.5,  # small, so that the quota is reached
        }
        if options.max_rate_hz:
            settings["camera.max_rate_hz"] = options.max_rate_hz
        stand = Stand(rig.write_config(Path(name, "soak.toml"), settings))
        gc.disable()  # a pause here would be counted against the daemon
        threads.start("autopilot", partial(stand.autopilot.serve, port))
        met = [soak(stand, 60 * options.minutes), restart(stand, options.restarts), judge(stand)]
    if not all(met):
        sys.exit("error: a target was missed.")


if __name__ == "__main__":
    main()
