"""The ODOMETRY message, in the form that each autopilot accepts."""

import math

from .local_metres import north_east_m
from .rotations import matrix_of
from .telemetry import Aircraft
from .track import Position
from .wire import Firmware, Message, mavlink

_UNKNOWN = (math.nan,) * 3
_NO_COVARIANCE = (math.nan, *[0.0] * 20)
# Places in the upper triangle of a 6x6 covariance.
_XX, _XY, _YY, _ZZ = 0, 1, 6, 11
_ANGLES = (15, 18, 20)
_ECHO_VARIANCE = 1e4  # marks what is only the autopilot's own value, should someone fuse it
_FAILED = -1
_HALF_QUALITY_SIGMA_M = 5.0


class Odometry:
    def __init__(self, firmware: Firmware) -> None:
        self._firmware = firmware
        self._reset_counter = 0

    def position(self, now_s: float, position: Position, aircraft: Aircraft) -> Message:
        on_ardupilot = self._firmware is Firmware.ARDUPILOT
        origin, place, velocity = aircraft.origin, position.place, position.velocity
        north_m, east_m = north_east_m(
            self._firmware, (origin.lat_deg, origin.lon_deg), place.lat_deg, place.lon_deg
        )
        pose_covariance = [0.0] * 21
        pose_covariance[_YY], pose_covariance[_XY], pose_covariance[_XX] = position.covariance_en_m2
        # ArduPilot folds the three variances into one sigma, so height must add nothing to it.
        pose_covariance[_ZZ] = 0.0 if on_ardupilot else _ECHO_VARIANCE
        for entry in _ANGLES:
            pose_covariance[entry] = _ECHO_VARIANCE

        body_m_s, velocity_covariance = list(_UNKNOWN), list(_NO_COVARIANCE)
        if velocity is not None and aircraft.down_m_s is not None:
            # Older ArduPilots fuse all three axes whatever EK3_SRC2_VELZ says. Zero would fight
            # every climb, and the EKF's own rate would confirm its own error.
            ned_m_s = velocity.north_m_s, velocity.east_m_s, aircraft.down_m_s
            body_m_s = (matrix_of(aircraft.ned_from_body).T @ ned_m_s).tolist()
            for entry in (_XX, _YY, _ZZ):
                velocity_covariance[entry] = velocity.sigma_m_s**2

        self._reset_counter = position.relocations % 256
        return self._message(
            now_s,
            (north_m, east_m, aircraft.down_m),
            # ArduPilot turns the velocity back with this attitude. PX4 uses its own.
            aircraft.ned_from_body.tolist() if on_ardupilot else [math.nan] * 4,
            body_m_s,
            (pose_covariance, velocity_covariance),
            max(1, round(100 / (1 + place.sigma_m / _HALF_QUALITY_SIGMA_M))),
        )

    def no_position(self, now_s: float) -> Message | None:
        """ArduPilot will not arm without a message every 300 ms. PX4 ignores quality, so it
        gets none.

        Two things keep this from being fused. Its quality is under VISO_QUAL_MIN, and should
        that be set to -1, the EKF still discards a position or a velocity that holds a NaN.
        """
        if self._firmware is not Firmware.ARDUPILOT:
            return None
        covariances = list(_NO_COVARIANCE), list(_NO_COVARIANCE)
        return self._message(now_s, _UNKNOWN, [1, 0, 0, 0], list(_UNKNOWN), covariances, _FAILED)

    def _message(
        self,
        now_s: float,
        ned_m: tuple[float, float, float],
        quaternion: list[float],
        body_m_s: list[float],
        covariances: tuple[list[float], list[float]],
        quality: int,
    ) -> Message:
        # Each autopilot drops or rotates the other's frame, though both mean north, east, down.
        on_ardupilot = self._firmware is Firmware.ARDUPILOT
        return mavlink.MAVLink_odometry_message(
            round(now_s * 1e6),  # the time of sending: the age is in the autopilot's parameter
            mavlink.MAV_FRAME_LOCAL_FRD if on_ardupilot else mavlink.MAV_FRAME_LOCAL_NED,
            mavlink.MAV_FRAME_BODY_FRD,
            *ned_m,
            quaternion,
            *body_m_s,
            *_UNKNOWN,
            *covariances,
            self._reset_counter,
            mavlink.MAV_ESTIMATOR_TYPE_VISION,
            quality,
        )
