"""The running service: four threads around one localizer.

camera -> newest frame -> tracking -> link -> autopilot
                           ^    v
                           search
"""

import logging
import math
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from ..engines.arrays import Image
from ..maps.pack import MapPack
from .cameras.source import Frame, FrameSource
from .config import Config
from .daemon_threads import Newest, Threads
from .link.owner import Link
from .link.track import MAX_CARRY_S
from .localization.acquisition import SearchRequest, SearchResult
from .localization.camera import Camera
from .localization.localizer import Localizer
from .localization.records import Estimate, Observation, Status
from .weights import open_models

log = logging.getLogger(__name__)

_IDLE_S = 0.1
_REVIEW_S = 1.0
_REPEAT_S = 30.0  # an unchanged state is logged this often
_STALLED_S = 2.0


class Daemon:
    def __init__(
        self, config: Config, localizer: Localizer, camera: Camera, source: FrameSource, link: Link
    ) -> None:
        self._delay_s = config.camera.delay_ms / 1000
        self._localizer = localizer
        self._size_px = camera.width_px, camera.height_px
        self._source = source
        self._link = link
        self._frames: Newest[Frame] = Newest()
        self._requests: Newest[SearchRequest] = Newest()
        self._results: Newest[SearchResult] = Newest()
        self._searching = False
        # Written by the tracking thread, and read for the log.
        self._estimate = Estimate(None, Status.NONE)
        self._camera_fault: str | None = self._no_frames()
        self._turned_s = time.monotonic()

    def run(self, stop: threading.Event | None = None) -> None:
        """Until `stop` is set or the frames end. A crash in any thread is raised here."""
        with Threads(stop) as threads:
            threads.start("link", self._link.run)
            threads.start("search", self._search)
            threads.start("tracking", self._track)
            threads.start("camera", self._capture)
            self._report(threads.stop)

    def _report(self, stop: threading.Event) -> None:
        """Logs a state once it has lasted from one review to the next."""
        said = before = ""
        said_s = time.monotonic()
        while not stop.wait(_REVIEW_S):
            state, detail = self._state()
            if said != state == before or time.monotonic() - said_s >= _REPEAT_S:
                said, said_s = state, time.monotonic()
                log.info("%s%s", state, detail)
            before = state

    def _capture(self, stop: threading.Event) -> None:
        for frame in self._source.frames(stop):
            self._frames.put(frame)
        if not stop.is_set():
            log.info("Reached the end of %s", self._source.name)

    def _search(self, stop: threading.Event) -> None:
        while not stop.is_set():
            if (request := self._requests.take(_IDLE_S)) is not None:
                self._results.put(self._localizer.search(request))

    def _track(self, stop: threading.Event) -> None:
        last_frame_s, last_step_s, lag_s = time.monotonic(), -math.inf, 0.0
        while not stop.is_set():
            frame, now_s = self._frames.take(_IDLE_S), time.monotonic()
            self._turned_s = now_s
            if frame is not None:
                last_frame_s, time_s, image = now_s, frame.time_s, self._checked(frame.image)
                lag_s = min(now_s - time_s, _IDLE_S)  # silent steps must not outrun a slow camera
            elif now_s - last_frame_s >= MAX_CARRY_S:
                # The link has carried the last frame as far as it will; now the localizer coasts.
                time_s, image, self._camera_fault = now_s - lag_s, None, self._no_frames()
            else:
                continue
            if time_s > last_step_s:  # the first frame after a silence may be older than its end
                last_step_s = time_s
                self._step(time_s - self._delay_s, image)

    def _step(self, exposure_s: float, image: Image | None) -> None:
        if (result := self._results.take()) is not None:
            self._localizer.adopt(result)
            self._searching = False
        sensors = self._link.sensors(exposure_s)
        self._estimate = self._localizer.track(
            Observation(exposure_s, image, sensors.attitude, sensors.height, sensors.gnss)
        )
        self._link.publish(self._estimate)
        if not self._searching and (request := self._localizer.search_request()) is not None:
            self._searching = True
            self._requests.put(request)

    def _checked(self, image: Image) -> Image | None:
        size_px = image.shape[1::-1]
        if size_px == self._size_px:
            self._camera_fault = None
            return image
        wanted, got = ("x".join(map(str, size)) for size in (self._size_px, size_px))
        self._camera_fault = f"frames of {wanted}, as calibrated: {self._source.name} gives {got}"
        return None

    def _no_frames(self) -> str:
        return f"frames from {self._source.name}: check that it is connected and not in use"

    def _state(self) -> tuple[str, str]:
        """A line for the log: the part that is news when it changes, and the part that is not."""
        estimate = self._estimate
        waits = [self._link.waiting_for(), self._camera_fault]
        if time.monotonic() - self._turned_s > _STALLED_S:
            waits.append("the localizer, which is stuck on a frame")
        if any(waits):
            return "Waiting for " + "; and for ".join(filter(None, waits)), ""
        if estimate.place is None:
            reason = estimate.reason.value if estimate.reason else "starting"
            return "Waiting for a match with the map", f" (last frame: {reason})"
        place = estimate.place
        where = f"{place.lat_deg:.6f}, {place.lon_deg:.6f}, sigma {place.sigma_m:.1f} m"
        gap = "" if estimate.gnss.gap_m is None else f", {estimate.gnss.gap_m:.1f} m from GNSS"
        return "Located", f" at {where}{gap} ({estimate.status.value})"


@contextmanager
def open_daemon(config: Config, camera: Camera, source: FrameSource) -> Iterator[Daemon]:
    """Loads the models and the map. No port is opened until the daemon runs."""
    models = open_models(config.models)
    with MapPack.open(config.map) as pack:
        pack.require_models(models)
        prior = config.prior.as_prior() if config.prior else None
        localizer = Localizer(pack, camera, models, config.localizer, prior, config.threads)
        link = Link(config, has_terrain=pack.terrain is not None)
        yield Daemon(config, localizer, camera, source, link)
