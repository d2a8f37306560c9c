import logging
import os
import socket
import sys
import threading

import pytest
from pilotage.service.systemd import flight_logging, notify


@pytest.mark.parametrize("abstract", [False, True])
def test_notes_arrive_one_to_a_line_and_a_deaf_listener_holds_nothing_up(
    tmp_path, monkeypatch, abstract
):
    monkeypatch.chdir(tmp_path)  # a socket's path must be short
    name = f"pilotage-test-{os.getpid()}"
    monkeypatch.setenv("NOTIFY_SOCKET", "@" * abstract + name)
    notify("READY=1")  # to nobody
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind("\0" * abstract + name)
        for _ in range(2000):
            notify("STATUS=a file named\nREADY=1", "WATCHDOG=1")
        assert listener.recv(99) == b"STATUS=a file named READY=1\nWATCHDOG=1"


def test_a_long_status_does_not_cost_the_watchdog_its_note(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NOTIFY_SOCKET", "notes")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind("notes")
        notify("STATUS=\0" + "\N{HELICOPTER}" * 5000, "WATCHDOG=1")
        note = listener.recv(4096)
    assert note.endswith(b"\nWATCHDOG=1") and b"\0" not in note


def test_every_line_in_the_journal_has_its_priority(monkeypatch, capfd):
    status = os.fstat(sys.stderr.fileno())
    monkeypatch.setenv("JOURNAL_STREAM", f"{status.st_dev}:{status.st_ino}")
    with flight_logging():
        logging.getLogger("pilotage").warning("one\ntwo")
    assert capfd.readouterr().err == "<4>one\n<4>two\n"


def test_a_stalled_log_holds_up_nobody(monkeypatch):
    released, written, stalled = threading.Event(), [], logging.Handler()
    stalled.emit = lambda record: written.append(released.wait(60))
    monkeypatch.setattr(logging.getLogger(), "handlers", [stalled])
    with flight_logging():
        for _ in range(3000):
            logging.getLogger("pilotage").warning("news")
        assert not written
        released.set()
    assert 0 < len(written) < 3000
