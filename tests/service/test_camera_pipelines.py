"""Against real GStreamer, and a real RTSP server on loopback."""

import shutil
import signal
import struct
import subprocess
import threading
import time
from contextlib import closing, contextmanager
from itertools import islice, pairwise

import numpy as np
import pytest
from pilotage.service.cameras import gstreamer
from pilotage.service.cameras.gst_packets import Depayloader
from pilotage.service.cameras.live import CameraFault
from pilotage.service.cameras.opening import open_camera
from pilotage.service.localization.camera import Camera

pytestmark = pytest.mark.skipif(not shutil.which("gst-launch-1.0"), reason="needs GStreamer")

CAMERA = Camera.from_hfov(64, 48, 70)
LIVE = "videotestsrc is-live=true ! video/x-raw,width=64,height=48,framerate=25/1"
SYSTEM_PYTHON = "/usr/bin/python3"  # the one that sees Debian's python3-gi
RTSP_IMPORTS = """
import gi
gi.require_versions({"Gst": "1.0", "GstRtspServer": "1.0"})
from gi.repository import GLib, Gst, GstRtspServer as Rtsp
"""
RTSP_SERVER = f"""{RTSP_IMPORTS}
import sys
Gst.init(None)
server, factory = Rtsp.RTSPServer(address="127.0.0.1", service=sys.argv[1]), Rtsp.RTSPMediaFactory()
factory.set_launch("( {LIVE},format=I420 ! jpegenc ! rtpjpegpay name=pay0 )")
role = "viewer,media.factory.access=true,media.factory.construct=true"
factory.add_role_from_structure(Gst.Structure.new_from_string(role))
auth, token = Rtsp.RTSPAuth(), Rtsp.RTSPToken()
token.set_string("media.factory.role", "viewer")
auth.add_basic(Rtsp.RTSPAuth.make_basic("pilot", "hunter2"), token)
server.set_auth(auth)
server.get_mount_points().add_factory("/main", factory)
server.attach(None)
print(server.get_bound_port(), flush=True)
GLib.MainLoop().run()
"""


@pytest.fixture
def stop():
    event = threading.Event()
    deadline = threading.Timer(90, event.set)
    deadline.start()
    yield event
    deadline.cancel()


@pytest.fixture
def launched(monkeypatch):
    processes, popen = [], subprocess.Popen

    def noting(*arguments, **options):
        processes.append(popen(*arguments, **options))
        return processes[-1]

    monkeypatch.setattr(subprocess, "Popen", noting)
    return processes


