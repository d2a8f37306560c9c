"""A session wired to the simulated autopilot, on a clock that the test turns."""

import math
import os
import tty
from contextlib import suppress
from dataclasses import replace

import numpy as np
from pilotage.maps.geodesy import distance_m
from pilotage.service.config import Config
from pilotage.service.demo.autopilot import Readings, SimulatedAutopilot
from pilotage.service.link.parameters import Output
from pilotage.service.link.session import Session
from pilotage.service.link.telemetry import Origin
from pilotage.service.link.wire import Firmware, Wire
from pilotage.service.localization.records import (
    Estimate,
    Place,
    Reason,
    Status,
    Velocity,
)
from pyproj import Geod

ORIGIN = Origin(-35.3, 149.1, 584.0)
STEP_S = 0.005
START_S = 1000.0


def truth_deg(time_s):
    """North-east at 20 m/s, 5 km from the origin."""
    lon, lat, _ = Geod(ellps="WGS84").fwd(149.1, -35.3, 45, 5000 + 20 * (time_s - START_S))
    return lat, lon


def fix(time_s, /, **changes):
    velocity = Velocity(20 / math.sqrt(2), 20 / math.sqrt(2), 0.3)
    estimate = Estimate(time_s, Status.FIX, Place(*truth_deg(time_s), 3.0), 9 * np.eye(2), velocity)
    return replace(estimate, **changes)


def lost(time_s):
    return Estimate(time_s, Status.NONE, reason=Reason.NO_TEXTURE)


def readings(time_s):
    climbed_m = 2 * (time_s - START_S)
    return Readings(10.0, -20.0, 40 * (time_s - START_S) % 360, 100 + climbed_m, down_m_s=-7.0)


class Rig:
    """`takes` is the output that the autopilot is set up for. `changes` alter its readings."""

    def __init__(
        self,
        firmware=Firmware.ARDUPILOT,
        mode="feed",
        origin=ORIGIN,
        takes=Output.ODOMETRY,
        keys=(None, None),
        sections=None,
        **link,
    ):
        camera = {"source": "/dev/video0", "calibration": "camera.json"}
        link = {"address": "/dev/ttyTHS1", **link}
        if takes is Output.GPS_INPUT:
            link["output"] = "gps_input"
        self._config = Config(
            version=1, mode=mode, map="map", camera=camera, link=link, **sections or {}
        )
        self._key = keys[0]
        self.now_s = START_S
        self.changes = {}
        self.autopilot = SimulatedAutopilot(
            firmware, self._readings, origin, START_S - 60, system_id=7, output=takes, key=keys[1]
        )
        self.connected = True
        self.line = lambda packet: packet  # what becomes of each packet, in either direction
        self.sent, self.recorded = [], []
        self._tap = Wire(0, 0)
        self._down, self._up = [], []
        self.restart()

    def restart(self):
        tap = self.recorded.append
        self.session = Session(self._config, has_terrain=False, key=self._key, tap=tap)
        return self

    def set(self, **changes):
        self.changes |= changes
        return self

    def _readings(self, time_s):
        return replace(readings(time_s), **self.changes)

    @property
    def texts(self):
        return [text.removeprefix("Pilotage: ") for text in self.autopilot.texts]

    @property
    def fused(self):
        return self.autopilot.estimator.fused

    def odometry(self):
        return [message for message in self.sent if message.get_type() == "ODOMETRY"]

    def run(self, seconds, estimate=None, period_s=0.07, latency_s=0.08):
        """Packets take one step each way."""
        for step in range(round(seconds / STEP_S)):
            self.now_s += STEP_S
            down, up = (self._down, self._up) if self.connected else ([], [])
            self.session.receive(b"".join(map(self.line, down)), self.now_s)
            if estimate and step % round(period_s / STEP_S) == 0:
                self.session.publish(estimate(self.now_s - latency_s))
            self._down = self.autopilot.receive(b"".join(map(self.line, up)), self.now_s)
            self._down += self.autopilot.tick(self.now_s)
            self._up = self.session.tick(self.now_s)
            self.sent += self._tap.decode(b"".join(self._up))
        return self

    def errors_m(self):
        return [distance_m(f.lat_deg, f.lon_deg, *truth_deg(f.time_s - STEP_S)) for f in self.fused]


class Terminal:
    """The far end of a serial cable, which can be plugged in again under the same name."""

    def __init__(self, name):
        self._master, self._slave = os.openpty()
        tty.setraw(self._slave)
        os.set_blocking(self._master, False)
        self._name = name
        name.symlink_to(os.ttyname(self._slave))

    def fileno(self):
        return self._master

    def read(self):
        return os.read(self._master, 4096)

    def write(self, data):
        with suppress(BlockingIOError):  # like a wire, it drops what nobody reads
            os.write(self._master, data)

    def close(self):
        self._name.unlink()
        os.close(self._master)
        os.close(self._slave)
