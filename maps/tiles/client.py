"""Patient HTTP. No message made here holds an address, or any words of the server's."""

import logging
import math
import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timezone
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import TypeVar

import httpx

from ...engines.errors import InputError

MAX_WAIT_S = 600.0  # a service that asks for longer has run out of quota
FIRST_BACKOFF_S = 0.5

_ATTEMPTS = 4
_MOST_WAITS = 12  # that the service asks for, which do not count as attempts
_TIMEOUT_S = 30.0
_SLOWEST_ANSWER_S = 180.0
_MAX_BYTES = 64 << 20
_NOTHING_HERE = (HTTPStatus.NO_CONTENT, HTTPStatus.NOT_FOUND, HTTPStatus.GONE)
_TRY_LATER = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_EARLY, HTTPStatus.TOO_MANY_REQUESTS)

Parsed = TypeVar("Parsed")

_log = logging.getLogger(__name__)


class Failure(Exception):
    """One request that came to nothing. Its text completes "The service ..."."""

    def __init__(self, cause: str, lasting: bool = False, wait_s: float | None = None) -> None:
        super().__init__(cause)
        self.lasting, self.wait_s = lasting, wait_s


class Client:
    """Thread-safe. When the service asks one request to wait, all of them do."""

    def __init__(self, host: str, connections: int) -> None:
        for name in ("httpx", "httpcore"):  # they log every address and header, keys and all
            logging.getLogger(name).setLevel(logging.WARNING)
        self.host, self.connections = host, connections
        self._http = httpx.Client(
            headers={"User-Agent": "pilotage"},
            timeout=_TIMEOUT_S,
            limits=httpx.Limits(max_connections=connections),
            follow_redirects=True,  # a login is not passed on to another server
        )
        self._lock = threading.Lock()
        self._resume_at_s = 0.0
        self._cancelled = threading.Event()

    def get(self, url: str, parse: Callable[[bytes], Parsed]) -> Parsed | None:
        """None if the service has nothing there. `parse` raises Failure to have it asked again."""
        attempts = waits = 0
        while True:
            while (pause_s := self._resume_at_s - time.monotonic()) > 0:
                self._sleep(pause_s)
            try:
                content = self._request(url)
                return parse(content) if content else None
            except Failure as failure:
                attempts += failure.wait_s is None
                waits += failure.wait_s is not None
                if failure.lasting or attempts == _ATTEMPTS or waits == _MOST_WAITS:
                    raise
                if failure.wait_s is None:
                    self._sleep(FIRST_BACKOFF_S * 2 ** (attempts - 1) * random.uniform(1, 1.5))
                else:
                    self._hold_all(max(failure.wait_s, FIRST_BACKOFF_S))

    def cancel(self) -> None:
        """Wakes the threads that are waiting to try again, and makes them give up."""
        self._cancelled.set()

    def close(self) -> None:
        self._http.close()

    def _sleep(self, seconds: float) -> None:
        if self._cancelled.wait(seconds):
            raise Failure("was not waited for", lasting=True)

    def _hold_all(self, wait_s: float) -> None:
        if wait_s > MAX_WAIT_S:
            raise InputError(
                f"The tile service {self.host} asks for a wait of {wait_s / 60:,.0f} minutes. Run "
                "the same command again after that: the tiles fetched so far are kept."
            )
        with self._lock:
            now_s = time.monotonic()
            if wait_s >= 5 and self._resume_at_s < now_s:
                _log.info("%s asks for a wait of %.0f s.", self.host, wait_s)
            self._resume_at_s = max(self._resume_at_s, now_s + wait_s)

    def _request(self, url: str) -> bytes:
        deadline_s, content = time.monotonic() + _SLOWEST_ANSWER_S, bytearray()
        try:
            with self._http.stream("GET", url) as response:
                for chunk in response.iter_bytes():  # of errors too, so that the connection lasts
                    content += chunk
                    if len(content) > _MAX_BYTES or time.monotonic() > deadline_s:
                        raise Failure("sends an answer that does not end", lasting=True)
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            # Only its kind: the error's own text may quote the address.
            raise Failure(f"cannot be reached ({type(error).__name__})") from None
        status = response.status_code
        if status in _NOTHING_HERE or response.headers.get("X-VE-Tile-Info") == "no-tile":
            return b""
        if status == HTTPStatus.BAD_REQUEST and b"TileOutOfRange" in content:
            return b""  # WMTS, beyond the layer's edge or its finest level
        if status == HTTPStatus.OK:
            return bytes(content)
        cause = f"answers {status} {httpx.codes.get_reason_phrase(status)}".strip()
        passing = status in _TRY_LATER or status >= HTTPStatus.INTERNAL_SERVER_ERROR
        wait_s = asked_wait_s(response.headers)
        raise Failure(cause, lasting=not passing and wait_s is None, wait_s=wait_s)


def asked_wait_s(headers: httpx.Headers) -> float | None:
    """Retry-After. A date is read by the server's own clock, since ours may be wrong."""
    text = headers.get("Retry-After", "")
    with suppress(ValueError):
        return max(float(text), 0.0) if math.isfinite(float(text)) else None
    then, now = _date(text), _date(headers.get("Date", "")) or datetime.now(timezone.utc)
    return max((then - now).total_seconds(), 0.0) if then else None


def _date(text: str) -> datetime | None:
    try:
        date = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return date if date.tzinfo else date.replace(tzinfo=timezone.utc)
