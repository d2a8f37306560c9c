"""Motion from one frame to the next, from the pictures alone.

Frames are levelled as if from a height of one, so nothing here depends on the map, the height
sensor or the compass, and it works as well at touchdown as at cruise.
"""

import math
from dataclasses import dataclass

import numpy as np

from ...engines.arrays import Floats
from .flow import Flow, Key, follow_corners, make_key, match_corners
from .frame import Frame
from .pose import HEADING, LOG_HEIGHT, POSE_SIZE, POSITION, TILT, clockwise, rays_to, wrap_rad

MEASURED = slice(HEADING, TILT.stop)  # heading, height, and the errors of roll and pitch

# Measuring against one kept frame for a while stops a hover from drifting.
_KEY_REACH = 0.06
_KEY_TILT_DEG = 5.0
# Errors for each height travelled. A lens whose distortion is not known bends the flow as a tilt
# or a climb would, so those two are believed in a hover and hardly at all in cruise.
_ANCHOR_SIGMA = 0.006
_TURN_SIGMA_RAD = math.radians(0.7)
_CLIMB_SIGMA = 0.04
_TILT_SIGMA_RAD = 0.1


@dataclass(frozen=True)
class Motion:
    """Between two successive frames."""

    ray_before: Floats  # (3,) toward one point of the ground, in the earlier camera's axes
    ray_after: Floats  # the same point in the later camera's
    anchor_variance: float  # of that point, in heights
    change: Floats  # (4,) of the MEASURED part of the pose
    covariance: Floats  # (4, 4)


class Odometry:
    def __init__(self) -> None:
        self._key: tuple[Key, Frame] | None = None
        self._last: tuple[Frame, Floats] | None = None  # with its pose in the key's coordinates
        self._rates = np.zeros(4)  # east, north, heading, log height a second, in that pose's axes

    def forget(self) -> None:
        self._key = self._last = None

    def update(self, frame: Frame, dt_s: float, tilt_rad: Floats) -> Motion | None:
        """The motion since the frame before, if it can be measured.

        `tilt_rad` is the best guess at what must be added to the reported roll and pitch.
        """
        motion = None
        if self._key is not None and self._last is not None:
            (key, key_frame), (before, pose_before) = self._key, self._last
            flow = follow_corners(key, frame, self._predict(before, frame, pose_before, dt_s))
            if flow is None and (rough := match_corners(key, frame, tilt_rad)) is not None:
                flow = follow_corners(key, frame, rough)
            if flow is not None:
                motion = self._motion(before, pose_before, frame, flow, dt_s)
                swing_deg = key_frame.attitude.tilt_from_deg(frame.attitude)
                if np.abs(flow.pose[:4]).max() < _KEY_REACH and swing_deg < _KEY_TILT_DEG:
                    self._last = frame, flow.pose
                    return motion
        pose = np.zeros(POSE_SIZE)
        pose[TILT] = tilt_rad
        new_key = make_key(frame, pose)
        self._key, self._last = (new_key, frame) if new_key else None, (frame, pose)
        return motion

    def _predict(self, before: Frame, frame: Frame, pose: Floats, dt_s: float) -> Floats:
        change = self._rates * dt_s
        change[POSITION] = _axes(pose) @ change[POSITION]
        change[LOG_HEIGHT] = np.clip(change[LOG_HEIGHT], -0.5, 0.5)
        yaw_before_deg, yaw_deg = before.attitude.yaw_deg, frame.attitude.yaw_deg
        if yaw_before_deg is not None and yaw_deg is not None:
            change[HEADING] = wrap_rad(math.radians(yaw_deg - yaw_before_deg))
        guess = pose.copy()
        guess[:4] += change
        return guess

    def _motion(
        self, before: Frame, pose_before: Floats, frame: Frame, flow: Flow, dt_s: float
    ) -> Motion:
        change = flow.pose - pose_before
        change[HEADING] = wrap_rad(change[HEADING])
        change[POSITION] = np.linalg.solve(_axes(flow.pose), change[POSITION])
        self._rates = change[:4] / dt_s
        distance = math.hypot(*change[POSITION])
        spent = distance + abs(change[LOG_HEIGHT]) + 0.3 * abs(change[HEADING]) + 1e-3 * dt_s
        noise = flow.covariance[MEASURED, MEASURED]
        with_tilt = noise[:, 2:] @ np.linalg.inv(noise[2:, 2:])
        # Against one key, the frames' noise cancels instead of adding up.
        covariance = noise * min(3 * dt_s, 1.0) + spent * (
            _TILT_SIGMA_RAD**2 * with_tilt @ with_tilt.T
            + np.diag([_TURN_SIGMA_RAD**2, _CLIMB_SIGMA**2, 0, 0])
        )
        return Motion(
            rays_to(pose_before, before.attitude, flow.anchor, 0.0),
            rays_to(flow.pose, frame.attitude, flow.anchor, 0.0),
            _ANCHOR_SIGMA**2 * spent + 0.0003**2,
            change[MEASURED],
            covariance,
        )


def _axes(pose: Floats) -> Floats:
    return clockwise(pose[HEADING]) * math.exp(pose[LOG_HEIGHT])
