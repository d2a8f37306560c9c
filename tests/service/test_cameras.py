import threading
import time
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, islice

import cv2
import numpy as np
import pytest
from pilotage.engines.errors import InputError
from pilotage.service.cameras import live
from pilotage.service.cameras.live import CameraFault, LiveCamera
from pilotage.service.cameras.naming import Kind, parse_source
from pilotage.service.cameras.opening import open_camera
from pilotage.service.cameras.source import Frame
from pilotage.service.cameras.stamps import StreamClock, driver_time_s
from pilotage.service.localization.camera import Camera

CAMERA = Camera.from_hfov(64, 48, 70)


@pytest.fixture
def video(tmp_path):
    path = tmp_path / "clip.avi"
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 50, (64, 48))
    for index in range(10):
        writer.write(np.full((48, 64, 3), 20 * index, np.uint8))
    writer.release()
    return path


def numbers(frames):
    return [round(frame.image.mean() / 20) for frame in frames]


def test_a_video_plays_in_real_time_and_ends(video):
    frames = []
    for frame in open_camera(str(video), CAMERA).frames(threading.Event()):
        assert frame.time_s <= time.monotonic() + 1e-3
        frames.append(frame)
    assert numbers(frames) == list(range(10))
    assert np.diff([frame.time_s for frame in frames]) == pytest.approx(0.02)


def test_a_damaged_frame_costs_only_itself(video):
    data = video.read_bytes()
    start = [i for i in range(len(data)) if data.startswith(b"\xff\xd8", i)][4]
    end = data.index(b"\xff\xd9", start)
    video.write_bytes(data[:start] + bytes(end - start) + data[end:])
    frames = list(open_camera(str(video), CAMERA).frames(threading.Event()))
    assert numbers(frames) == [0, 1, 2, 3, 5, 6, 7, 8, 9]
    assert frames[-1].time_s - frames[0].time_s == pytest.approx(0.18)


def test_unusable_videos_are_refused(video, tmp_path):
    with pytest.raises(InputError, match="is 64x48, but the calibration is for 640x480"):
        open_camera(str(video), Camera.from_hfov(640, 480, 70))
    with pytest.raises(InputError, match="no video file"):
        open_camera(str(tmp_path / "absent.mp4"), CAMERA)
    (tmp_path / "empty.mp4").touch()
    with pytest.raises(InputError, match="cannot be read as a video"):
        open_camera(str(tmp_path / "empty.mp4"), CAMERA)


def test_a_device_is_reopened_after_unplugging(monkeypatch):
    # Absent, then a frame, a corrupt one and another before it is unplugged, then back.
    plugs = iter([None, [1, "corrupt", 2], [3]])
    released = []

    class Device:
        def __init__(self, *_):
            self.script = next(plugs)

        def isOpened(self):
            return self.script is not None

        def grab(self):
            return bool(self.script)

        def retrieve(self):
            if (number := self.script.pop(0)) == "corrupt":
                raise cv2.error("empty buffer")
            return True, np.full((48, 64), 20 * number, np.uint8)

        def release(self):
            released.append(self)

        set = get = staticmethod(lambda *_: 0.0)

    monkeypatch.setattr(cv2, "VideoCapture", Device)
    monkeypatch.setattr(live, "_REOPEN_S", 0.0)
    frames = open_camera("/dev/video7", CAMERA).frames(threading.Event())
    assert numbers(islice(frames, 3)) == [1, 2, 3]
    assert len(released) == 2


