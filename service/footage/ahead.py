"""Decodes or renders frames in a thread, while the one before is being used."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_DEPTH = 4

T = TypeVar("T")


def ahead(items: Iterable[T]) -> Iterator[T]:
    """The same items, none of which may be None, and the same error if making one fails."""
    source = iter(items)
    with ThreadPoolExecutor(1, "decoder") as worker:
        coming = deque(worker.submit(next, source, None) for _ in range(_DEPTH))
        try:
            while (item := coming.popleft().result()) is not None:
                coming.append(worker.submit(next, source, None))
                yield item
        finally:
            for future in coming:
                future.cancel()
