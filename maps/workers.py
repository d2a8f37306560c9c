"""Runs one task a block on all cores, in order and in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from typing import TypeVar

from .blocks import BlockKey

Result = TypeVar("Result")
Progress = Callable[[str, int, int], None]  # stage, done, total


class Workers:
    def __init__(self, executor: Executor, ahead: int, progress: Progress | None) -> None:
        self._executor = executor
        self._ahead = ahead  # how many results may wait to be stored
        self._progress = progress
        self._stage, self._done, self._total = "", 0, 0

    @contextmanager
    def stage(self, name: str, most_tasks: int) -> Iterator[None]:
        """Report the tasks that run inside as one stretch of progress."""
        self._stage, self._done, self._total = name, 0, most_tasks
        yield
        self._report(most_tasks)

    def map(
        self, task: Callable[[BlockKey], Result], keys: Iterable[BlockKey]
    ) -> Iterator[tuple[BlockKey, Result]]:
        """In reading order, so that the pack does not depend on the number of cores."""
        # Executor.map would submit everything at once, and hold every result that is ready.
        submitted = ((key, self._executor.submit(task, key)) for key in sorted(keys))
        waiting = deque(islice(submitted, self._ahead))
        while waiting:
            key, future = waiting.popleft()
            waiting.extend(islice(submitted, 1))
            yield key, future.result()
            self._report(self._done + 1)

    def _report(self, done: int) -> None:
        self._done = done
        if self._progress:
            self._progress(self._stage, done, self._total)


@contextmanager
def local_workers(progress: Progress | None, threads: int | None = None) -> Iterator[Workers]:
    """Threads are enough: GDAL, OpenCV and the engines all work outside the interpreter's lock."""
    count = threads or _usable_cores()
    executor = ThreadPoolExecutor(count, "map-build")
    try:
        yield Workers(executor, 2 * count, progress)
    finally:
        executor.shutdown(cancel_futures=True)


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
