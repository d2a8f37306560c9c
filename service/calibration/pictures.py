"""Pictures of the board, from files or from the camera itself."""

import logging
import math
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from ...engines.arrays import Image
from ...engines.errors import InputError
from ..cameras.opening import open_camera, silence_opencv
from ..cameras.source import Frame
from ..daemon_threads import Newest, Threads
from ..flightlog.folder import read_image
from ..footage.video import Video
from ..localization.camera import Camera

log = logging.getLogger(__name__)

MAX_PICTURES = 2000
_VIDEO_SAMPLES = 200
_LIVE_PERIOD_S = 0.3
_SUFFIXES = {".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".pgm", ".ppm", ".webp"}


def stored_pictures(paths: Sequence[Path]) -> Iterator[tuple[str, Image]]:
    """Each with its name. A path is a picture, a folder of pictures, or a video."""
    silence_opencv()
    files = []
    for path in paths:
        if not path.exists():
            raise InputError(f"There is no {path}. Name pictures, a folder of them, or a video.")
        files += sorted(filter(_is_picture, path.iterdir())) if path.is_dir() else [path]
    if len(files) > MAX_PICTURES:
        raise InputError(f"That is over {MAX_PICTURES} pictures. Forty good ones are enough.")
    for file in files:
        if file.suffix.lower() not in _SUFFIXES:
            yield from _video_pictures(file)
        elif (image := read_image(file)) is not None:
            yield str(file), image
        else:
            log.warning("%s is not a whole 8 or 16 bit picture, and is left out.", file)


def live_pictures(
    source: str, size_px: tuple[int, int], seconds: float
) -> Iterator[tuple[str, Image]]:
    camera = open_camera(source, Camera.from_hfov(*size_px, 90.0))  # only its size is used
    newest: Newest[Frame] = Newest()

    def capture(stop: threading.Event) -> None:
        for frame in camera.frames(stop):
            newest.put(frame)

    with Threads() as threads:
        threads.start("camera", capture)
        for _ in range(math.ceil(seconds / _LIVE_PERIOD_S)):
            if threads.stop.wait(_LIVE_PERIOD_S):
                return
            if (frame := newest.take()) is not None:
                yield camera.name, frame.image


def _is_picture(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES and not path.name.startswith(".")


def _video_pictures(path: Path) -> Iterator[tuple[str, Image]]:
    video = Video.open(path)
    period_s = video.duration_s / _VIDEO_SAMPLES if video.duration_s else _LIVE_PERIOD_S
    for _, image in video.frames(period_s, video.size_px):
        yield str(path), image