@contextmanager
def rtsp_server(port=0):
    if not shutil.which(SYSTEM_PYTHON) or subprocess.call([SYSTEM_PYTHON, "-c", RTSP_IMPORTS]):
        pytest.skip("needs python3-gi and gir1.2-gst-rtsp-server-1.0")
    command = [SYSTEM_PYTHON, "-c", RTSP_SERVER, str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            yield int(server.stdout.readline())
        finally:
            server.kill()


def fault_of(pipeline, stop):
    with pytest.raises(CameraFault) as caught:
        list(gstreamer.pipeline_frames(pipeline, stop))
    return str(caught.value)


@pytest.mark.parametrize(("name", "dtype"), [("gray8", "u1"), ("gray16-le", "<u2")])
def test_every_pixel_arrives_unchanged(tmp_path, monkeypatch, stop, name, dtype):
    monkeypatch.setattr(gstreamer, "_SETTLE_S", 0.0)
    # An odd width pads the rows, and the size takes several packets.
    padded = np.random.default_rng(0).integers(0, 60_000, (301, 404)).astype(dtype)
    (path := tmp_path / "one frame.raw").write_bytes(padded.tobytes())
    source = f"gst:filesrc location='{path}' ! rawvideoparse format={name} width=403 height=301"
    with closing(open_camera(source, CAMERA).frames(stop)) as frames:
        image = next(frames).image
    assert image.dtype == dtype and np.array_equal(image, padded[:, :403])


@pytest.mark.parametrize("layout", ["I420", "BGRx", "YUY2"])
def test_colour_comes_as_eight_bit_grey(stop, layout):
    with closing(open_camera(f"gst:{LIVE},format={layout}", CAMERA).frames(stop)) as frames:
        image = next(frames).image
    assert (image.shape, image.dtype) == ((48, 64), np.uint8) and image.std() > 40


def test_frames_that_waited_in_the_pipe_keep_their_capture_times(stop):
    with closing(open_camera(f"gst:{LIVE}", CAMERA).frames(stop)) as frames:
        list(islice(frames, 10))
        time.sleep(0.5)
        woke_s, waited = time.monotonic(), list(islice(frames, 6))
    assert waited[0].time_s < woke_s - 0.3
    assert all(later.time_s - one.time_s > 0.035 for one, later in pairwise(waited))


def test_a_pipeline_that_dies_or_hangs_is_replaced_and_none_is_left(stop, launched):
    with closing(open_camera(f"gst:{LIVE}", CAMERA).frames(stop)) as frames:
        for count, number in enumerate((signal.SIGKILL, signal.SIGSTOP), 1):
            next(frames)
            launched[-1].send_signal(number)
            while len(launched) == count:
                next(frames)
    assert all(process.poll() is not None for process in launched)


def test_faults_are_explained(stop, monkeypatch):
    assert 'no element "nosuchsrc"' in fault_of("nosuchsrc", stop)
    assert "it has ended" in fault_of("videotestsrc num-buffers=1", stop)
    assert "Resource not found" in fault_of("filesrc location=/nonexistent ! jpegdec", stop)
    monkeypatch.setattr(gstreamer, "LAUNCHER", "/nonexistent/gst-launch-1.0")
    assert "Install gstreamer1.0-tools" in fault_of(LIVE, stop)


@pytest.mark.parametrize("setting", ["pattern=rtsp://pilot:hunter2@host", "pattern = hunter2"])
def test_gstreamers_quotations_lose_their_secrets(stop, setting):
    fault = fault_of(f"videotestsrc {setting}", stop)
    assert "could not set property" in fault and "hunter2" not in fault


def test_the_csi_pipeline_is_well_formed(stop):
    """Argus exists only on a Jetson, so ordinary elements take the place of NVIDIA's two."""
    pipeline = gstreamer.csi_pipeline("1@20", (64, 48))
    for theirs, ours in [
        ("nvarguscamerasrc sensor-id=1", "videotestsrc is-live=true"),
        ("NVMM", "SystemMemory"),
        ("nvvidconv", "videoconvert"),
    ]:
        assert theirs in pipeline
        pipeline = pipeline.replace(theirs, ours)
    with closing(gstreamer.pipeline_frames(pipeline, stop)) as frames:
        assert next(frames).image.shape == (48, 64)


def test_stamps_run_on_when_rtps_counter_wraps():
    def packet(ticks, flags, body):
        return struct.pack(">HxB2xI4xBB6x", 20 + len(body), 0x80, ticks, flags, 0) + body

    caps = b"video/x-raw, format=(string)GRAY8, width=(int)4, height=(int)1"
    stream = packet(2**32 - 4500, 0x80, bytes([len(caps)]) + caps + b"abcd")
    stream += packet(4500, 0, b"efgh")
    reader = Depayloader()
    first, second = (frame for byte in stream for frame in reader.feed(bytes([byte])))
    assert second[0] - first[0] == pytest.approx(0.1)
    assert (first[1].tobytes(), second[1].tobytes()) == (b"abcd", b"efgh")


@pytest.mark.parametrize(
    "source", ["{}", "gst:rtspsrc location={} protocols=tcp latency=0 ! rtpjpegdepay ! jpegdec"]
)
def test_rtsp_survives_a_restart_and_keeps_its_password(stop, source, capfd, caplog, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with rtsp_server() as port:
        url = f"rtsp://pilot:hunter2@127.0.0.1:{port}/main"
        camera = open_camera(source.format(url), CAMERA)
        frames = camera.frames(stop)
        assert next(frames).image.shape[:2] == (48, 64)
    with rtsp_server(port), closing(frames):
        restarted_s = time.monotonic()
        assert any(frame.time_s > restarted_s and caplog.text for frame in frames)
        wrong = open_camera(source.format(url.replace("hunter2", "hunter22")), CAMERA)
        with pytest.raises(CameraFault, match=r"password|Unauthorized|authorized") as refusal:
            next(wrong._connect(stop))
    assert "hunter2" not in "".join([*capfd.readouterr(), caplog.text, str(refusal.value)])
