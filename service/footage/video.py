"""A video file, read as fast as it decodes."""

import math
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import cv2

from ...engines.arrays import Image
from ...engines.errors import InputError
from ..cameras.opening import silence_opencv
from .lens import Size

SUFFIXES = {".mp4", ".mov", ".m4v", ".avi", ".mkv", ".mts", ".ts", ".webm"}

_MAX_FAILURES = 30  # OpenCV reports a damaged frame and the end of the file alike
_USUAL_PERIOD_S = 1 / 30
_SMALLEST_PX = 32


@dataclass(frozen=True)
class Video:
    path: Path
    size_px: Size  # upright, as a player shows it
    period_s: float
    duration_s: float  # 0 if the file does not say

    @classmethod
    def open(cls, path: Path) -> "Video":
        silence_opencv()
        with _capture(path) as capture:
            _, image = capture.read()
            rate_hz, count = capture.get(cv2.CAP_PROP_FPS), capture.get(cv2.CAP_PROP_FRAME_COUNT)
        if image is None or min(image.shape[:2]) < _SMALLEST_PX:
            raise InputError(
                f"{path} cannot be read as a video. Copy it again, or convert it to H.264 in MP4."
            )
        period_s = 1 / rate_hz if 0 < rate_hz < 1000 else _USUAL_PERIOD_S
        return cls(path, (image.shape[1], image.shape[0]), period_s, max(count, 0) * period_s)

    def count(self, period_s: float) -> int:
        """About how many frames `frames` gives."""
        return math.ceil(self.duration_s / self._step_s(period_s) - 1e-6)

    def frames(self, period_s: float, size_px: Size) -> Generator[tuple[float, Image], None, None]:
        """Grey frames about that far apart, with their seconds from the start."""
        time_s, due_s, failures = -self.period_s, 0.0, 0
        with _capture(self.path) as capture:
            while failures < _MAX_FAILURES:
                failures = 0 if capture.grab() else failures + 1
                if failures:
                    continue
                # The file's own times, where it has them: phones vary their frame rate.
                stamp_s = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                time_s = stamp_s if stamp_s > time_s else time_s + self.period_s
                if (
                    time_s > due_s - self.period_s / 2
                    and (image := capture.retrieve()[1]) is not None
                ):
                    due_s = time_s + self._step_s(period_s)
                    yield time_s, _grey(image, size_px)

    def _step_s(self, period_s: float) -> float:
        return max(round(period_s / self.period_s), 1) * self.period_s


@contextmanager
def _capture(path: Path) -> Iterator[cv2.VideoCapture]:
    # In full, or FFmpeg would take a name with a colon for an address.
    capture = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)
    try:
        capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
        yield capture
    finally:
        capture.release()


def _grey(image: Image, size_px: Size) -> Image:
    grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    return cv2.resize(grey, size_px, interpolation=cv2.INTER_AREA)