def test_a_stream_is_reopened_after_it_breaks(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    connections, seen = count(1), set()

    class Mjpeg(BaseHTTPRequestHandler):
        def do_GET(self):
            """Shows the connection's number until the client has seen it, then hangs up."""
            number = next(connections) % 12
            jpeg = cv2.imencode(".jpg", np.full((48, 64, 3), 20 * number, np.uint8))[1].tobytes()
            head = b"--f\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
            self.send_response(200)
            self.send_header("Content-Type", "multipart/x-mixed-replace;boundary=f")
            self.end_headers()
            with suppress(ConnectionError):
                while number not in seen:
                    self.wfile.write(head + jpeg + b"\r\n")
                    time.sleep(0.01)

    stop = threading.Event()
    deadline = threading.Timer(60, stop.set)
    with ThreadingHTTPServer(("127.0.0.1", 0), Mjpeg) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        deadline.start()
        camera = open_camera(f"http://127.0.0.1:{server.server_port}/stream", CAMERA)
        with closing(camera.frames(stop)) as frames:
            for frame in frames:
                seen.update(numbers([frame]))
                if len(seen) == 2:
                    break
        deadline.cancel()
        server.shutdown()
    assert len(seen) == 2


class Webcam:
    """Offers each format at one rate, and ignores a request for another, as V4L2 does."""

    def __init__(self, fps_by_format):
        self.fps = {cv2.VideoWriter.fourcc(*name): fps for name, fps in fps_by_format.items()}
        self.values = {cv2.CAP_PROP_FOURCC: next(iter(self.fps)), cv2.CAP_PROP_CONVERT_RGB: 1}

    def set(self, key, value):
        if key != cv2.CAP_PROP_FOURCC or value in self.fps:
            self.values[key] = value

    def get(self, key):
        fps = self.fps[self.values[cv2.CAP_PROP_FOURCC]]
        return fps if key == cv2.CAP_PROP_FPS else self.values.get(key, 0.0)

    def retrieve(self):
        dtype = np.uint8 if self.values[cv2.CAP_PROP_CONVERT_RGB] else np.uint16
        return True, np.full((48, 64), self.get(cv2.CAP_PROP_FPS), dtype)

    isOpened = grab = release = staticmethod(lambda: True)


@pytest.mark.parametrize(
    ("source", "formats", "fps", "dtype"),
    [
        ("/dev/video7", {"YUYV": 25, "MJPG": 60}, 25, np.uint8),
        ("/dev/video7", {"YUYV": 5, "MJPG": 30}, 30, np.uint8),
        ("/dev/video7", {"YUYV": 9}, 9, np.uint8),
        ("y16:/dev/video7", {"YU12": 60, "Y16 ": 9}, 9, np.uint16),
    ],
)
def test_a_device_is_asked_for_the_right_format(monkeypatch, source, formats, fps, dtype):
    monkeypatch.setattr(cv2, "VideoCapture", lambda *_: Webcam(formats))
    image = next(open_camera(source, CAMERA).frames(threading.Event())).image
    assert (image[0, 0], image.dtype) == (fps, dtype)


def test_late_frames_are_withheld_and_a_backlog_is_cleared_by_reconnecting(monkeypatch, caplog):
    monkeypatch.setattr(live, "_REOPEN_S", 0.0)
    monkeypatch.setattr(live, "_LATE_FOR_S", 0.0)
    connections = iter([[(0, 1), (5, 2), (0, 3)], [], [], [(0, 4)]])

    def connect(_):
        for age_s, number in next(connections):
            yield Frame(time.monotonic() - age_s, np.full((1, 1), 20 * number))
        raise CameraFault("unplugged")

    camera = LiveCamera("it", connect)
    assert numbers(islice(camera.frames(threading.Event()), 2)) == [1, 4]
    assert "a second late" in caplog.text and caplog.text.count("unplugged") == 1
    assert camera.fault is None


@pytest.mark.parametrize(
    ("text", "kind", "public"),
    [
        ("/dev/v4l/by-id/usb-cam:0", Kind.V4L2, "/dev/v4l/by-id/usb-cam:0"),
        ("Y16:/dev/video2", Kind.THERMAL, "/dev/video2"),
        (" csi:1@60 ", Kind.CSI, "csi:1@60"),
        ("gst: rtspsrc user-pw=secret ! decodebin", Kind.PIPELINE, "the pipeline from rtspsrc"),
        ("RTSP://admin:p@s/secret@cam.invalid:554/main", Kind.URL, "rtsp://cam.invalid:554"),
        ("rtsp://cam.invalid/user=admin_password=secret", Kind.URL, "rtsp://cam.invalid"),
        ("http://cam.invalid?password=my@secret", Kind.URL, "http://..."),
        ("rtsp:/admin:secret@cam.invalid", Kind.URL, "rtsp://cam.invalid"),
        ("v4l2src\u00a0! jpegdec", Kind.PIPELINE, "the pipeline from v4l2src"),
        ("clips/day 1.mp4", Kind.FILE, "clips/day 1.mp4"),
    ],
)
def test_sources_are_told_apart_and_named_without_their_passwords(text, kind, public):
    name = parse_source(text)
    assert (name.kind, name.public) == (kind, public)


@pytest.mark.parametrize(
    ("text", "cure"),
    [
        ("0", "/dev/video0"),
        ("csi:left", "csi:0"),
        ("y16:0", "y16:/dev/video0"),
        ("gst:", "from the source on"),
        ("gst:--help", "from the source on"),
        ("gst:v4l2src device='/dev", "Close the quote"),
        ("gst:v4l2src ! appsink drop=true", "Leave the sink off"),
    ],
)
def test_a_misspelled_source_gets_its_cure(text, cure):
    with pytest.raises(InputError, match=cure):
        open_camera(text, CAMERA)


def test_a_drivers_stamp_is_used_only_if_it_is_on_our_clock():
    assert driver_time_s(999.9, 1000.0) == 999.9
    assert driver_time_s(0.0, 1000.0) == driver_time_s(1.7e9, 1000.0) == 1000.0


def test_a_frame_held_up_by_the_network_shows_its_true_age():
    clock = StreamClock()
    times_s = [clock(*pair) for pair in [(0.0, 50.0), (0.1, 50.1), (0.2, 51.0), (0.3, 51.0)]]
    assert times_s == pytest.approx([50.0, 50.1, 50.2, 50.3], abs=1e-3)
    assert clock(0.0, 52.0) == 52.0


def test_a_slow_clock_is_followed_but_a_growing_backlog_is_not():
    for slowness, age_s in [(1.001, 0.0), (1.02, 1.8)]:
        clock = StreamClock()
        times_s = [clock(step / 10, step / 10 * slowness) for step in range(1001)]
        assert 100 * slowness - times_s[-1] == pytest.approx(age_s, abs=1e-3)
