"""The circuit's daemon, with faults that last while a file of their name is beside its settings."""

import sys
import time
from pathlib import Path

from pilotage.engines.matcher import Matcher
from pilotage.service.demo import circuit

FOLDER = Path(sys.argv[1]).parent
YEAR_S = 31_536_000


def hanging(describe):
    def wrapped(*arguments):
        while (FOLDER / "hang").exists():
            time.sleep(0.02)
        return describe(*arguments)

    return wrapped


def unplugged(frames):
    return lambda *arguments: (f for f in frames(*arguments) if not (FOLDER / "unplug").exists())


def stepped(clock, per_s):
    """The machine's own clock is not a test's to set."""

    def read():
        years = (FOLDER / "future").exists() - (FOLDER / "past").exists()
        return clock() + years * YEAR_S * per_s

    return read


Matcher.describe = hanging(Matcher.describe)
circuit.CircuitCamera.frames = unplugged(circuit.CircuitCamera.frames)
time.time, time.time_ns = stepped(time.time, 1), stepped(time.time_ns, 10**9)
circuit.main()
