"""Does the camera give fresh, usable frames of the calibrated size?"""

import statistics
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from ...engines.arrays import Image
from ...engines.errors import InputError
from ..cameras.opening import open_camera
from ..cameras.source import FrameSource
from ..config import Config
from ..daemon_threads import Threads
from ..flightlog.camera_file import read_camera
from ..localization.camera import Camera
from ..localization.frame import Frame
from ..localization.records import Attitude
from .finding import Finding, Grade

_WATCH_S = 2.0
_LEAST_RATE_HZ = 4.5  # a camera that is sold as 5
_USUAL_SIZE_PX = 1280, 720


@dataclass
class Sample:
    times_s: list[float] = field(default_factory=list)
    ages_s: list[float] = field(default_factory=list)
    image: Image | None = None  # the last, by when the exposure has settled
    changes: bool = False


def check_camera(config: Config, timeout_s: float) -> Iterator[Finding]:
    camera = None
    try:
        camera = read_camera(config.camera.calibration)
        yield _lens(camera)
    except InputError as error:
        yield Finding(Grade.FAILURE, "lens", f"{error} `pilotage calibrate lens` writes it.")
    try:
        source = open_camera(config.camera.source, camera or Camera.from_hfov(*_USUAL_SIZE_PX, 90))
    except InputError as error:
        yield Finding(Grade.FAILURE, "camera", str(error))
        return
    sample = _watch(source, timeout_s)
    if sample.image is None:
        why = source.fault or f"none came in {timeout_s:g} s. Check it, or raise --timeout"
        yield Finding(Grade.FAILURE, "camera", f"No frames from {source.name}: {why}.")
    else:
        yield from judge_frames(config, camera, sample)


def judge_frames(config: Config, camera: Camera | None, sample: Sample) -> Iterator[Finding]:
    image, times_s = sample.image, sample.times_s
    assert image is not None
    height_px, width_px = image.shape[:2]
    rate_hz = (len(times_s) - 1) / max(times_s[-1] - times_s[0], 1e-3)
    age_ms = 1000 * statistics.median(sample.ages_s) + config.camera.delay_ms
    seen = f"{width_px}x{height_px}, {8 * image.itemsize} bit, {rate_hz:.0f} Hz"
    grade, text = Grade.FAILURE, ""
    if camera and (width_px, height_px) != (camera.width_px, camera.height_px):
        text = (
            f"The calibration is for {camera.width_px}x{camera.height_px}. Calibrate at this "
            "size, or make the camera give that one."
        )
    elif rate_hz < _LEAST_RATE_HZ:
        text = "5 Hz is the least. Lower the size, shorten the exposure, or use a USB 3 port."
    elif camera and not Frame(image, camera, Attitude(0.0, 0.0, None)).has_texture():
        grade, text = Grade.WARNING, "The picture is blank. Take the cap off, or lift the aircraft."
    elif not sample.changes:
        text = "Every frame is the same. Restart the camera, and turn off any test pattern."
    elif age_ms > config.link.delay_ms:
        grade = Grade.WARNING
        text = (
            f"Frames are {age_ms:.0f} ms old, which is more than link.delay_ms, so positions are "
            "extrapolated. Lower the size or the stream's buffering."
        )
    else:
        grade = Grade.OK
    yield Finding(grade, "camera", f"{seen}. {text}".strip())
    if config.mount.type == "fixed" and not config.camera.delay_ms:
        text = "camera.delay_ms is 0. After a shadow flight, run `pilotage calibrate mount`."
        yield Finding(Grade.WARNING, "mount", text)


def _lens(camera: Camera) -> Finding:
    if not any(camera.distortion):
        text = "No distortion is given. Measure it with `pilotage calibrate lens`."
        return Finding(Grade.WARNING, "lens", text)
    return Finding(Grade.OK, "lens", f"{camera.model}, focal length {camera.fx_px:.0f} px.")


def _watch(source: FrameSource, timeout_s: float) -> Sample:
    sample, started = Sample(), threading.Event()

    def capture(stop: threading.Event) -> None:
        for frame in source.frames(stop):
            sample.ages_s.append(time.monotonic() - frame.time_s)
            sample.times_s.append(frame.time_s)
            if sample.image is not None and not sample.changes:
                sample.changes = not np.array_equal(sample.image, frame.image)
            sample.image = frame.image
            started.set()

    with Threads() as threads:
        threads.start("camera", capture)
        if started.wait(timeout_s):
            threads.stop.wait(_WATCH_S)
    return sample
