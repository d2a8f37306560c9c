"""Checks a large pack while the daemon flies on it, and remembers any damage that is found."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..maps.pack import DamagedPack, MapPack

log = logging.getLogger(__name__)

_REST_S = 0.05  # between steps of a few MB, which leaves the disk to the localizer
_IDLE_S = 0.5


class MapGuard:
    """Damage is for good, and does not end the daemon: a restart would trust the pack again."""

    def __init__(self, current: Callable[[], MapPack]) -> None:
        self.damage: DamagedPack | None = None
        self.checked_share: float | None = None  # while a check is under way
        self._current = current

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            if not self.damage:
                with self.reading():
                    self._verify(self._current(), stop)
                self.checked_share = None
            stop.wait(_IDLE_S)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """For any thread's use of the pack."""
        try:
            yield
        except DamagedPack as damage:
            if not self.damage:
                self.damage = damage
                log.error("%s No position will be claimed.", damage)

    def _verify(self, pack: MapPack, stop: threading.Event) -> None:
        if pack.damage:  # found by a reader that could do without, such as the live page
            raise pack.damage
        if pack.verified:
            return
        for share in pack.verifying():
            self.checked_share = share
            if stop.wait(_REST_S) or pack is not self._current():
                return
        log.info("Checked all of %s", pack.path)
