"""Threads that live and die together, and the mailbox between them."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

log = logging.getLogger(__name__)

_JOIN_S = 2.0

T = TypeVar("T")


class Newest(Generic[T]):
    """Holds one item. A new one replaces any that was not taken in time."""

    def __init__(self) -> None:
        self._item: T | None = None
        self._filled = threading.Condition()

    def put(self, item: T) -> None:
        with self._filled:
            self._item = item
            self._filled.notify()

    def take(self, timeout_s: float = 0.0) -> T | None:
        with self._filled:
            self._filled.wait_for(lambda: self._item is not None, timeout_s)
            item, self._item = self._item, None
            return item


class Threads:
    """When one ends, all do. Leaving the `with` block stops them and raises the first crash."""

    def __init__(self, stop: threading.Event | None = None) -> None:
        self.stop = stop or threading.Event()
        self._threads: list[threading.Thread] = []
        self._crashes: list[tuple[str, BaseException]] = []

    def __enter__(self) -> "Threads":
        return self

    def __exit__(self, *_: object) -> None:
        self.stop.set()
        deadline_s = time.monotonic() + _JOIN_S
        for thread in self._threads:
            thread.join(max(deadline_s - time.monotonic(), 0.0))
            if thread.is_alive():
                log.warning("The %s thread is stuck, and is left behind", thread.name)
        for name, error in self._crashes[:1]:
            log.error("The %s thread failed, so everything has stopped", name)
            raise error

    def abandon(self) -> None:
        """Waits for none of them, because one is known to hang."""
        self._threads.clear()

    def start(self, name: str, work: Callable[[threading.Event], None]) -> None:
        def guarded() -> None:
            try:
                work(self.stop)
            except BaseException as error:
                self._crashes.append((name, error))
            finally:
                self.stop.set()

        # Daemonic, so that a hung driver or engine cannot keep the process from ending.
        thread = threading.Thread(target=guarded, name=name, daemon=True)
        thread.start()
        self._threads.append(thread)
