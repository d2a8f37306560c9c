"""What the daemon needs of a camera."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from ...engines.arrays import Image


@dataclass(frozen=True)
class Frame:
    time_s: float  # of capture, on `time.monotonic`, before the configured delay is taken off
    image: Image


class FrameSource(Protocol):
    @property
    def name(self) -> str:
        """For the log, so without any password."""

    def frames(self, stop: threading.Event) -> Iterator[Frame]:
        """Each frame as it comes. It ends when `stop` is set or when no more can ever come."""
