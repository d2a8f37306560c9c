"""A video file played in real time, as if it were the camera."""

import threading
import time
from collections.abc import Iterator
from pathlib import Path

import cv2

from ...engines.errors import InputError
from ..localization.camera import Camera
from .source import Frame

_MAX_FAILURES = 30  # OpenCV reports a damaged frame and the end of the file alike
_DEFAULT_FPS = 30.0


class VideoFile:
    def __init__(self, path: Path, camera: Camera) -> None:
        self.name = str(path)
        self.fault: str | None = None  # a file that opens has none
        if not path.is_file():
            raise InputError(
                f"There is no video file {path}. Set camera.source to a video, a device such as "
                '"/dev/video0", or a URL.'
            )
        self._capture = cv2.VideoCapture(self.name, cv2.CAP_FFMPEG)
        if not self._capture.isOpened():
            raise InputError(f"{path} cannot be read as a video. Convert it to MP4 or AVI.")
        width_px = round(self._capture.get(cv2.CAP_PROP_FRAME_WIDTH))
        height_px = round(self._capture.get(cv2.CAP_PROP_FRAME_HEIGHT))
        if (width_px, height_px) != (camera.width_px, camera.height_px):
            raise InputError(
                f"{path} is {width_px}x{height_px}, but the calibration is for "
                f"{camera.width_px}x{camera.height_px}. Set camera.calibration to this camera's."
            )

    def frames(self, stop: threading.Event) -> Iterator[Frame]:
        capture = self._capture
        fps = capture.get(cv2.CAP_PROP_FPS)
        period_s = 1 / (fps if 0 < fps < 1000 else _DEFAULT_FPS)
        start_s, played_s, failures = time.monotonic(), -period_s, 0
        try:
            while failures < _MAX_FAILURES:
                read, image = capture.read()
                failures = 0 if read else failures + 1
                if not read:
                    continue
                # The file's own times, where it has them: phones vary their frame rate.
                stamp_s = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                played_s = stamp_s if stamp_s > played_s else played_s + period_s
                if stop.wait(start_s + played_s - time.monotonic()):
                    return
                yield Frame(start_s + played_s, image)
        finally:
            capture.release()
