"""The daemon's side of the live page: it describes itself twice a second, whoever is looking.

Clients meet only `server`, a process of its own. In a thread, a greedy one would compete with the
localizer for the interpreter's lock.
"""

import json
import logging
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from ..config import StatusSettings
from . import server
from .health import health, metrics
from .scene import Scene
from .snapshot import Snapshot

log = logging.getLogger(__name__)

_PERIOD_S = 0.5
_RETRY_S = 5.0
_CLOSE_S = 1.0


class Publisher:
    """No fault of its own reaches the caller: it is logged once, and all is tried again."""

    def __init__(self, settings: StatusSettings, snapshot: Callable[[], Snapshot]) -> None:
        self.url: str | None = None  # once it listens
        self._settings, self._snapshot = settings, snapshot
        self._server: subprocess.Popen[bytes] | None = None
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="status", daemon=True)

    def __enter__(self) -> "Publisher":
        if self._settings.enabled:
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        if self._server:
            self._server.kill()  # which also frees a write that it has stopped reading
        if self._thread.is_alive():
            self._thread.join(_CLOSE_S)

    def _run(self) -> None:
        said = None
        while not self._stop.is_set():
            try:
                self._publish()
            except Exception as error:
                fault = getattr(error, "strerror", None) or repr(error)
                if fault != said and not self._stop.is_set():
                    said = fault
                    log.warning(
                        "No live page on %s port %d for now: %s. Navigation goes on; see [status]",
                        *(self._settings.host, self._settings.port, fault),
                    )
                self._stop.wait(_RETRY_S)

    def _publish(self) -> None:
        process = self._server = self._start_server()
        assert process.stdin is not None
        try:
            scene, sent_map = Scene(), None
            while not self._stop.is_set():
                snapshot = self._snapshot()
                news = {
                    "time_s": snapshot.time_s,
                    "health": health(snapshot),
                    "metrics": metrics(snapshot),
                    "scene": scene.describe(snapshot),
                }
                if scene.map_jpeg is not sent_map:
                    news["map_jpeg"] = sent_map = scene.map_jpeg
                process.stdin.write(json.dumps(news, default=np.generic.item).encode() + b"\n")
                process.stdin.flush()
                self._stop.wait(_PERIOD_S)
        finally:
            self.url = None
            process.kill()
            process.wait()
            with suppress(BrokenPipeError):
                process.stdin.close()

    def _start_server(self) -> "subprocess.Popen[bytes]":
        """The port is opened here, so that a busy one is an error that can be told."""
        host = self._settings.host
        shown = f"[{host}]" if ":" in host else host
        with server.listen(host, self._settings.port) as listener:
            fileno = listener.fileno()
            command = [sys.executable, "-m", server.__name__, str(fileno), *self._settings.names]
            process = subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[fileno])
            self.url = f"http://{shown}:{listener.getsockname()[1]}/"
        log.info("The live page is at %s", self.url)
        return process
