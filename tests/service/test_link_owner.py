"""The link's thread over real ports. Each test waits for a condition, and none measures time."""

import socket
import threading
import time
from contextlib import closing, contextmanager, suppress

import pytest
from pilotage.service.config import Config
from pilotage.service.daemon_threads import Threads
from pilotage.service.demo.autopilot import Readings, SimulatedAutopilot
from pilotage.service.link.owner import Link
from pilotage.service.link.parameters import Output
from pilotage.service.link.probe import probe
from pilotage.service.link.telemetry import Origin
from pilotage.service.link.transport import TcpStream, UdpPort
from pilotage.service.link.wire import Firmware
from pilotage.service.localization.records import Estimate, Place, Status, Velocity

from .link_rig import Terminal

DEADLINE_S = 60


def config_for(address):
    camera = {"source": "/dev/video0", "calibration": "camera.json"}
    return Config(version=1, mode="feed", map="map", camera=camera, link={"address": address})


@contextmanager
def running(address):
    link = Link(config_for(address), has_terrain=False)
    with Threads() as threads:
        threads.start("link", link.run)
        yield link


def wait_until(condition):
    deadline_s = time.monotonic() + DEADLINE_S
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.05)


def feed_through(link, transport):
    """Boots an autopilot on that transport, feeds it, and unplugs it."""
    level = Readings(0, 0, 90, 100)
    origin = Origin(47, 8, 400)
    autopilot = SimulatedAutopilot(
        Firmware.ARDUPILOT, lambda _: level, origin, time.monotonic() - 2
    )
    stop = threading.Event()

    def serve():
        while not stop.is_set():
            with suppress(ConnectionRefusedError):  # UDP, before the link listens
                autopilot.serve(transport, stop)

    def fed():
        place, still = Place(47.001, 8.002, 2.0), Velocity(0, 0, 0.1)
        link.publish(Estimate(time.monotonic(), Status.FIX, place, velocity=still))
        return autopilot.estimator.fused

    with closing(transport), Threads(stop) as threads:
        threads.start("autopilot", lambda _: serve())
        wait_until(fed)
    fused = autopilot.estimator.fused[0]
    assert (fused.lat_deg, fused.lon_deg) == pytest.approx((47.001, 8.002), abs=1e-7)


def test_udp_out():
    port = UdpPort("127.0.0.1", 0, listen=True)
    with running(f"udpout:127.0.0.1:{port.port}") as link:
        feed_through(link, port)


def test_udp_out_speaks_from_the_same_port_again_since_px4_answers_only_the_first():
    def own_port():
        with closing(UdpPort("127.0.0.1", autopilot.port, listen=False)) as ours:
            return ours.port

    with closing(UdpPort("127.0.0.1", 0, listen=True)) as autopilot:
        first = own_port()
        assert own_port() == first
        with closing(UdpPort("127.0.0.1", autopilot.port, listen=False)):
            assert own_port() != first


def test_udp_in_waits_for_a_busy_port():
    with closing(UdpPort("127.0.0.1", 0, listen=True)) as taken:
        number = taken.port
        with running(f"udpin:127.0.0.1:{number}") as link:
            wait_until(lambda: "in use" in link.waiting_for())
            taken.close()
            feed_through(link, UdpPort("127.0.0.1", number, listen=False))


def test_tcp_reconnects():
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(DEADLINE_S)
        with running(f"tcp:127.0.0.1:{server.getsockname()[1]}") as link:
            for _ in range(2):
                feed_through(link, TcpStream(server.accept()[0]))


def test_serial_waits_for_the_device_and_reopens_it(tmp_path):
    with running(str(tmp_path / "tty")) as link:
        wait_until(lambda: "No such file" in link.waiting_for())
        for _ in range(2):
            feed_through(link, Terminal(tmp_path / "tty"))


def test_the_probe_describes_the_autopilot_and_tells_it_nothing():
    parked = Readings(0, 0, 90, 0, gnss=Place(47.1, 8.2, 1.0), flying=False)
    autopilot = SimulatedAutopilot(Firmware.PX4, lambda _: parked, None, time.monotonic() - 9)
    autopilot.parameters["EKF2_HGT_REF"] = 1
    with closing(UdpPort("127.0.0.1", 0, listen=True)) as port, Threads() as threads:
        config = config_for(f"udpout:127.0.0.1:{port.port}")
        assert "heartbeat" in probe(config, timeout_s=0.3).waiting_for
        threads.start("autopilot", lambda stop: autopilot.serve(port, stop))
        found = probe(config, timeout_s=DEADLINE_S, measure_s=1)
    assert (found.firmware, found.version, found.armed) == (Firmware.PX4, (1, 18, 0), False)
    assert found.output is Output.GLOBAL_POSITION_SENSOR
    assert [fault.parameter.name for fault in found.faults] == ["EKF2_HGT_REF"]
    assert 20 < found.rates_hz["ATTITUDE_QUATERNION"] < 60
    assert found.gnss.lat_deg == pytest.approx(47.1)
    assert (autopilot.texts, autopilot.estimator.arrivals_s) == ([], [])
