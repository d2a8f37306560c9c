"""A video file, read as fast as it decodes."""

import math
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path

import cv2

from ...engines.arrays import Image
from ...engines.errors import InputError
from ..cameras.opening import silence_opencv
from ..cameras.video_file import frame_period_s, grab_frames, open_video
from .lens import Size

SUFFIXES = {".mp4", ".mov", ".m4v", ".avi", ".mkv", ".mts", ".ts", ".webm"}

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
        with open_video(path) as capture:
            _, image = capture.read()
            period_s, count = frame_period_s(capture), capture.get(cv2.CAP_PROP_FRAME_COUNT)
        if image is None or min(image.shape[:2]) < _SMALLEST_PX:
            raise InputError(
                f"{path} cannot be read as a video. Copy it again, or convert it to H.264 in MP4."
            )
        return cls(path, (image.shape[1], image.shape[0]), period_s, max(count, 0) * period_s)

    def count(self, period_s: float) -> int:
        """About how many frames `frames` gives."""
        return math.ceil(self.duration_s / self._step_s(period_s) - 1e-6)

    def frames(self, period_s: float, size_px: Size) -> Generator[tuple[float, Image], None, None]:
        """Grey frames about that far apart, with their seconds from the start."""
        due_s = 0.0
        with open_video(self.path) as capture:
            for time_s in grab_frames(capture):
                if (
                    time_s > due_s - self.period_s / 2
                    and (image := capture.retrieve()[1]) is not None
                ):
                    due_s = time_s + self._step_s(period_s)
                    yield time_s, _grey(image, size_px)

    def _step_s(self, period_s: float) -> float:
        return max(round(period_s / self.period_s), 1) * self.period_s


def _grey(image: Image, size_px: Size) -> Image:
    grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    return cv2.resize(grey, size_px, interpolation=cv2.INTER_AREA)
