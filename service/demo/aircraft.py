"""A copter with a fixed camera and no GNSS, flying one bend in real time."""

import threading
import time
from collections.abc import Callable, Iterator

from ..cameras.source import Frame
from ..flightlog.effects import Effects, SimulatedCamera
from ..flightlog.ground import Ground
from ..flightlog.render import Renderer
from ..flightlog.sensors import SensorErrors, Sensors
from ..flightlog.trajectory import Plan, Trajectory, Truth
from ..localization.camera import Camera
from ..localization.records import Datum
from .autopilot import Readings

CAMERA = Camera.from_hfov(640, 480, 75.0)
CAMERA_DELAY_S = 0.04
HEIGHT_M = 120.0
REACH_M = 300.0  # the camera sees nothing farther than this from the middle of the flight

_FRAME_PERIOD_S = 0.1
_SPEED_M_S = 15.0
_WAYPOINTS_M = ((-120.0, -50.0), (30.0, -70.0), (100.0, 60.0))


class Aircraft:
    """The daemon's frame source and the autopilot's sensors. Its flight begins with `frames`."""

    name = "the simulated flight"

    def __init__(self, ground: Ground, progress: Callable[[str, int, int], None]) -> None:
        west_m, south_m, east_m, north_m = ground.bounds_m
        # Over a small raster it flies a smaller bend, more slowly.
        scale = min(east_m - west_m, north_m - south_m, 2 * REACH_M) / (2 * REACH_M)
        waypoints = [
            ((west_m + east_m) / 2 + scale * east, (south_m + north_m) / 2 + scale * north)
            for east, north in _WAYPOINTS_M
        ]
        plan = Plan(waypoints, HEIGHT_M, scale * _SPEED_M_S, gimbal=False)
        self.trajectory = Trajectory(plan, ground)
        self.started_s: float | None = None
        self._progress = progress
        self._effects = Effects()
        self._lens = SimulatedCamera(Renderer(ground, CAMERA), self._effects)
        self._sensors = Sensors(SensorErrors(datum=Datum.TAKEOFF))

    def truth(self, clock_s: float) -> Truth:
        return self.trajectory.at(0.0 if self.started_s is None else clock_s - self.started_s)

    def readings(self, clock_s: float) -> Readings:
        truth = self.truth(clock_s)
        attitude, height = self._sensors.attitude(truth), self._sensors.height(truth)
        yaw_deg = attitude.yaw_deg or 0.0
        return Readings(
            attitude.roll_deg, attitude.pitch_deg, yaw_deg, height.metres, -truth.up_m_s
        )

    def frames(self, stop: threading.Event) -> Iterator[Frame]:
        self.started_s = due_s = time.monotonic()
        duration_s = self.trajectory.duration_s
        while not stop.wait(due_s - time.monotonic()):
            now_s = time.monotonic()
            due_s = max(due_s + _FRAME_PERIOD_S, now_s)
            flown_s = min(now_s - self.started_s, duration_s)
            self._progress("Flying (seconds)", round(flown_s), round(duration_s))
            if flown_s >= duration_s:
                return
            truth = self.truth(now_s - CAMERA_DELAY_S)
            later = self.truth(now_s - CAMERA_DELAY_S + self._effects.exposure_s)
            yield Frame(now_s, self._lens.capture(truth.time_s, truth.pose, later.pose))
