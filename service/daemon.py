"""The running service: four threads around one localizer.

camera -> newest frame -> tracking -> link -> autopilot
                           ^    v
                           search

Beside them, one checks the map and one tells the live page.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

import numpy as np

from ..engines.arrays import Image
from ..engines.errors import InputError
from ..maps.pack import PackHeader
from .atlas import distance_m, open_localizer, read_headers
from .cameras.source import Frame, FrameSource
from .config import Config, LaunchSettings
from .daemon_map import MapGuard
from .daemon_threads import Newest, Threads
from .daemon_watch import StuckError, watch
from .flightlog.flown import Setup
from .link.owner import Link
from .link.track import MAX_CARRY_S
from .localization.acquisition import SearchRequest, SearchResult
from .localization.camera import Camera
from .localization.localizer import Localizer
from .localization.records import Estimate, Observation, Place, Prior, Status
from .recorder import Recorder
from .status.publisher import Publisher
from .status.snapshot import Snapshot, Tally
from .systemd import notify
from .weights import open_models

log = logging.getLogger(__name__)

_IDLE_S = 0.1
_REPEAT_S = 0.25
# How long each thread may take over one turn. A search of a whole map is slow by nature.
_TRACKING_LIMIT_S = 1.0
_LINK_LIMIT_S = 3.0
_SEARCH_LIMIT_S = 30.0
_LAUNCH_PRIOR_M = 100.0


class Daemon:
    def __init__(
        self,
        config: Config,
        localizer: Localizer,
        camera: Camera,
        source: FrameSource,
        link: Link,
        recorder: Recorder | None = None,
        on_estimate: Callable[[Estimate], None] | None = None,
    ) -> None:
        """`on_estimate` is called in the tracking thread, once the link has each estimate."""
        self.localizer = localizer
        self.tally = Tally()
        self.page = Publisher(config.status, self.snapshot)
        self._mode = config.mode
        self._delay_s = config.camera.delay_ms / 1000
        self._period_s = 1 / config.camera.max_rate_hz
        self._size_px = camera.width_px, camera.height_px
        self._source = source
        self._link = link
        self._recorder = recorder
        self._on_estimate = on_estimate
        self._map = MapGuard(lambda: localizer.pack)
        self._frames: Newest[Frame] = Newest()
        self._requests: Newest[SearchRequest] = Newest()
        self._results: Newest[SearchResult] = Newest()
        self._searching = False
        # Each is written by one thread, and read by the watch or the page.
        self._estimate = Estimate(None, Status.NONE)
        self._image: Image | None = None
        self._receiver: Place | None = None
        self._camera_fault: str | None = self._no_frames()
        self._tracked_s = self._searched_s = time.monotonic()

    def run(self, stop: threading.Event | None = None) -> None:
        """Until `stop` is set or the frames end. Raises any thread's crash, or StuckError."""
        with self.page, Threads(stop) as threads:
            threads.start("link", self._link.run)
            threads.start("search", self._search)
            threads.start("tracking", self._track)
            threads.start("camera", self._capture)
            threads.start("map", self._map.run)
            try:
                watch(self, threads.stop)
            except StuckError:
                threads.abandon()
                raise
            finally:
                notify("STATUS=Stopping")

    def stuck(self) -> str | None:
        """A missing camera or autopilot is not that: a restart would not bring it back."""
        turns = (
            ("the localizer", self._tracked_s, _TRACKING_LIMIT_S),
            ("the search", self._searched_s, _SEARCH_LIMIT_S),
            ("the link", self._link.turned_s, _LINK_LIMIT_S),
        )
        now_s = time.monotonic()
        return next((name for name, turned_s, limit_s in turns if now_s - turned_s > limit_s), None)

    def state(self) -> tuple[str, str]:
        state, detail = self._navigation()
        return state, "; ".join([detail, *self._warnings()])

    def snapshot(self) -> Snapshot:
        return Snapshot(
            time.monotonic(),
            self._mode,
            self._estimate,
            self.tally.copy(),
            self._link.state(),
            self.localizer.pack,
            image=self._image,
            receiver=self._receiver,
            waiting_for=self._waits(),
            stuck=self.stuck(),
            recording=not self._recorder.fault if self._recorder else None,
            warnings=self._warnings(),
            map_checked_share=self._map.checked_share,
        )

    def _capture(self, stop: threading.Event) -> None:
        due_s, last = -math.inf, None
        for frame in self._source.frames(stop):
            # A slow sensor in a fast stream repeats its frames, which is not yet a freeze.
            if (
                last
                and frame.time_s - last.time_s < _REPEAT_S
                and np.array_equal(frame.image[::8], last.image[::8])
            ):
                continue
            last = frame
            # The slack keeps a camera that runs at the limit from losing frames to jitter.
            if frame.time_s >= due_s - self._period_s / 4:
                due_s = max(due_s, frame.time_s - self._period_s / 2) + self._period_s
                self._frames.put(frame)
        if not stop.is_set():
            log.info("Reached the end of %s", self._source.name)

    def _search(self, stop: threading.Event) -> None:
        while not stop.is_set():
            self._searched_s = time.monotonic()
            if (request := self._requests.take(_IDLE_S)) is not None:
                with self._map.reading():
                    self._results.put(self.localizer.search(request))

    def _track(self, stop: threading.Event) -> None:
        last_frame_s, last_step_s, lag_s = time.monotonic(), -math.inf, 0.0
        while not stop.is_set():
            frame, now_s = self._frames.take(_IDLE_S), time.monotonic()
            self._tracked_s = now_s
            if frame is not None:
                last_frame_s, time_s, image = now_s, frame.time_s, self._checked(frame.image)
                self._image = frame.image
                self.tally.camera_frames += 1
                lag_s = min(now_s - time_s, _IDLE_S)  # silent steps must not outrun a slow camera
            elif now_s - last_frame_s >= MAX_CARRY_S:
                # The link has carried the last frame as far as it will; now the localizer coasts.
                time_s, image, self._camera_fault = now_s - lag_s, None, self._no_frames()
                self._image = None
            else:
                continue
            if time_s > last_step_s:  # the first frame after a silence may be older than its end
                last_step_s = time_s
                self._step(time_s - self._delay_s, image)

    def _step(self, exposure_s: float, image: Image | None) -> None:
        sensors = self._link.sensors(exposure_s)
        observation = Observation(exposure_s, image, sensors.attitude, sensors.height, sensors.gnss)
        began_s = time.monotonic()
        estimate = self._locate(observation)
        self.tally.add(estimate, began_s, time.monotonic())
        self._estimate, self._receiver = estimate, sensors.gnss
        self._link.publish(estimate)
        if self._on_estimate:
            self._on_estimate(estimate)
        if self._recorder:
            self._recorder.add_frame(observation, estimate)
        if not self._searching and (request := self.localizer.search_request()) is not None:
            self._searching = True
            self.tally.searches += 1
            self._requests.put(request)

    def _locate(self, observation: Observation) -> Estimate:
        if not self._map.damage:
            with self._map.reading():
                if (result := self._results.take()) is not None:
                    self.localizer.adopt(result)
                    self._searching = False
                return self.localizer.track(observation)
        return Estimate(observation.time_s, Status.NONE)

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

    def _waits(self) -> tuple[str, ...]:
        damage = f"a restart with a sound map: {self._map.damage}" if self._map.damage else None
        return tuple(filter(None, [damage, self._link.waiting_for(), self._camera_fault]))

    def _warnings(self) -> tuple[str, ...]:
        fault = self._recorder.fault if self._recorder else None
        return (f"not recording: {fault}",) if fault else ()

    def _navigation(self) -> tuple[str, str]:
        estimate = self._estimate
        if waits := self._waits():
            return "Waiting for " + "; and for ".join(waits), ""
        if estimate.place is None:
            reason = estimate.reason.value if estimate.reason else "starting"
            return "Waiting for a match with the map", f" (last frame: {reason})"
        place = estimate.place
        where = f"{place.lat_deg:.6f}, {place.lon_deg:.6f}, sigma {place.sigma_m:.1f} m"
        gap = "" if estimate.gnss.gap_m is None else f", {estimate.gnss.gap_m:.1f} m from GNSS"
        return "Located", f" at {where}{gap} ({estimate.status.value})"


