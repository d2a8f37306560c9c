"""The daemon's threads around a scripted localizer, and `pilotage run` around the real one."""

import logging
import queue
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import rasterio
from affine import Affine
from pilotage.engines.errors import InputError
from pilotage.maps.build import build_pack
from pilotage.maps.geodesy import MapFrame, distance_m
from pilotage.maps.pack import DamagedPack
from pilotage.maps.synthetic import ORIGIN_LAT_DEG, ORIGIN_LON_DEG, Season, World, write_geotiff
from pilotage.service import daemon, daemon_watch
from pilotage.service.cameras.source import Frame
from pilotage.service.config import Config
from pilotage.service.daemon_threads import Newest, Threads
from pilotage.service.demo.autopilot import Readings, SimulatedAutopilot
from pilotage.service.flightlog.camera_file import write_camera
from pilotage.service.flightlog.effects import Effects, SimulatedCamera
from pilotage.service.flightlog.ground import Ground
from pilotage.service.flightlog.render import Pose, Renderer
from pilotage.service.link.telemetry import Origin, Sensors
from pilotage.service.link.transport import UdpPort
from pilotage.service.link.wire import Firmware
from pilotage.service.localization.camera import Camera
from pilotage.service.localization.records import Estimate, Place, Status
from pilotage.service.weights import open_models

DEADLINE_S = 120
CAMERA = Camera.from_hfov(320, 240, 75)
PILOTAGE = [sys.executable, "-c", "from pilotage.service.cli.main import main; main()"]


def wait_until(condition):
    deadline_s = time.monotonic() + DEADLINE_S
    while not condition():
        assert time.monotonic() < deadline_s
        time.sleep(0.02)


class Script:
    """Plays the camera, the localizer and the link, and records what they were given."""

    name = "the script"
    pack = SimpleNamespace(damage=None, verified=True)

    def __init__(self):
        self.queued = queue.Queue()
        self.observations, self.published, self.adopted = [], [], []
        self.requests = 0
        self.may_finish_search = threading.Event()

    def show(self, shape=(240, 320)):
        """Repeats the frame until it is tracked, since any one of them may be overtaken."""
        before = len(self.observations)
        stamps_s = []

        def tracked():
            stamps_s.append(time.monotonic())
            self.queued.put(Frame(stamps_s[-1], np.zeros(shape, np.uint8)))
            exposures_s = {stamp_s - 0.03 for stamp_s in stamps_s}
            return [seen for seen in self.observations[before:] if seen.time_s in exposures_s]

        wait_until(tracked)
        return tracked()[0]

    def frames(self, stop):
        while not stop.wait(0.005):
            while not self.queued.empty():
                yield self.queued.get()

    def track(self, observation):
        self.observations.append(observation)
        return Estimate(observation.time_s, Status.NONE)

    def search_request(self):
        self.requests += 1
        return self.requests

    def search(self, request):
        self.may_finish_search.wait(DEADLINE_S)
        return f"result {request}"

    def adopt(self, result):
        self.adopted.append((result, threading.current_thread().name))

    def run(self, stop):
        stop.wait()

    @property
    def turned_s(self):
        return time.monotonic()

    def sensors(self, time_s):
        return Sensors()

    def publish(self, estimate):
        self.published.append(estimate)

    def waiting_for(self):
        return None

    def daemon(self):
        camera = {"source": "/dev/video0", "calibration": "camera.json", "delay_ms": 30}
        sections = {"camera": camera, "link": {"address": "/dev/x"}, "status": {"enabled": False}}
        config = Config(version=1, mode="feed", map="m", **sections)
        return daemon.Daemon(config, self, CAMERA, self, self)

    @contextmanager
    def running(self):
        with Threads() as threads:
            self.flown = self.daemon()
            threads.start("daemon", self.flown.run)
            yield self
            self.may_finish_search.set()


def test_only_the_newest_frame_waits():
    box = Newest()
    for item in (1, 2, 3):
        box.put(item)
    assert (box.take(), box.take()) == (3, None)


def test_tracking_goes_on_during_a_search_and_then_adopts_it():
    with Script().running() as script:
        for _ in range(3):
            assert script.show().image is not None
        assert (script.requests, script.adopted) == (1, [])
        script.may_finish_search.set()
        wait_until(lambda: script.adopted)
    assert script.adopted[0] == ("result 1", "tracking")
    assert len(script.published) == len(script.observations)


