"""A video file played in real time, as if it were the camera."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2

from ...engines.errors import InputError
from ..localization.camera import Camera
from .source import Frame

_MAX_FAILURES = 30  # OpenCV reports a damaged frame and the end of the file alike
_USUAL_RATE_HZ = 30.0


class VideoFile:
    def __init__(self, path: Path, camera: Camera) -> None:
        self.name, self._path = str(path), path
        self.fault: str | None = None  # a file that opens has none
        if not path.is_file():
            raise InputError(
                f"There is no video file {path}. Set camera.source to a video, a device such as "
                '"/dev/video0", or a URL.'
            )
        with open_video(path) as capture:
            if not capture.isOpened():
                raise InputError(f"{path} cannot be read as a video. Convert it to MP4 or AVI.")
            width_px = round(capture.get(cv2.CAP_PROP_FRAME_WIDTH))
            height_px = round(capture.get(cv2.CAP_PROP_FRAME_HEIGHT))
        if (width_px, height_px) != (camera.width_px, camera.height_px):
            raise InputError(
                f"{path} is {width_px}x{height_px}, but the calibration is for "
                f"{camera.width_px}x{camera.height_px}. Set camera.calibration to this camera's."
            )

    def frames(self, stop: threading.Event) -> Iterator[Frame]:
        with open_video(self._path) as capture:
            start_s = time.monotonic()
            for played_s in grab_frames(capture):
                if (image := capture.retrieve()[1]) is None:
                    continue
                if stop.wait(start_s + played_s - time.monotonic()):
                    return
                yield Frame(start_s + played_s, image)


@contextmanager
def open_video(path: Path) -> Iterator[cv2.VideoCapture]:
    """Its frames come upright, as a player shows them."""
    # In full, or FFmpeg would take a name with a colon for an address.
    capture = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)
    try:
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        yield capture
    finally:
        capture.release()


def frame_period_s(capture: cv2.VideoCapture) -> float:
    rate_hz = capture.get(cv2.CAP_PROP_FPS)
    return 1 / (rate_hz if 0 < rate_hz < 1000 else _USUAL_RATE_HZ)


def grab_frames(capture: cv2.VideoCapture) -> Iterator[float]:
    """Grabs each frame in turn, for the caller to retrieve, and gives its time in the film."""
    period_s = frame_period_s(capture)
    time_s, failures = -period_s, 0
    while failures < _MAX_FAILURES:
        failures = 0 if capture.grab() else failures + 1
        if not failures:
            # The file's own times, where it has them: phones vary their frame rate.
            stamp_s = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
            time_s = stamp_s if stamp_s > time_s else time_s + period_s
            yield time_s
