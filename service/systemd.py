"""Speaks to systemd when it started us, and does nothing of the kind otherwise."""

import logging
import os
import queue
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from logging.handlers import QueueHandler

_WAITING_RECORDS = 1000
_LONGEST_LINE = 900  # characters, of up to four bytes
_FLUSH_S = 1.0
_SYSLOG_LEVELS = {logging.CRITICAL: 2, logging.ERROR: 3, logging.WARNING: 4, logging.INFO: 6}


def notify(*assignments: str) -> None:
    """As sd_notify(3). It never waits and never fails: systemd's trouble must not become ours."""
    address = os.environ.get("NOTIFY_SOCKET")
    if not address:
        return
    # systemd drops a whole message that holds a NUL or exceeds 4 kB, its WATCHDOG=1 included.
    lines = (" ".join(each.replace("\0", " ").splitlines()) for each in assignments)
    text = "\n".join(line[:_LONGEST_LINE] for line in lines)
    with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
        abstract = address.startswith("@")
        target = "\0" + address[1:] if abstract else address
        channel.sendto(text.encode(errors="replace"), socket.MSG_DONTWAIT, target)


@contextmanager
def flight_logging() -> Iterator[None]:
    """Moves the writing to a thread, so that a stalled journal cannot hold up a position."""
    root = logging.getLogger()
    usual = root.handlers
    writers = [_journal_handler()] if _stderr_is_journal() else usual
    records: queue.Queue[logging.LogRecord | None] = queue.Queue(_WAITING_RECORDS)

    def write() -> None:
        while record := records.get():
            for writer in writers:
                writer.handle(record)

    thread = threading.Thread(target=write, name="log", daemon=True)
    thread.start()
    root.handlers = [_Dropping(records)]
    try:
        yield
    finally:
        root.handlers = usual
        with suppress(queue.Full):
            records.put_nowait(None)
        thread.join(_FLUSH_S)


class _Dropping(QueueHandler):
    def enqueue(self, record: logging.LogRecord) -> None:
        with suppress(queue.Full):
            super().enqueue(record)


class _Priorities(logging.Formatter):
    """The journal reads each line's priority from a prefix, and adds the time itself."""

    def format(self, record: logging.LogRecord) -> str:
        prefix = f"<{_SYSLOG_LEVELS.get(record.levelno, 7)}>"
        return "\n".join(prefix + line for line in super().format(record).splitlines())


def _journal_handler() -> logging.Handler:
    handler = logging.StreamHandler()
    handler.setFormatter(_Priorities())
    return handler


def _stderr_is_journal() -> bool:
    """The variable alone would not do: a child with its stderr redirected inherits it too."""
    stream = os.environ.get("JOURNAL_STREAM")
    if not stream:
        return False
    status = os.fstat(sys.stderr.fileno())
    return stream == f"{status.st_dev}:{status.st_ino}"
