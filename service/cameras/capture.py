"""V4L2 devices and network streams, through OpenCV."""

import os
import threading
import time
from collections.abc import Callable
from pathlib import Path

import cv2

from ...engines.arrays import Image
from .live import CameraFault, Connection
from .source import Frame
from .stamps import StreamClock, driver_time_s

_RETRY_S = 0.01
_GIVE_UP_S = 1.0  # of failed reads, before reopening
_BACKLOG_S = 0.5  # opening a stream buffers frames, which then come in a rush
_LEAST_RAW_FPS = 15.0
_STREAM_OPTIONS = [
    *(cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, 5000, cv2.CAP_PROP_READ_TIMEOUT_MSEC, 1500),
    *(cv2.CAP_PROP_N_THREADS, 1),  # each further thread of the decoder holds a frame back
]


def device_frames(
    device: str, size_px: tuple[int, int], sixteen_bit: bool, stop: threading.Event
) -> Connection:
    os.environ.setdefault("OPENCV_VIDEOIO_V4L_SELECT_TIMEOUT", "3")  # else a silence costs 10 s
    capture = cv2.VideoCapture(device, cv2.CAP_V4L2)
    try:
        if not capture.isOpened():
            raise CameraFault(_why_closed(device))
        _choose_format(capture, size_px, sixteen_bit)
        yield from _read(capture, driver_time_s, 0.0, stop)
    finally:
        capture.release()


def stream_frames(url: str, stop: threading.Event) -> Connection:
    capture = cv2.VideoCapture(url, cv2.CAP_FFMPEG, _STREAM_OPTIONS)
    try:
        if not capture.isOpened():
            raise CameraFault("it does not open. Check the address, path, password and network")
        # FFmpeg invents the stamps of MJPEG over HTTP.
        stamper = (lambda _, arrival_s: arrival_s) if url.startswith("http") else StreamClock()
        yield from _read(capture, stamper, _BACKLOG_S, stop)
    finally:
        capture.release()


def _choose_format(capture: cv2.VideoCapture, size_px: tuple[int, int], sixteen_bit: bool) -> None:
    sides = dict(zip((cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT), size_px, strict=True))

    def ask_for(pixel_format: int | None) -> None:
        if pixel_format:
            capture.set(cv2.CAP_PROP_FOURCC, pixel_format)
        for side, length_px in sides.items():
            capture.set(side, length_px)

    if sixteen_bit:
        ask_for(y16 := cv2.VideoWriter.fourcc(*"Y16 "))
        if capture.get(cv2.CAP_PROP_FOURCC) != y16:
            raise CameraFault('it has no 16 bit format. Name the device without "y16:"')
        capture.set(cv2.CAP_PROP_CONVERT_RGB, 0)
        return
    ask_for(None)
    # Over USB 2, large pictures come at speed only as JPEG. A camera without it stays as it is.
    fits = all(capture.get(side) == length_px for side, length_px in sides.items())
    if not fits or 0 < capture.get(cv2.CAP_PROP_FPS) < _LEAST_RAW_FPS:
        ask_for(cv2.VideoWriter.fourcc(*"MJPG"))


def _why_closed(device: str) -> str:
    if not Path(device).exists():
        return "there is no such device. Plug it in, or look for its name in /dev/v4l/by-id/"
    if not os.access(device, os.R_OK | os.W_OK):
        return "permission denied. Add this user to the group video"
    return 'it is in use or cannot capture. Stop whatever has it open; a CSI camera is "csi:0"'


def _read(
    capture: cv2.VideoCapture,
    stamper: Callable[[float, float], float],
    backlog_s: float,
    stop: threading.Event,
) -> Connection:
    opened_s = read_s = time.monotonic()
    while not stop.is_set():
        grabbed, arrival_s = capture.grab(), time.monotonic()
        image = _decode(capture) if grabbed else None
        if image is not None:
            read_s = arrival_s
            time_s = stamper(capture.get(cv2.CAP_PROP_POS_MSEC) / 1000, arrival_s)
            if arrival_s - opened_s >= backlog_s:
                yield Frame(time_s, image)
        elif arrival_s - read_s > _GIVE_UP_S:
            raise CameraFault("it has gone silent. Check its cable and power")
        else:
            stop.wait(_RETRY_S)


def _decode(capture: cv2.VideoCapture) -> Image | None:
    try:
        decoded, image = capture.retrieve()
    except cv2.error:  # an empty MJPEG buffer from a USB camera
        return None
    return image if decoded else None