def test_a_wrong_sized_frame_and_a_silence_reach_the_localizer_as_no_image(caplog, monkeypatch):
    monkeypatch.setattr(daemon_watch, "_REVIEW_S", 0.02)
    with caplog.at_level(logging.INFO), Script().running() as script:
        wait_until(lambda: script.show((100, 200)) and "the script gives 200x100" in caplog.text)
        assert all(seen.image is None for seen in script.observations)
        assert script.show().image is not None
        caplog.clear()
        wait_until(lambda: "Waiting for frames from the script" in caplog.text)
        wait_until(lambda: all(seen.image is None for seen in script.observations[-3:]))
        assert script.show().image is not None
    assert (np.diff([seen.time_s for seen in script.observations]) > 0).all()


@pytest.mark.parametrize("part", ["frames", "track", "search", "run"])
def test_a_crash_in_any_thread_ends_the_daemon(part):
    def crash(*_):
        raise ZeroDivisionError

    script = Script()
    script.may_finish_search.set()
    setattr(script, part, crash)
    before = set(threading.enumerate())
    with pytest.raises(ZeroDivisionError):
        script.daemon().run()
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize("part", ["track", "search"])
def test_a_hung_thread_starves_the_watchdog_and_then_ends_the_daemon(part, monkeypatch):
    notes, script, released = [], Script(), threading.Event()
    monkeypatch.setattr(daemon_watch, "notify", lambda *lines: notes.append(lines))
    monkeypatch.setattr(daemon_watch, "_REVIEW_S", 0.02)
    monkeypatch.setattr(daemon, "_SEARCH_LIMIT_S", 1.0)
    setattr(script, part, lambda _: released.wait(DEADLINE_S) and Estimate(None, Status.NONE))
    with pytest.raises(daemon_watch.StuckError, match="search" if part == "search" else "localiz"):
        script.daemon().run()
    released.set()
    assert (notes[0], notes[1][1]) == (("READY=1",), "WATCHDOG=1")
    assert all(len(note) == 1 and "is stuck" in note[0] for note in notes[-10:])


@pytest.mark.parametrize("part", ["verifying", "track", "search"])
def test_a_damaged_pack_ends_the_positions_for_good_but_not_the_daemon(part):
    script, spoiled = Script(), threading.Event()

    def verifying():
        while not (part == "verifying" and spoiled.is_set()):
            yield 0.5
        raise DamagedPack(Path("site.pack"), "a bit has flipped")

    def read(reader, result):
        if part == reader and spoiled.is_set():
            raise DamagedPack(Path("site.pack"), "a bit has flipped")
        return result

    script.pack = SimpleNamespace(damage=None, verified=False, verifying=verifying)
    script.track = lambda seen: read("track", Estimate(seen.time_s, Status.FIX, Place(47, 8, 3)))
    script.search = lambda _: read("search", "result")
    with script.running():
        wait_until(lambda: script.published)
        assert script.published[0].place
        spoiled.set()
        wait_until(lambda: "a bit has flipped" in script.flown.state()[0])
        spoiled.clear()
        count = len(script.published) + 1
        wait_until(lambda: len(script.published) > count + 2)
    assert not any(estimate.place for estimate in script.published[count:])


def frames_kept(monkeypatch, camera_hz, picture_number=lambda index: index):
    """Those of ten seconds of frames that reach the tracking thread."""
    kept, script = [], Script()
    jitter_s = np.random.default_rng(0).uniform(-0.004, 0.004, 10 * camera_hz)
    script.frames = lambda _: (
        Frame(i / camera_hz + s, np.full((8, 8), picture_number(i), np.uint16))
        for i, s in enumerate(jitter_s)
    )
    monkeypatch.setattr(
        Newest, "put", lambda _, item: isinstance(item, Frame) and kept.append(item)
    )
    script.daemon().run()
    return kept


@pytest.mark.parametrize(
    ("camera_hz", "kept_hz"), [(10, 10), (25, 25), (30, 30), (50, 30), (60, 30)]
)
def test_frames_beyond_the_rate_limit_are_skipped(camera_hz, kept_hz, monkeypatch):
    assert len(frames_kept(monkeypatch, camera_hz)) == pytest.approx(10 * kept_hz, abs=2)


