"""The real daemon, as its own process and in real time, through one fault after another.

Every position that the autopilot fuses is held against the truth at the moment that the autopilot
takes it for. At 12.6 m/s, one that is 0.4 s stale fails as surely as a wrong one.
"""

import os
import resource
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
from pilotage.service.daemon_threads import Threads
from pilotage.service.demo import rig
from pilotage.service.demo.autopilot import SimulatedAutopilot
from pilotage.service.link.parameters import Output
from pilotage.service.link.telemetry import Origin
from pilotage.service.link.transport import TcpStream, UdpPort
from pilotage.service.link.wire import Firmware
from pilotage.service.localization.camera import Camera

from .link_rig import Terminal

RECOVERY_S = 2.0
PATIENCE_S = 60.0  # for what has no limit here, such as loading the libraries
MAX_ERROR_M = 5.0
KEY = bytes(range(32))


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("circuit")
    rig.build_site(folder, Camera.from_hfov(320, 240, 75), rate_hz=10)
    return folder


class Line:
    """The autopilot's end of the link, with a cut and noise to order."""

    def __init__(self, transport):
        self.cut = self.noisy = False
        self.transport = transport
        self._rng = np.random.default_rng(0)

    def fileno(self):
        return self.transport.fileno()

    def read(self):
        data = self.transport.read()
        if isinstance(self.transport, UdpPort):
            self.transport.answer_last_sender()
        return self._spoil(data)

    def write(self, data):
        if data := self._spoil(data):
            self.transport.write(data)

    def _spoil(self, data):
        if self.cut or not self.noisy:
            return b"" if self.cut else data
        hit = self._rng.random(len(data)) < 0.005
        flips = self._rng.integers(1, 256, len(data), np.uint8) * hit
        burst = self._rng.bytes(40) if self._rng.random() < 0.1 else b""
        return (np.frombuffer(data, np.uint8) ^ flips).tobytes() + burst


class Flight:
    def __init__(self, stack, folder, firmware, output, key=None):
        self.gnss_error_m = None
        self.log, self.notes = [], []
        self.autopilot = SimulatedAutopilot(
            firmware, self._readings, rig.ORIGIN, time.monotonic() - 60, output=output, key=key
        )
        self.fused = self.autopilot.estimator.fused
        self._stack, self._folder = stack, folder
        self._threads = stack.enter_context(Threads())
        self._address = f"@pilotage-test-{os.getpid()}-{id(self)}"
        self._threads.start("systemd", self._listen)
        self._serving = ExitStack()
        stack.callback(self._serving.close)

    def plug(self, transport):
        self.line = Line(self._serving.enter_context(closing(transport)))
        self._serving.enter_context(Threads()).start("autopilot", self._serve)

    def unplug(self):
        self._serving.close()

    def start(self, settings=None):
        config = self._folder / "flight.toml"
        if settings:
            rig.write_config(config, settings)
        self.process = process = subprocess.Popen(
            [sys.executable, "-m", "faulty_daemon", config],
            cwd=Path(__file__).parent,
            env={**os.environ, "NOTIFY_SOCKET": self._address},
            stderr=subprocess.PIPE,
            text=True,
        )
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        threading.Thread(target=self.log.extend, args=[process.stderr], daemon=True).start()

    def until(self, condition, limit_s, what):
        deadline_s = time.monotonic() + limit_s
        while not condition():
            assert time.monotonic() < deadline_s, f"no {what} in {limit_s} s:\n{''.join(self.log)}"
            time.sleep(0.02)

    def recovers(self, limit_s=RECOVERY_S):
        """A position within the limit, and then a steady feed."""
        before = len(self.fused)
        self.until(lambda: len(self.fused) > before, limit_s, "position")
        self.keeps_feeding(1.0)

    def keeps_feeding(self, seconds):
        before = len(self.fused)
        time.sleep(seconds)
        assert len(self.fused) - before >= 7 * seconds, "".join(self.log)

    def is_on(self, source_set, limit_s):
        self.until(lambda: self.autopilot.source_set == source_set, limit_s, f"set {source_set}")

    def reboot(self):
        self.line.cut = True
        time.sleep(1.0)
        old = self.autopilot.origin
        self.autopilot.origin = Origin(old.lat_deg + 0.002, old.lon_deg, old.above_sea_m)
        self.autopilot.reboot(time.monotonic())
        self.line.cut = False

    @contextmanager
    def fault(self, name):
        (self._folder / name).touch()
        try:
            yield time.monotonic()
        finally:
            (self._folder / name).unlink()

    def noted(self, text, since_s=0.0):
        return [when_s for when_s, note in self.notes if text in note and when_s >= since_s]

    def judge(self):
        now_s = time.monotonic()
        wrong = [
            f"{rig.error_m(f):.1f} m off, sigma {f.sigma_m:.1f} m, {now_s - f.arrival_s:.1f} s ago"
            for f in self.fused
            if not rig.error_m(f) < MAX_ERROR_M
        ]
        assert not wrong, "\n".join(wrong) + "\n" + "".join(self.log)
        assert not any("Traceback" in line for line in self.log), "".join(self.log)
        assert self.autopilot.commands <= {511, 512, 42007}

    def _readings(self, clock_s):
        return rig.readings_at(clock_s, self.gnss_error_m)

    def _serve(self, stop):
        while not stop.wait(0.01):
            with suppress(ConnectionError):  # the daemon is away
                self.autopilot.serve(self.line, stop)

    def _listen(self, stop):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
            listener.bind(self._address.replace("@", "\0"))
            listener.settimeout(0.1)
            while not stop.is_set():
                with suppress(TimeoutError):
                    note = listener.recv(4096).decode()
                    self.notes.append((time.monotonic(), note))


