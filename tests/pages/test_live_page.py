"""The real daemon and its real server, around a scripted camera, localizer and link."""

import http.client
import json
import signal
import socket
import time
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
from pilotage.service.cameras.source import Frame
from pilotage.service.config import Config
from pilotage.service.daemon import Daemon
from pilotage.service.daemon_threads import Threads
from pilotage.service.link.session import LinkState
from pilotage.service.link.telemetry import Sensors
from pilotage.service.localization.camera import Camera
from pilotage.service.localization.records import Estimate, GnssAgreement, Place, Reason, Status
from pilotage.service.report.advice import ADVICE
from pilotage.service.status import publisher
from pilotage.service.status.health import health, metrics, state_of
from pilotage.service.status.scene import Scene
from pilotage.service.status.snapshot import Snapshot, Tally
from prometheus_client.parser import text_string_to_metric_families

DEADLINE_S = 60
FEEDING = LinkState("ArduPilot", True, False, "healthy", "ODOMETRY", True, "gnss")
LOST = Estimate(0.0, Status.NONE, reason=Reason.NO_TEXTURE)


def fix(pack, east_m=20.0):
    place = Place(*pack.frame.to_geodetic(east_m, -30.0), 3.2)
    return Estimate(0.0, Status.FIX, place, heading_deg=40.0, gnss=GnssAgreement(gap_m=1.5))


def until(condition):
    deadline_s = time.monotonic() + DEADLINE_S
    while not (result := condition()):
        assert time.monotonic() < deadline_s
        time.sleep(0.1)
    return result


class Aircraft:
    name = "the script"
    turned_s = property(lambda _: time.monotonic())

    def __init__(self, pack, port=0):
        self.pack, self.estimate, self.lack, self.published = pack, fix(pack), None, 0
        config = Config(
            version=1,
            mode="failover",
            map="m",
            camera={"source": "/dev/video0", "calibration": "c"},
            link={"address": "/dev/x"},
            status={"port": port, "names": ["Drone.lan"]},
        )
        self.daemon = Daemon(config, self, Camera.from_hfov(64, 48, 75), self, self)

    @contextmanager
    def flying(self):
        with Threads() as threads:
            threads.start("daemon", self.daemon.run)
            yield self

    def keeps_publishing(self):
        before = self.published
        return until(lambda: self.published > before + 10)

    @property
    def address(self):
        return "127.0.0.1", urlsplit(until(lambda: self.daemon.page.url)).port

    def get(self, path, method="GET", **headers):
        with closing(http.client.HTTPConnection(*self.address, timeout=DEADLINE_S)) as client:
            client.request(method, path, headers=headers)
            reply = client.getresponse()
            return reply.status, reply.read()

    def frames(self, stop):
        noise = np.random.default_rng(0)
        while not stop.wait(0.04):
            yield Frame(time.monotonic(), noise.integers(0, 9000, (48, 64), np.uint16))

    def publish(self, estimate):
        self.published += 1

    def track(self, observation):
        return self.estimate

    def search_request(self):
        return None

    def run(self, stop):
        stop.wait()

    def sensors(self, time_s):
        return Sensors()

    def state(self):
        return FEEDING

    def waiting_for(self):
        return self.lack


@pytest.fixture(scope="module")
def flown(pack):
    with Aircraft(pack).flying() as aircraft:
        yield aircraft


@pytest.fixture
def aircraft(flown, pack):
    flown.estimate, flown.lack = fix(pack), None
    until(lambda: flown.get("/health")[0] == 200)
    return flown


def samples(text):
    families = text_string_to_metric_families(text)
    return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}


def test_health_has_a_status_code_for_monitors(aircraft, pack):
    found = json.loads(aircraft.get("/health")[1])
    assert (found["state"], found["position"]["lat_deg"]) == ("tracking", fix(pack).place.lat_deg)
    assert aircraft.get("/health", "HEAD") == (200, b"")
    assert samples(aircraft.get("/metrics")[1].decode())[("pilotage_sigma_meters",)] == 3.2

    aircraft.estimate = LOST
    until(lambda: aircraft.get("/health")[0] == 503)
    found = json.loads(aircraft.get("/health")[1])
    assert (found["position"], found["refusal"]["reason"]) == (None, "no_texture")


def test_it_answers_only_to_its_own_names_and_changes_nothing(aircraft):
    for host in ("localhost:8470", "192.0.2.7", "[::1]:80", "drone.lan.", socket.gethostname()):
        assert aircraft.get("/health", Host=host)[0] == 200
    for host in ("elsewhere.invalid", "127.0.0.1.elsewhere.invalid:8470", "[", ""):
        assert aircraft.get("/health", Host=host)[0] == 403
    assert aircraft.get("/server.py")[0] == aircraft.get("/../config.py")[0] == 404
    assert aircraft.get("/", "POST")[0] == 501


def test_slow_and_greedy_clients_cost_the_daemon_nothing(aircraft):
    """Its own process serves none of them, and so goes on while the server is stopped dead."""
    page = aircraft.daemon.page
    with ExitStack() as stack:
        for request in [b"GET /hea", b"GET /map.jpg HTTP/1.0\r\n\r\n"] * 10:
            stack.enter_context(socket.create_connection(aircraft.address)).sendall(request)
        asked = [json.loads(aircraft.get("/page.json")[1])["camera"]["picture"] for _ in range(60)]
        assert len(set(asked)) < len(asked) / 2  # repeated, not made for each client
        assert aircraft.keeps_publishing()
        page._server.send_signal(signal.SIGSTOP)
        assert aircraft.keeps_publishing()
        assert aircraft.daemon.stuck() is None
        page._server.send_signal(signal.SIGCONT)
    until(lambda: aircraft.get("/health")[0] == 200)