def test_a_slow_sensors_repeated_frames_are_skipped_but_a_freeze_gets_through(monkeypatch):
    kept = frames_kept(monkeypatch, 30, lambda index: min(index // 3, 50))
    numbers = [frame.image[0, 0] for frame in kept]
    assert numbers[:51] == list(range(51))
    assert 15 < len(numbers[51:]) < 22


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A map, and a long video of a hover at 100 m over (20 m east, 30 m south), facing 40."""
    folder, world = tmp_path_factory.mktemp("site"), World(1)
    imagery = write_geotiff(world, folder / "map.tif", 360)
    build_pack([imagery], folder / "site.pack", open_models(None), threads=1)
    write_camera(folder / "camera.json", CAMERA)
    ground = Ground(world.render(-150, 150, 500, 500, 0.6, Season.AUTUMN).bgr, 0.6, -150, 150)
    lens = SimulatedCamera(Renderer(ground, CAMERA), Effects())
    frames = [lens.capture(0.0, Pose(20, -30, 100, yaw_deg=40)) for _ in range(5)]
    for name, count in (("hover.avi", 5 * DEADLINE_S), ("short.avi", 3)):
        video = cv2.VideoWriter(str(folder / name), cv2.VideoWriter.fourcc(*"MJPG"), 5, (320, 240))
        for index in range(count):
            video.write(frames[index % len(frames)])
        video.release()
    return folder


@contextmanager
def pilotage_run(site, firmware, video="hover.avi"):
    hover, origin = Readings(0, 0, 40, 100), Origin(46.99, 7.99, 400)
    autopilot = SimulatedAutopilot(firmware, lambda _: hover, origin, time.monotonic() - 50)
    with closing(UdpPort("127.0.0.1", 0, listen=True)) as port, Threads() as threads:
        threads.start("autopilot", partial(autopilot.serve, port))
        (site / "run.toml").write_text(
            f'version = 1\nmode = "feed"\nmap = "site.pack"\n[camera]\nsource = "{video}"\n'
            f'calibration = "camera.json"\n[link]\naddress = "udpout:127.0.0.1:{port.port}"\n'
            "[status]\nport = 0\n"
        )
        command = [*PILOTAGE, "run", "--config", str(site / "run.toml")]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
            try:
                yield process, autopilot
            finally:
                process.kill()


@pytest.mark.parametrize(
    ("firmware", "number"), [(Firmware.ARDUPILOT, signal.SIGTERM), (Firmware.PX4, signal.SIGINT)]
)
def test_run_feeds_the_autopilot_from_a_video_and_stops_cleanly(site, firmware, number):
    with pilotage_run(site, firmware) as (process, autopilot):
        wait_until(lambda: len(autopilot.estimator.fused) >= 10 or process.poll() is not None)
        process.send_signal(number)
        log = process.communicate(timeout=DEADLINE_S)[1]
    assert process.returncode == 0, log
    assert f"Found {firmware}" in log
    assert "The live page is at http://127.0.0.1:" in log
    assert log.endswith("Stopped\n")
    true_deg = MapFrame(ORIGIN_LAT_DEG, ORIGIN_LON_DEG).to_geodetic(20.0, -30.0)
    assert max(distance_m(f.lat_deg, f.lon_deg, *true_deg) for f in autopilot.estimator.fused) < 3


@pytest.mark.parametrize(
    ("video", "status", "said"), [("short.avi", 0, "the end of"), ("none.avi", 2, "no video file")]
)
def test_run_ends_by_itself(site, video, status, said):
    with pilotage_run(site, Firmware.ARDUPILOT, video) as (process, _):
        log = process.communicate(timeout=DEADLINE_S)[1]
    assert (process.returncode, said in log, "Traceback" in log) == (status, True, False), log


def test_a_launch_point_off_the_map_is_refused(site):
    swapped = {"lat_deg": ORIGIN_LON_DEG, "lon_deg": ORIGIN_LAT_DEG, "altitude_m": 400}
    camera, link = {"source": "/dev/video0", "calibration": "c"}, {"address": "/dev/x"}
    config = Config(
        version=1, mode="feed", map=site / "site.pack", camera=camera, link=link, launch=swapped
    )
    with (
        pytest.raises(InputError, match="not on the map"),
        daemon.open_daemon(config, CAMERA, None),
    ):
        pass


def test_a_folder_of_packs_starts_on_the_one_under_the_launch_point(site, tmp_path):
    (tmp_path / "home.pack").symlink_to(site / "site.pack")
    with rasterio.open(shutil.copy(site / "map.tif", tmp_path), "r+") as raster:
        raster.transform = Affine(
            *raster.transform[:2], raster.transform.c + 5000, *raster.transform[3:6]
        )
    build_pack([tmp_path / "map.tif"], tmp_path / "away.pack", open_models(None), threads=1)
    launch = {"lat_deg": ORIGIN_LAT_DEG, "lon_deg": ORIGIN_LON_DEG, "altitude_m": 400}
    camera, link = {"source": "/dev/video0", "calibration": "c"}, {"address": "/dev/x"}
    config = Config(version=1, mode="feed", map=tmp_path, camera=camera, link=link, launch=launch)
    with daemon.open_daemon(config, CAMERA, Script()) as opened:
        assert opened.snapshot().pack.path.name == "home.pack"
