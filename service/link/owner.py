"""The one thread that touches the port. It keeps the beat whatever inference is doing."""

import select
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from ..config import Config
from ..localization.records import Estimate
from .address import parse_address
from .session import PERIOD_S, SILENCE_S, LinkState, Session
from .signing import read_key
from .telemetry import Sensors
from .transport import Transport, UdpPort, open_transport

_REOPEN_S = 0.25
_MAX_LATE_S = 0.1  # past this, a packet that we were held up with no longer has its stated age
_ATTITUDE_WAIT_S = 0.06  # a frame can overtake the attitude that was measured with it


class Link:
    """`run` is the owner thread's. The other methods are for any thread."""

    def __init__(
        self,
        config: Config,
        *,
        has_terrain: bool,
        tap: Callable[[bytes], None] | None = None,
        listening: bool = False,
    ) -> None:
        self.turned_s = time.monotonic()  # when the owner thread last went round
        self._settings = config.link
        key_file = config.link.signing_key_file
        key = read_key(key_file) if key_file else None
        self._session = Session(
            config, has_terrain=has_terrain, key=key, tap=tap, listening=listening
        )
        self._news = threading.Condition()  # guards the session
        self._fault: str | None = None

    def run(self, stop: threading.Event) -> None:
        address = parse_address(self._settings.address)
        while not stop.is_set():
            self.turned_s = time.monotonic()
            try:
                with closing(open_transport(address, self._settings.baud)) as transport:
                    self._converse(transport, stop)
                    self._fault = None
            except OSError as error:
                self._fault = error.strerror or str(error)
                with self._news:
                    self._session.hang_up()
                stop.wait(_REOPEN_S)

    @contextmanager
    def session(self) -> Iterator[Session]:
        """Holds the owner thread up, so be brief."""
        with self._news:
            yield self._session

    def publish(self, estimate: Estimate) -> None:
        with self._news:
            self._session.publish(estimate)

    def sensors(self, time_s: float) -> Sensors:
        """The readings at that moment of `time.monotonic`."""
        with self._news:
            self._news.wait_for(lambda: self._session.reaches(time_s), _ATTITUDE_WAIT_S)
            return self._session.sensors(time_s)

    def waiting_for(self) -> str | None:
        if fault := self._fault:
            return f"the link {self._settings.address} to open: {fault}"
        with self._news:
            return self._session.waiting_for(time.monotonic())

    def state(self) -> LinkState:
        with self._news:
            return self._session.state(time.monotonic())

    def _converse(self, transport: Transport, stop: threading.Event) -> None:
        """Returns after a silence, since a dead TCP peer or USB port may raise no error."""
        heard_s = time.monotonic()
        while not stop.is_set() and time.monotonic() - heard_s < SILENCE_S:
            wait_s = min(max(self._session.next_tick_s - time.monotonic(), 0.0), PERIOD_S)
            data = transport.read() if select.select([transport], [], [], wait_s)[0] else b""
            with self._news:
                now_s = time.monotonic()
                if data and self._session.receive(data, now_s):
                    heard_s, self._fault = now_s, None
                    if isinstance(transport, UdpPort):
                        transport.answer_last_sender()
                    self._news.notify_all()
                self.turned_s = time.monotonic()
                packets = self._session.tick(self.turned_s)
            if packets and time.monotonic() - self.turned_s < _MAX_LATE_S:
                transport.write(b"".join(packets))
