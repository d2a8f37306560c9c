"""Takes frames and packets from the flight's threads, and leaves the disk to one of its own."""

import logging
import math
import queue
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from ..flightlog.flown import Setup
from ..localization.camera import Camera
from ..localization.records import Estimate, Observation, Status
from .recording import Recording
from .shelf import Shelf
from .tlog import TlogEncoder

log = logging.getLogger(__name__)

_PARKED_PERIOD_S = 5.0  # or a day on the bench would push every flight out of the quota
_MAX_WAITING_BYTES = 96 << 20
_MAX_WAITING_ITEMS = 20_000
_SYNC_S = 1.0
_RETRY_S = 1.0
_CLOSE_S = 3.0
_PARTS = 4  # a flight larger than the quota loses its oldest quarter, not everything


@dataclass(frozen=True)
class _Frame:
    observation: Observation
    estimate: Estimate
    size_bytes: int


@dataclass(frozen=True)
class _Packets:
    time_s: float
    data: bytes


class Recorder:
    """No method but `close` waits for the disk, and none raises for it. Any thread may call.

    Pass `setup`, the mount and camera delay in use: `pilotage calibrate mount` corrects them.
    """

    def __init__(
        self,
        folder: Path,
        quota_bytes: int,
        camera: Camera,
        *,
        setup: Setup | None = None,
        rate_hz: float = 10.0,
    ) -> None:
        self.fault: str | None = None  # why nothing is being written, while that is so
        self.dropped_frames = 0  # because the disk was too slow
        self._shelf = Shelf(folder, quota_bytes)
        self._part_bytes = quota_bytes // _PARTS
        self._camera, self._setup = camera, setup or Setup()
        self._period_s = 1 / rate_hz
        self._tlog = TlogEncoder()
        self._recording: Recording | None = None
        self._has_flown = False
        self._kept_s = self._retry_s = self._synced_s = -math.inf
        self._waiting: queue.SimpleQueue[_Frame | _Packets | None] = queue.SimpleQueue()
        self._waiting_bytes = 0
        self._counting = threading.Lock()  # never held over a write
        self._thread = threading.Thread(target=self._run, name="recorder", daemon=True)
        self._thread.start()

    def add_frame(self, observation: Observation, estimate: Estimate) -> None:
        """The image is not copied, so the caller must not write to it afterwards."""
        time_s, image = observation.time_s, observation.image
        parked = self._tlog.armed is False and estimate.status is not Status.FIX
        period_s = _PARKED_PERIOD_S if parked else self._period_s
        size_bytes = 0 if image is None else image.nbytes
        with self._counting:
            # The slack keeps a camera's jitter from halving the rate.
            if time_s is not None and 0 <= time_s - self._kept_s < 0.8 * period_s:
                return
            self._kept_s = -math.inf if time_s is None else time_s
            if self._waiting_bytes > _MAX_WAITING_BYTES or not self._has_room():
                self.dropped_frames += 1
                return
            self._waiting_bytes += size_bytes
        self._waiting.put(_Frame(observation, estimate, size_bytes))

    def add_mavlink(self, raw_bytes: bytes) -> None:
        """Whole packets of either direction, such as `get_msgbuf()`; or one stream in any cuts."""
        if self._has_room():
            self._waiting.put(_Packets(time.monotonic(), bytes(raw_bytes)))

    def close(self) -> None:
        """Writes what is waiting, unless the disk hangs."""
        self._waiting.put(None)
        self._thread.join(_CLOSE_S)
        if self.dropped_frames:
            log.warning("The disk was too slow for %d recorded frames", self.dropped_frames)

    def _has_room(self) -> bool:
        return self._waiting.qsize() < _MAX_WAITING_ITEMS

    def _run(self) -> None:
        while True:
            try:
                item = self._waiting.get(timeout=_SYNC_S)
            except queue.Empty:
                item = _Packets(time.monotonic(), b"")  # so that the last writes get synced
            try:
                if item is None:
                    self._finish()
                else:
                    self._write(item)
            except Exception as error:  # no fault of the recorder's may end a flight
                self._pause(error)
            if item is None:
                return

    def _write(self, item: _Frame | _Packets) -> None:
        if isinstance(item, _Frame):
            with self._counting:
                self._waiting_bytes -= item.size_bytes
            if time.monotonic() >= self._retry_s:
                self._current().add_frame(item.observation, item.estimate)
                if self.fault:
                    self.fault = None
                    log.info("Recording again")
        else:
            was_armed = self._tlog.armed
            entries = self._tlog.encode(item.time_s, item.data)
            if self._tlog.armed and not was_armed:
                if self._has_flown:  # one flight a folder
                    self._finish()
                self._has_flown = True
            if entries and time.monotonic() >= self._retry_s:
                self._current().add_tlog(entries)
        if self._recording and time.monotonic() - self._synced_s >= _SYNC_S:
            self._synced_s = time.monotonic()
            self._recording.sync()

    def _current(self) -> Recording:
        if self._recording and self._recording.is_over(self._part_bytes):
            self._finish()
        if self._recording is None:
            self._recording = Recording(self._shelf, self._camera, self._setup, self._tlog.epoch_s)
            log.info("Recording to %s", self._recording.path)
        return self._recording

    def _finish(self) -> None:
        recording, self._recording = self._recording, None
        if recording:
            recording.close()

    def _pause(self, error: Exception) -> None:
        self._retry_s = time.monotonic() + _RETRY_S
        fault = getattr(error, "strerror", None) or repr(error)
        if fault != self.fault:
            log.warning("Not recording to %s for now: %s", self._shelf.folder, fault)
        self.fault = fault
        if isinstance(error, FileNotFoundError) and self._recording:  # moved or deleted under us
            self._recording.abandon()
            self._recording = None
