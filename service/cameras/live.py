"""A V4L2 device or a network stream, reopened for as long as it takes."""

import re
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator

import cv2

from ...engines.arrays import Image
from ..config import is_url
from ..localization.camera import Camera
from .source import Frame

_REOPEN_S = 0.5
_RETRY_S = 0.01
_GIVE_UP_S = 1.0  # of failed reads, before reopening
_TIMEOUTS = [cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, 5000, cv2.CAP_PROP_READ_TIMEOUT_MSEC, 1500]
_BACKLOG_S = 0.5  # opening a stream buffers frames, which then come in a rush
_MAX_DRIVER_AGE_S = 10.0
_STREAM_MEMORY_S = 10.0

Stamper = Callable[[float, float], float]  # the source's own stamp and the arrival, to a capture


def driver_time_s(stamp_s: float, arrival_s: float) -> float:
    """Most V4L2 drivers stamp on the monotonic clock, which hides any wait in their queue."""
    return stamp_s if 0 <= arrival_s - stamp_s < _MAX_DRIVER_AGE_S else arrival_s


class StreamClock:
    """Places RTP stamps by the promptest recent frame, so that one held up shows its true age."""

    def __init__(self) -> None:
        self._frames: deque[tuple[float, float]] = deque()  # stamp, arrival

    def __call__(self, stamp_s: float, arrival_s: float) -> float:
        frames = self._frames
        if frames and stamp_s <= frames[-1][0]:  # it restarted, or has no stamps
            frames.clear()
        frames.append((stamp_s, arrival_s))
        while arrival_s - frames[0][1] > _STREAM_MEMORY_S:
            frames.popleft()
        return stamp_s + min(arrival - stamp for stamp, arrival in frames)


class LiveCamera:
    def __init__(self, source: str, camera: Camera) -> None:
        self.name = re.sub(r"(?<=://).*@|\?.*", "", source)
        self._source = source
        self._camera = camera

    def frames(self, stop: threading.Event) -> Iterator[Frame]:
        while not stop.is_set():
            capture = self._open()
            try:
                if capture.isOpened():
                    yield from self._read(capture, stop)
            finally:
                capture.release()
            stop.wait(_REOPEN_S)

    def _open(self) -> cv2.VideoCapture:
        if is_url(self._source):
            return cv2.VideoCapture(self._source, cv2.CAP_FFMPEG, _TIMEOUTS)
        capture = cv2.VideoCapture(self._source, cv2.CAP_V4L2)
        capture.set(cv2.CAP_PROP_FRAME_WIDTH, self._camera.width_px)
        capture.set(cv2.CAP_PROP_FRAME_HEIGHT, self._camera.height_px)
        return capture

    def _stamper(self) -> Stamper:
        if not is_url(self._source):
            return driver_time_s
        if self._source.lower().startswith("rtsp"):
            return StreamClock()
        return lambda _, arrival_s: arrival_s  # FFmpeg invents the stamps of MJPEG over HTTP

    def _read(self, capture: cv2.VideoCapture, stop: threading.Event) -> Iterator[Frame]:
        stamper, read_s = self._stamper(), time.monotonic()
        usable_s = read_s + (_BACKLOG_S if is_url(self._source) else 0.0)
        while not stop.is_set():
            grabbed, arrival_s = capture.grab(), time.monotonic()
            image = _decode(capture) if grabbed else None
            if image is not None:
                read_s = arrival_s
                time_s = stamper(capture.get(cv2.CAP_PROP_POS_MSEC) / 1000, arrival_s)
                if arrival_s >= usable_s:
                    yield Frame(time_s, image)
            elif arrival_s - read_s > _GIVE_UP_S or stop.wait(_RETRY_S):
                return


def _decode(capture: cv2.VideoCapture) -> Image | None:
    try:
        decoded, image = capture.retrieve()
    except cv2.error:  # an empty MJPEG buffer from a USB camera
        return None
    return image if decoded else None