@contextmanager
def open_daemon(
    config: Config,
    camera: Camera,
    source: FrameSource,
    on_estimate: Callable[[Estimate], None] | None = None,
) -> Iterator[Daemon]:
    """Loads the models, and the pack or the nearest of a folder of them.

    No port is opened until the daemon runs.
    """
    models = open_models(config.models)
    with ExitStack() as stack:
        headers = read_headers(config.map, models)
        prior = config.prior.as_prior() if config.prior else None
        if launch := config.launch:
            _require_on_map(launch, headers)
            prior = prior or Prior(launch.lat_deg, launch.lon_deg, _LAUNCH_PRIOR_M)
        localizer = stack.enter_context(
            open_localizer(headers, camera, models, config.localizer, prior, config.threads)
        )
        recorder = None
        if wish := config.recorder:
            mount = config.mount
            setup = Setup(mount.roll_deg, mount.pitch_deg, mount.yaw_deg, config.camera.delay_ms)
            recorder = Recorder(wish.folder, wish.quota_bytes, camera, setup=setup)
            stack.enter_context(closing(recorder))
        tap = recorder.add_mavlink if recorder else None
        link = Link(config, has_terrain=localizer.pack.terrain is not None, tap=tap)
        yield Daemon(config, localizer, camera, source, link, recorder, on_estimate)


def _require_on_map(launch: LaunchSettings, headers: Sequence[PackHeader]) -> None:
    """It catches swapped coordinates, and a launch point left over from another site."""
    if all(distance_m(header, launch.lat_deg, launch.lon_deg) > 0 for header in headers):
        raise InputError(
            f"The launch point {launch.lat_deg}, {launch.lon_deg} is not on the map. Correct "
            "[launch], or remove it to start on GNSS."
        )
