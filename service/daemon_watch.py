"""Watches the pipeline from outside: feeds systemd's watchdog, and says what is going on."""

import logging
import math
import threading
import time
from typing import Protocol

from .systemd import notify

log = logging.getLogger(__name__)

_REVIEW_S = 0.25
_STEADY_REVIEWS = 4  # a state is news once it has lasted this long
_REPEAT_S = 30.0  # an unchanged state is logged this often
# Counted in reviews, not seconds, so that a pause of the whole machine is not taken for a hang.
_FATAL_REVIEWS = 16


class StuckError(RuntimeError):
    """A thread cannot be interrupted, so the only cure is a new process."""


class Pipeline(Protocol):
    def stuck(self) -> str | None:
        """The part that has stopped turning, if any."""

    def state(self) -> tuple[str, str]:
        """A line for the log: the part that is news when it changes, and the part that is not."""


def watch(pipeline: Pipeline, stop: threading.Event) -> None:
    notify("READY=1")
    said = before = ""
    said_s, lasted, stuck_reviews = -math.inf, 0, 0
    while not stop.wait(_REVIEW_S):
        stuck = pipeline.stuck()
        stuck_reviews = stuck_reviews + 1 if stuck else 0
        if stuck_reviews >= _FATAL_REVIEWS:
            raise StuckError(f"Exiting to be restarted, because {stuck} is stuck")
        state, detail = (f"Waiting for {stuck}, which is stuck", "") if stuck else pipeline.state()
        # READY is repeated, because any one datagram can be dropped during a busy boot.
        notify(f"STATUS={state}{detail}", *([] if stuck else ["WATCHDOG=1", "READY=1"]))

        lasted, before = lasted + 1 if state == before else 1, state
        if lasted >= _STEADY_REVIEWS and state != said:
            said_s = -math.inf
        elif not said:
            continue
        if time.monotonic() - said_s >= _REPEAT_S:
            said, said_s = state, time.monotonic()
            log.info("%s%s", state, detail)
