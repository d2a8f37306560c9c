"""Tells a listener which stage the localizer is in. The listener keeps the clock."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

Stage = Literal[
    "prepare",  # checking the frame and making it grey
    "odometry",
    "level",
    "describe",
    "detect",
    "embed",
    "look up",  # the index, and the windows' votes
    "qatm",
    "register",
    "prove",
    "filter",
    "",  # the localizer has returned
]

_listener: ContextVar[Callable[[str], None] | None] = ContextVar("listener", default=None)


@contextmanager
def listening(callback: Callable[[str], None]) -> Iterator[None]:
    """Hear of this thread's stages. One lasts until the next begins, and may recur in a frame."""
    token = _listener.set(callback)
    try:
        yield
    finally:
        _listener.reset(token)


def begin(stage: Stage) -> None:
    if (callback := _listener.get()) is not None:
        callback(stage)
