"""The lens, and the rotation between the camera and the ground.

Camera axes are forward (the image's top), right, and down (the optical axis), so that a camera
fixed under an aircraft has the aircraft's own roll, pitch and yaw.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import cv2
import numpy as np

from ...engines.arrays import Floats, Mask

_EDGE_POINTS = 9
_UNDISTORT_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 100, 1e-9)


@dataclass(frozen=True)
class Camera:
    """Intrinsics in OpenCV's conventions: the first pixel's centre is (0, 0)."""

    width_px: int
    height_px: int
    fx_px: float
    fy_px: float
    cx_px: float
    cy_px: float
    model: Literal["pinhole", "fisheye"] = "pinhole"
    # Pinhole: k1, k2, p1, p2, k3, k4, k5, k6. Fisheye: k1 to k4. Those left out are zero.
    distortion: tuple[float, ...] = ()

    @classmethod
    def from_hfov(cls, width_px: int, height_px: int, hfov_deg: float) -> "Camera":
        focal_px = width_px / 2 / math.tan(math.radians(hfov_deg) / 2)
        return cls(width_px, height_px, focal_px, focal_px, (width_px - 1) / 2, (height_px - 1) / 2)

    def rays(self, pixels_xy: Floats) -> Floats:
        """(N, 2) pixels to (N, 3) unit rays in camera axes."""
        plane = (np.asarray(pixels_xy, float) - (self.cx_px, self.cy_px)) / (self.fx_px, self.fy_px)
        depth = np.ones(len(plane))
        if self.model == "fisheye":
            radius = np.maximum(np.hypot(*plane.T), 1e-12)
            angles_rad, radii = self._fisheye_curve
            angle_rad = np.interp(radius, radii, angles_rad)
            plane, depth = plane * (np.sin(angle_rad) / radius)[:, None], np.cos(angle_rad)
        elif any(self.distortion):
            plane = cv2.undistortImagePoints(
                plane[:, None], np.eye(3), np.array(self._coefficients), None, _UNDISTORT_CRITERIA
            )[:, 0]
        rays = np.column_stack([-plane[:, 1], plane[:, 0], depth])
        return np.asarray(rays / np.linalg.norm(rays, axis=1, keepdims=True))

    def project(self, rays: Floats) -> tuple[Floats, Floats, Mask]:
        """(..., 3) rays in camera axes to pixel x, pixel y, and whether the lens model holds."""
        right, down, depth = rays[..., 1], -rays[..., 0], rays[..., 2]
        if self.model == "fisheye":
            radius = np.maximum(np.hypot(right, down), 1e-12)
            angle_rad = np.arctan2(radius, depth)
            stretch = self._fisheye_radius(angle_rad) / radius
            x, y, holds = right * stretch, down * stretch, angle_rad < self._fisheye_curve[0][-1]
        else:
            ahead = np.maximum(depth, 1e-6)
            x, y = right / ahead, down / ahead
            # Past the corners the polynomial folds back into the picture.
            holds = (depth > 0) & (x * x + y * y < self._pinhole_reach)
            if any(self.distortion):
                x, y = self._distort(np.where(holds, x, 0.0), np.where(holds, y, 0.0))
        return x * self.fx_px + self.cx_px, y * self.fy_px + self.cy_px, holds

    @cached_property
    def sample_rays(self) -> Floats:
        """(N, 3) rays through an even lattice over the picture, its edges included."""
        x_px, y_px = np.meshgrid(
            np.linspace(0, self.width_px - 1, _EDGE_POINTS),
            np.linspace(0, self.height_px - 1, _EDGE_POINTS),
        )
        return self.rays(np.column_stack([x_px.ravel(), y_px.ravel()]))

    @cached_property
    def _coefficients(self) -> tuple[float, ...]:
        return (*self.distortion, *[0.0] * (8 - len(self.distortion)))

    @cached_property
    def _pinhole_reach(self) -> float:
        """The squared radius, before distortion, a little beyond the farthest corner."""
        return 1.3 * float(np.max(1.0 / self.sample_rays[:, 2] ** 2 - 1.0))

    def _distort(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        k1, k2, p1, p2, k3, k4, k5, k6 = self._coefficients
        r2 = x * x + y * y
        radial = (1 + r2 * (k1 + r2 * (k2 + r2 * k3))) / (1 + r2 * (k4 + r2 * (k5 + r2 * k6)))
        return (
            x * radial + 2 * p1 * x * y + p2 * (r2 + 2 * x * x),
            y * radial + 2 * p2 * x * y + p1 * (r2 + 2 * y * y),
        )

    def _fisheye_radius(self, angle_rad: Floats) -> Floats:
        k1, k2, k3, k4 = self._coefficients[:4]
        a2 = angle_rad * angle_rad
        return np.asarray(angle_rad * (1 + a2 * (k1 + a2 * (k2 + a2 * (k3 + a2 * k4)))))

    @cached_property
    def _fisheye_curve(self) -> tuple[Floats, Floats]:
        """Angle against radius while it rises. OpenCV's own inverse stops at 90 degrees."""
        angles_rad = np.linspace(0.0, 0.7 * math.pi, 4096)
        radii = self._fisheye_radius(angles_rad)
        rising = np.logical_and.accumulate(np.diff(radii, prepend=-1.0) > 0)
        return angles_rad[rising], radii[rising]


def ned_from_camera(roll_rad: float, pitch_rad: float, yaw_rad: float) -> Floats:
    """The (3, 3) rotation that takes camera axes to north, east, down."""
    sr, cr = math.sin(roll_rad), math.cos(roll_rad)
    sp, cp = math.sin(pitch_rad), math.cos(pitch_rad)
    sy, cy = math.sin(yaw_rad), math.cos(yaw_rad)
    return np.array(
        [
            [cy * cp, cy * sp * sr - sy * cr, cy * sp * cr + sy * sr],
            [sy * cp, sy * sp * sr + cy * cr, sy * sp * cr - cy * sr],
            [-sp, cp * sr, cp * cr],
        ]
    )


def angles_deg(rotation: Floats) -> tuple[float, float, float]:
    """Roll, pitch and yaw: the inverse of `ned_from_camera`."""
    return (
        math.degrees(math.atan2(rotation[2, 1], rotation[2, 2])),
        math.degrees(math.atan2(-rotation[2, 0], math.hypot(rotation[2, 1], rotation[2, 2]))),
        math.degrees(math.atan2(rotation[1, 0], rotation[0, 0])) % 360.0,
    )
