"""Any live camera, reopened for as long as it takes."""

import logging
import math
import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing

from .source import Frame

log = logging.getLogger(__name__)

_REOPEN_S = 0.5
# A stream that stays this late has a backlog, which only reconnecting clears.
_LATE_S = 1.0
_LATE_FOR_S = 1.5


class CameraFault(Exception):
    """Why a connection ended, and the cure. It is logged, so it must hold no password."""


Connection = Generator[Frame, None, None]  # ends when told to stop, and otherwise by CameraFault


class LiveCamera:
    def __init__(self, name: str, connect: Callable[[threading.Event], Connection]) -> None:
        self.name = name
        self.fault: str | None = None
        self._connect = connect

    def frames(self, stop: threading.Event) -> Connection:
        while not stop.is_set():
            try:
                with closing(self._connect(stop)) as connection:
                    yield from self._prompt(connection)
            except CameraFault as fault:
                if str(fault) != self.fault:
                    log.warning("No frames from %s: %s", self.name, fault)
                self.fault = str(fault)
            stop.wait(_REOPEN_S)

    def _prompt(self, connection: Connection) -> Connection:
        late_since_s = math.inf
        for frame in connection:
            now_s = time.monotonic()
            if now_s - frame.time_s < _LATE_S:
                late_since_s, self.fault = math.inf, None
                yield frame
            elif now_s - (late_since_s := min(late_since_s, now_s)) >= _LATE_FOR_S:
                raise CameraFault("they come over a second late. Lower the size or the frame rate")