@pytest.fixture
def stack():
    with ExitStack() as opened:
        yield opened


def test_ardupilot_on_a_signed_serial_line_through_failovers_and_restarts(site, stack, tmp_path):
    flight = Flight(stack, site, Firmware.ARDUPILOT, Output.ODOMETRY, KEY)
    (tmp_path / "key").write_text(KEY.hex())
    flight.plug(Terminal(tmp_path / "tty"))
    flight.gnss_error_m = 0.0
    link = {"link.address": str(tmp_path / "tty"), "link.signing_key_file": str(tmp_path / "key")}
    flight.start({"mode": "failover", "failover.return_after_s": 3, **link})
    flight.recovers(PATIENCE_S)
    flight.until(lambda: "Pilotage: failover ready" in flight.autopilot.texts, 5, "readiness")

    flight.gnss_error_m = None
    flight.is_on(2, RECOVERY_S)
    switches = len(flight.autopilot.switches)
    for flight.gnss_error_m in (0.0, None) * 2:
        flight.keeps_feeding(1.0)
    assert len(flight.autopilot.switches) == switches

    flight.line.noisy = True
    time.sleep(3)
    flight.line.noisy = False
    flight.recovers()

    flight.unplug()
    time.sleep(1)
    flight.plug(Terminal(tmp_path / "tty"))
    flight.recovers()

    flight.reboot()
    flight.is_on(2, RECOVERY_S)
    flight.recovers()

    # Killed after a handover, it comes back to GNSS that is 100 m wrong, and later right.
    flight.process.kill()
    flight.process.wait()
    time.sleep(0.2)
    flight.gnss_error_m = 100.0
    flight.start()
    flight.recovers(PATIENCE_S)
    flight.keeps_feeding(4.0)
    assert any("GNSS disagrees" in text for text in flight.autopilot.texts)
    assert flight.autopilot.source_set == 2
    flight.gnss_error_m = 0.0
    flight.is_on(1, 20)

    flight.process.terminate()
    assert flight.process.wait(RECOVERY_S + 1) == 0
    flight.judge()


def test_px4_on_udp_through_faults_of_the_computer(site, stack, tmp_path):
    flight = Flight(stack, site, Firmware.PX4, Output.GLOBAL_POSITION_SENSOR)
    flight.plug(port := UdpPort("127.0.0.1", 0, listen=True))
    address = f"udpout:127.0.0.1:{port.port}"
    flight.start({"mode": "feed", "link.address": address, "recorder.folder": str(tmp_path)})
    flight.recovers(PATIENCE_S)
    assert flight.noted("READY=1")
    flight.until(lambda: flight.noted("STATUS=Located"), 5, "status")

    for step in ("future", "past"):
        with flight.fault(step):
            flight.keeps_feeding(1.0)

    # With this limit every write to a file fails, as on a full disk.
    limits = resource.prlimit(flight.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(flight.process.pid, resource.RLIMIT_FSIZE, (0, limits[1]))
    flight.keeps_feeding(2.0)
    assert flight.noted("not recording")
    frames = len(list(tmp_path.rglob("*.jpg")))
    resource.prlimit(flight.process.pid, resource.RLIMIT_FSIZE, limits)
    flight.until(lambda: len(list(tmp_path.rglob("*.jpg"))) > frames, RECOVERY_S, "recording")

    with flight.fault("hang") as began_s:
        time.sleep(3)
        assert flight.fused[-1].arrival_s < began_s + 1.0
        assert not flight.noted("WATCHDOG=1", began_s + 1.5)
    flight.recovers()
    assert flight.noted("WATCHDOG=1", began_s + 3)

    flight.line.cut = True
    time.sleep(4)
    flight.line.cut = False
    flight.recovers()
    flight.reboot()
    flight.recovers()
    flight.judge()

    # Blind, it coasts straight on while the aircraft turns, and its sigma must own up to that.
    before = len(flight.fused)
    with flight.fault("unplug") as began_s:
        time.sleep(5)
        assert flight.fused[-1].arrival_s < began_s + 4.5
        assert flight.noted("STATUS=Waiting for frames")
        assert flight.noted("WATCHDOG=1", began_s + 4)
    flight.recovers()
    assert all(rig.error_m(f) < max(MAX_ERROR_M, 3 * f.sigma_m) for f in flight.fused[before:])

    with flight.fault("hang"):
        assert flight.process.wait(10) == 1
    flight.until(lambda: "is stuck" in flight.log[-1], 2, "last word")
    flight.start()
    flight.recovers(PATIENCE_S)


@pytest.mark.parametrize(
    ("firmware", "output"),
    [(Firmware.ARDUPILOT, Output.GPS_INPUT), (Firmware.PX4, Output.ODOMETRY)],
)
def test_the_other_outputs_on_tcp_through_a_dropped_connection(site, stack, firmware, output):
    flight = Flight(stack, site, firmware, output)
    server = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    server.settimeout(PATIENCE_S)
    chosen = output.value if output is Output.GPS_INPUT else "auto"
    address = f"tcp:127.0.0.1:{server.getsockname()[1]}"
    flight.start({"mode": "feed", "link.address": address, "link.output": chosen})
    flight.plug(TcpStream(server.accept()[0]))
    flight.recovers(PATIENCE_S)

    flight.unplug()
    time.sleep(1)
    flight.plug(TcpStream(server.accept()[0]))
    flight.recovers()
    flight.reboot()
    flight.recovers()

    # The whole process stands still, as when the computer swaps.
    flight.process.send_signal(signal.SIGSTOP)
    time.sleep(1)
    flight.process.send_signal(signal.SIGCONT)
    flight.recovers()
    flight.judge()
