"""A whole simulated flight: the path, the camera and the sensors together."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ...maps.imagery import Imagery
from ..localization.camera import Camera
from ..localization.records import Observation
from .effects import ORDINARY_EFFECTS, Effects, SimulatedCamera
from .ground import Ground
from .raycast import Relief
from .render import Renderer
from .sensors import ORDINARY_SENSORS, SensorErrors, Sensors
from .trajectory import Plan, Trajectory, Truth


@dataclass(frozen=True)
class SimulatedFlight:
    """(truth, observation) pairs, each rendered when the iteration reaches it."""

    frame_count: int
    _frames: Callable[[], Iterator[tuple[Truth, Observation]]]

    def __iter__(self) -> Iterator[tuple[Truth, Observation]]:
        return self._frames()

    def __len__(self) -> int:
        return self.frame_count


def simulate_flight(
    ground: Ground | Imagery,
    camera: Camera,
    plan: Plan,
    *,
    rate_hz: float = 10.0,
    terrain: Relief | None = None,
    effects: Effects = ORDINARY_EFFECTS,
    errors: SensorErrors = ORDINARY_SENSORS,
    seed: int = 0,
) -> SimulatedFlight:
    """The effects and errors default to those of an ordinary aircraft, not to none."""
    renderer = Renderer(ground, camera, terrain, grain=plan.take_off or plan.land)
    trajectory = Trajectory(plan, renderer.ground, terrain)
    sensors = Sensors(errors, trajectory.takeoff_altitude_m, seed)
    frame_count = math.floor(trajectory.duration_s * rate_hz + 1e-9) + 1

    def frames() -> Iterator[tuple[Truth, Observation]]:
        lens = SimulatedCamera(renderer, effects, seed)  # anew, so that every pass is the same
        for index in range(frame_count):
            time_s = index / rate_hz
            truth, later = trajectory.at(time_s), trajectory.at(time_s + effects.exposure_s)
            image = lens.capture(time_s, truth.pose, later.pose)
            yield truth, Observation(time_s, image, sensors.attitude(truth), sensors.height(truth))

    return SimulatedFlight(frame_count, frames)
