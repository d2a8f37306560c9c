"""How the camera turned between two pictures of the ground, from the pictures alone."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from ...engines.arrays import Floats, Image
from ..localization.camera import Camera
from ..localization.frame import to_grey

_WIDTH_PX = 640
_MOST_FEATURES = 600
_LEAST_MATCHES = 25
_INLIER_PX = 1.5
_DISTINCT = 0.8
_LEAST_DEPTH = math.cos(math.radians(65))  # of a unit ray; a plane is of no use farther out


@dataclass(frozen=True)
class Features:
    plane_xy: Floats  # (N, 2) rays in camera axes, scaled to a depth of one
    descriptors: Floats
    pixel: float  # the size on that plane of a pixel of the picture searched


def describe(image: Image, camera: Camera) -> Features | None:
    shrink = min(_WIDTH_PX / camera.width_px, 1.0)
    grey = cv2.resize(to_grey(image), None, fx=shrink, fy=shrink, interpolation=cv2.INTER_AREA)
    sift = cv2.SIFT.create(_MOST_FEATURES, contrastThreshold=0.015, enable_precise_upscale=True)
    points, descriptors = sift.detectAndCompute(grey, None)
    if not points:
        return None
    rays = camera.rays((np.array([point.pt for point in points]) + 0.5) / shrink - 0.5)
    kept = rays[:, 2] > _LEAST_DEPTH
    if kept.sum() < _LEAST_MATCHES:
        return None
    return Features(rays[kept, :2] / rays[kept, 2:], descriptors[kept], 1 / shrink / camera.fx_px)


def measure_turn(before: Features, after: Features, down: Floats) -> Floats | None:
    """The (3, 3) rotation from the later camera's axes to the earlier one's.

    `down` is roughly where the ground lies in the earlier camera's axes. The ground need not be
    level: it only picks between the two motions that explain any view of a plane.
    """
    pairs = [
        (best.queryIdx, best.trainIdx)
        for best, second in cv2.BFMatcher().knnMatch(before.descriptors, after.descriptors, k=2)
        if best.distance < _DISTINCT * second.distance
    ]
    if len(pairs) < _LEAST_MATCHES:
        return None
    earlier, later = np.array(pairs).T
    homography, inliers = cv2.findHomography(
        before.plane_xy[earlier], after.plane_xy[later], cv2.RANSAC, _INLIER_PX * before.pixel
    )
    if homography is None or inliers.sum() < _LEAST_MATCHES:
        return None
    _, rotations, _, normals = cv2.decomposeHomographyMat(homography, np.eye(3))
    rotation = rotations[int(np.argmax([normal.ravel() @ down for normal in normals]))]
    return np.asarray(rotation.T) if np.isfinite(rotation).all() else None