def test_a_busy_port_or_a_dead_server_stops_only_the_page_and_not_for_good(
    pack, monkeypatch, caplog
):
    monkeypatch.setattr(publisher, "_RETRY_S", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        with Aircraft(pack, taken.getsockname()[1]).flying() as aircraft:
            assert aircraft.keeps_publishing()
            assert caplog.text.count("Address already in use") == 1
            taken.close()
            until(lambda: aircraft.get("/health")[0] == 200)
            first = aircraft.daemon.page._server
            first.kill()
            until(lambda: aircraft.daemon.page._server is not first)
            until(lambda: aircraft.get("/map.jpg")[0] == 200)
        until(lambda: aircraft.daemon.page._server.poll() is not None)


def test_the_page_in_a_browser(aircraft, browser, pack, markup, monkeypatch):
    browser.open(aircraft.daemon.page.url, 390)
    until(lambda: browser.text("h1") == "Tracking")
    until(lambda: browser.ask("ground.naturalWidth && camera.naturalWidth"))
    assert (browser.text("#sigma"), browser.text("#gap")) == ("3.2 m", "1.5 m")
    assert f"{markup}.pack" in browser.text("#checks")
    assert browser.text("#credit") == f"© {markup}"
    asked = browser.ask("performance.getEntriesByType('resource').map(entry => entry.name)")
    assert all(url.startswith(aircraft.daemon.page.url) for url in asked)

    aircraft.estimate = replace(fix(pack), gnss=GnssAgreement(gap_m=80.0, alarm=np.True_))
    until(lambda: browser.text("h1") == "GNSS disagrees")
    aircraft.estimate = LOST
    until(lambda: ADVICE[Reason.NO_TEXTURE].cure in browser.text("#notices"))
    assert browser.ask("getComputedStyle(aircraft).display") == "none"
    aircraft.lack = markup
    until(lambda: browser.text("#notices") == f"Waiting for {markup}")
    browser.assert_sound()

    aircraft.estimate, aircraft.lack = fix(pack), None
    with monkeypatch.context() as patch:
        old = aircraft.daemon.snapshot()
        patch.setattr(aircraft.daemon.page, "_snapshot", lambda: replace(old, time_s=0.0))
        until(lambda: "Daemon not reporting" in browser.text("header"))
        assert browser.ask("document.body.className") == "stale"
        assert aircraft.get("/health")[0] == aircraft.get("/metrics")[0] == 503
    until(lambda: browser.text("h1") == "Tracking")
    browser.driver.set_network_conditions(offline=True, latency=0, throughput=0)
    try:
        until(lambda: "No connection for" in browser.text("header"))
    finally:
        browser.driver.delete_network_conditions()
        browser.open("about:blank")


def snapshot(pack, estimate, fixed_s=99.0, link=FEEDING, **changes):
    return Snapshot(100.0, "feed", estimate, Tally(fixed_s=fixed_s), link, pack, **changes)


def test_each_state_and_what_it_claims(pack):
    coasting = replace(fix(pack), status=Status.COASTING, reason=Reason.NO_MATCH)
    assert state_of(snapshot(pack, coasting)) == "tracking"
    assert state_of(snapshot(pack, coasting, 90.0)) == "coasting"
    assert state_of(snapshot(pack, coasting, 90.0, LinkState(parked=True))) == "on_the_ground"
    assert not health(snapshot(pack, fix(pack), waiting_for=("a heartbeat",)))["healthy"]
    stuck = snapshot(pack, fix(pack), stuck="the localizer")
    assert (health(stuck)["healthy"], health(stuck)["position"]) == (False, None)
    assert ("pilotage_sigma_meters",) not in samples(metrics(stuck))


def test_metrics_count_and_the_manual_lists_them_all(pack):
    seen = snapshot(pack, LOST)
    for estimate, latency_s in ((fix(pack), 0.004), (LOST, 0.03), (LOST, 2.0)):
        seen.tally.add(estimate, 0.0, latency_s)
    found = samples(metrics(seen))
    assert found["pilotage_refusals_total", "no_texture"] == 2
    buckets = [found["pilotage_tracking_seconds_bucket", le] for le in ("0.005", "1.0", "+Inf")]
    assert buckets == [1, 2, 3]

    manual = (Path(__file__).parents[2] / "docs/status.md").read_text()
    names = [family.name for family in text_string_to_metric_families(metrics(seen))]
    assert [name for name in (*names, *health(seen)) if f"`{name}" not in manual] == []


def test_gnss_from_the_other_side_of_the_earth_leaves_the_map_in_view(pack):
    shown = Scene().describe(snapshot(pack, LOST, receiver=Place(0.0, 98.0, 1.0)))["map"]
    assert (shown["receiver_px"], shown["scale"][0]) == (None, "50 m")


def test_the_map_follows_the_aircraft_and_its_trail_breaks_where_it_was_lost(pack):
    scene, pictures = Scene(), []
    for second, estimate in enumerate([LOST, fix(pack, 0), LOST, fix(pack, 30), fix(pack, 170)]):
        shown = scene.describe(replace(snapshot(pack, estimate), time_s=second))["map"]
        pictures.append(shown["picture"])
    assert pictures[1] == pictures[3] != pictures[4]
    assert shown["aircraft_px"] == pytest.approx([320, 320], abs=0.1)
    assert (shown["trail"].count("M"), shown["trail"].count("L")) == (2, 1)
