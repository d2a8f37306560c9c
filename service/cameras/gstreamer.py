"""A GStreamer pipeline in a process of its own: PyPI's OpenCV has no GStreamer, and a driver
that hangs or crashes there can be ended and started again."""

import fcntl
import os
import re
import select
import shlex
import signal
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .gst_packets import OUTPUT_CAPS, Depayloader
from .live import CameraFault, Connection
from .source import Frame
from .stamps import StreamClock

LAUNCHER = "gst-launch-1.0"

_START_S = 15.0  # the first run also indexes the plug-ins
_SILENCE_S = 1.5
_SETTLE_S = 0.3  # the first frames are late, and there is no prompt one yet to show by how much
_POLL_S = 0.1
_END_S = 1.0
_PIPE_BYTES = 1 << 20
_MAX_REMARK_BYTES = 8192
_CSI_FPS = 30
_SECRET_PROPERTY = re.compile(r"(location|ur[il]|pw|pass|user|key|token|secret|auth)[\w-]*=", re.I)


def csi_pipeline(target: str, size_px: tuple[int, int]) -> str:
    """Through Argus, because V4L2 would give the sensor's raw Bayer pattern."""
    sensor, _, fps = target.partition("@")
    return (
        f"nvarguscamerasrc sensor-id={sensor} ! video/x-raw(memory:NVMM),width={size_px[0]},"
        f"height={size_px[1]},format=NV12,framerate={fps or _CSI_FPS}/1 ! "
        "nvvidconv ! video/x-raw,format=I420"
    )


def pipeline_frames(pipeline: str, stop: threading.Event) -> Connection:
    words = shlex.split(pipeline)
    depayloader, clock, remarks = Depayloader(), StreamClock(), b""
    with _launched(words) as (frames_fd, remarks_fd):
        open_fds, first_s, deadline_s = [frames_fd, remarks_fd], None, time.monotonic() + _START_S
        while not stop.is_set():
            ready = select.select(open_fds, [], [], _POLL_S)[0] if open_fds else []
            arrival_s = time.monotonic()
            if not open_fds or (frames_fd not in ready and arrival_s > deadline_s):
                raise CameraFault(_explain(remarks, words, ended=not open_fds))
            for fd in ready:
                if not (data := os.read(fd, _PIPE_BYTES)):
                    open_fds.remove(fd)
                elif fd == remarks_fd:
                    remarks = (remarks + data)[-_MAX_REMARK_BYTES:]
                else:
                    for stamp_s, image in depayloader.feed(data):
                        first_s, deadline_s = first_s or arrival_s, arrival_s + _SILENCE_S
                        time_s = clock(stamp_s, arrival_s)
                        if arrival_s - first_s >= _SETTLE_S:
                            yield Frame(time_s, image)


@contextmanager
def _launched(words: list[str]) -> Iterator[tuple[int, int]]:
    """Gives the descriptors of the frames and of what it prints. Argus prints to stdout."""
    frames_fd, sink_fd = os.pipe()
    with suppress(OSError):
        fcntl.fcntl(frames_fd, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    ending = (
        "! queue leaky=downstream max-size-buffers=1 ! videoconvert dither=none "
        f"! {OUTPUT_CAPS} ! rtpgstpay mtu=65000 ! rtpstreampay ! fdsink sync=false fd={sink_fd}"
    )
    try:
        process = subprocess.Popen(
            [LAUNCHER, "--quiet", "--no-fault", *words, *ending.split()],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[sink_fd],
            env={**os.environ, "LC_ALL": "C.UTF-8"},
        )
    except OSError as error:
        os.close(frames_fd)
        raise CameraFault(
            f"{LAUNCHER} does not start ({error.strerror}). Install gstreamer1.0-tools, "
            "gstreamer1.0-plugins-base and gstreamer1.0-plugins-good"
        ) from None
    finally:
        os.close(sink_fd)
    assert process.stdout
    try:
        yield frames_fd, process.stdout.fileno()
    finally:
        process.send_signal(signal.SIGINT)  # gently first, so that Argus gets its camera back
        os.close(frames_fd)
        with suppress(subprocess.TimeoutExpired):
            process.wait(_END_S)
        process.kill()
        with suppress(subprocess.TimeoutExpired):  # it may be stuck in a driver
            process.wait(_END_S)
        process.stdout.close()


def _explain(remarks: bytes, words: list[str], *, ended: bool) -> str:
    text = remarks.decode("utf-8", "replace")
    found = re.search(
        r"^(?:ERROR: |WARNING: erroneous pipeline: |Error generated\. )(.+)", text, re.M
    )
    said = found[1] if found else "it has ended" if ended else "it has gone silent"
    said = re.sub(r"from element \S*:(\S+): ", r"\1: ", said)
    if "not-negotiated" in text:
        said += " The size, rate or format is not on offer"
    # GStreamer quotes the property that it could not set, and the address that did not answer.
    for before, word in zip(["", *words], words, strict=False):
        if secret := _SECRET_PROPERTY.search(word):
            said = said.replace(word[secret.end() :] or "\0", "...")
        elif before.endswith("="):
            said = said.replace(word or "\0", "...")
    said = re.sub(r"\w+://\S+", "...", said)
    if words[0] == "nvarguscamerasrc":
        cure = "Check the ribbon cable, and run `sudo systemctl restart nvargus-daemon`"
    else:
        cure = f"Try it in {LAUNCHER} with `! fakesink` at its end"
    return f"{said.rstrip('.')[:300]}. {cure}"
