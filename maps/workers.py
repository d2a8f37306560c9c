"""Runs one task a block, on all cores or on a Dask cluster, in order and in bounded memory."""

import hashlib
import logging
import os
from collections import deque
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import CancelledError, Executor, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from itertools import groupby, islice
from pathlib import Path
from typing import Any

from ..engines.errors import InputError
from .blocks import BlockKey, block_member, z_order
from .draft import Draft, Product

Progress = Callable[[str, int, int], None]  # stage, done, total
# A task holds all that it needs, but for input files and models, and so can be sent anywhere.
Task = Callable[[BlockKey], Product]

_MOST_BATCH_BITS = 4  # 4 x 4 blocks, which share most of the neighbours that they read
_BATCHES_A_WORKER = 8  # at least, so that all finish at about the same time
_MOST_AHEAD = 128  # batches, of up to 10 MB each
_CONNECT_TIMEOUT_S = 10
_PACKAGE = Path(__file__).parent

_log = logging.getLogger(__name__)


class Workers:
    def __init__(self, executor: Executor, count: int, progress: Progress | None) -> None:
        self._executor = executor
        self._count = count
        self._progress = progress
        self._stage, self._done, self._total = "", 0, 0

    @contextmanager
    def stage(self, name: str, most_blocks: int) -> Iterator[None]:
        """Report the work inside as one stretch of progress."""
        self._stage, self._done, self._total = name, 0, most_blocks
        yield
        self.advance(most_blocks - self._done)

    def advance(self, blocks: int) -> None:
        self._done += blocks
        if self._progress and blocks:
            self._progress(self._stage, self._done, self._total)

    def run(
        self,
        draft: Draft,
        kind: str,
        level: int,
        keys: Collection[BlockKey],
        task_for: Callable[[list[BlockKey]], Task],
        in_rows: bool = False,
    ) -> None:
        """Add to the draft a step for each block that lacks one.

        The order is always the same, so the pack depends neither on the workers nor on a kill.
        Blocks go in squares, or `in_rows`, as files that are stored line by line need.
        """
        missing = [key for key in keys if step_name(kind, level, key) not in draft]
        self.advance(len(keys) - len(missing))
        # Executor.map would submit everything at once, and hold every result that is ready.
        submitted = (
            (batch, self._executor.submit(_run_batch, task_for(batch), batch))
            for batch in self._batches(missing, in_rows)
        )
        waiting = deque(islice(submitted, min(2 * self._count, _MOST_AHEAD)))
        while waiting:
            batch, future = waiting.popleft()
            waiting.extend(islice(submitted, 1))
            for key, product in zip(batch, future.result(), strict=True):
                draft.add(step_name(kind, level, key), product)
                self.advance(1)

    def _batches(self, keys: list[BlockKey], in_rows: bool) -> Iterator[list[BlockKey]]:
        share = len(keys) // (_BATCHES_A_WORKER * self._count)
        bits = min(max(share.bit_length() - 1, 0), _MOST_BATCH_BITS)
        place = _row_order if in_rows else z_order
        for _, batch in groupby(sorted(keys, key=place), lambda key: place(key) >> bits):
            yield list(batch)


def step_name(kind: str, level: int, key: BlockKey) -> str:
    return block_member(level, key, kind)


def open_workers(
    progress: Progress | None, threads: int | None = None, scheduler: str | None = None
) -> AbstractContextManager[Workers]:
    return _cluster(progress, scheduler) if scheduler else _threads(progress, threads)


def code_digest() -> bytes:
    """Of this package. Blocks from different versions of it must not meet in one pack."""
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(_PACKAGE.glob("*.py"))))).digest()


def _row_order(key: BlockKey) -> int:
    return (key[0] << 32) + key[1]


def _run_batch(task: Task, keys: list[BlockKey]) -> list[Product]:
    return [task(key) for key in keys]


@contextmanager
def _threads(progress: Progress | None, threads: int | None) -> Iterator[Workers]:
    """Threads are enough: GDAL, OpenCV and the engines all work outside the interpreter's lock."""
    count = threads or usable_cores()
    executor = ThreadPoolExecutor(count, "map-build")
    try:
        yield Workers(executor, count, progress)
    finally:
        executor.shutdown(cancel_futures=True)


@contextmanager
def _cluster(progress: Progress | None, scheduler: str) -> Iterator[Workers]:
    try:
        import dask
        import distributed
    except ImportError as error:
        raise InputError(
            "--scheduler needs Dask. In the checkout, run: pip install '.[cluster]'"
        ) from error
    connect: Any = distributed.Client  # which has no annotations
    try:
        client = connect(scheduler, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {scheduler}. Give the address that `dask scheduler` "
            "prints, such as tcp://HOST:8786."
        ) from error
    # A batch carries its blocks, by design.
    with client, dask.config.set({"distributed.admin.large-graph-warning-threshold": "100MB"}):
        count = sum(client.nthreads().values())
        if not count:
            raise InputError(
                f"The Dask scheduler at {scheduler} has no workers. Start them with `dask worker`."
            )
        if any(
            each != code_digest() for each in client.run(code_digest, on_error="return").values()
        ):
            raise InputError(
                "A Dask worker runs another Pilotage than this machine, or none. Install the same "
                "version on the scheduler and every worker."
            )
        _log.info("Building on %d threads of the cluster.", count)
        try:
            yield Workers(client.get_executor(pure=False), count, progress)
        except (distributed.KilledWorker, CancelledError) as error:
            raise InputError(
                f"The Dask cluster at {scheduler} has failed ({type(error).__name__}). Look at its "
                "logs, then run the same command to resume."
            ) from error


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
