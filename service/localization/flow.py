"""Finds a frame's pose against a kept frame, in coordinates where that frame's height is one."""

import math
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from ...engines.arrays import Floats, Image, Mask
from ...engines.matcher import normalise_contrast
from .frame import Canvas, Frame, scatter
from .pose import HEADING, LOG_HEIGHT, POSE_SIZE, POSITION, SLOPE, TILT, linearise, rays_to

_CANVAS_PX = 192
_CANVAS_SPANS = 1.3
_WINDOW_PX = (13, 13)
_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 0.02)
_MOST_CORNERS = 100
_FEWEST_INLIERS = 14
_LEAST_INLIER_SHARE = 0.35
_INLIER_PX = 1.5
_LEAST_RESEMBLANCE = 0.6  # correlation of a corner's surroundings in the two frames
_SURROUNDINGS_PX = np.mgrid[-4:5, -4:5].reshape(2, 1, -1).astype(np.float32)
# A leg, a cable or dirt on the lens stands still in one part of the picture; ground fills it.
_LEAST_SPREAD_PX = 9.0
_CORNER_SIGMA_PX = 0.15
_DEPTH_SIGMA = 0.05  # roofs and crowns, in heights
_PRIOR_INFORMATION = np.array([0, 0, 0, 0, 0.05**-2, 0.05**-2, 0.1**-2, 0.1**-2])


@dataclass(frozen=True)
class Key:
    canvas: Canvas
    frame_gsd: float
    picture: Image
    valid: Mask
    corners_px: Floats


@dataclass(frozen=True)
class Flow:
    pose: Floats
    anchor: Floats  # the middle of the ground that both frames show
    covariance: Floats  # (8, 8) of the pose, from the corners' noise alone


def make_key(frame: Frame, pose: Floats) -> Key | None:
    footprint = frame.footprint(pose)
    if footprint is None:
        return None
    canvas = Canvas(footprint.centre_m, footprint.span_m * _CANVAS_SPANS / _CANVAS_PX, _CANVAS_PX)
    picture, valid = _picture(frame, pose, canvas, footprint.gsd_m)
    corners = cv2.goodFeaturesToTrack(picture, _MOST_CORNERS, 0.03, 9, mask=_inside(valid))
    if corners is None or len(corners) < _FEWEST_INLIERS:
        return None
    return Key(canvas, footprint.gsd_m, picture, valid, corners[:, 0])


def follow_corners(key: Key, frame: Frame, guess: Floats) -> Flow | None:
    """By optical flow, which needs `guess` to be near."""
    picture, valid = _picture(frame, guess, key.canvas, key.frame_gsd)
    corners_px = key.corners_px
    moved_px, found, _ = cv2.calcOpticalFlowPyrLK(
        key.picture, picture, corners_px, corners_px.copy(), None, None, _WINDOW_PX, 2, _CRITERIA
    )
    column, row = np.rint(moved_px).astype(np.intp).clip(0, _CANVAS_PX - 1).T
    kept = (found[:, 0] > 0) & (_inside(valid)[row, column] > 0)
    kept &= _resemblance(key.picture, corners_px, picture, moved_px) > _LEAST_RESEMBLANCE
    before_px, after_px = corners_px[kept], moved_px[kept]
    if len(before_px) < _FEWEST_INLIERS:
        return None
    # Affine, not a similarity: sloping ground shears the flow.
    _, inliers = cv2.estimateAffine2D(
        after_px, before_px, ransacReprojThreshold=_INLIER_PX, maxIters=300, refineIters=0
    )
    if inliers is None or inliers.sum() < max(_FEWEST_INLIERS, _LEAST_INLIER_SHARE * kept.sum()):
        return None
    agree = inliers[:, 0] > 0
    _, (xx, xy, yy) = scatter(before_px[agree])
    if (xx + yy) / 2 - math.hypot((xx - yy) / 2, xy) < _LEAST_SPREAD_PX**2:
        return None
    before, after = (key.canvas.to_ground(px[agree]) for px in (before_px, after_px))
    return _fit(frame, guess, before, after, _CORNER_SIGMA_PX * key.canvas.gsd_m)


def match_corners(key: Key, frame: Frame, tilt_rad: Floats) -> Floats | None:
    """A rough pose after a step too large or too sudden for flow."""
    pose = np.zeros(POSE_SIZE)
    pose[TILT] = tilt_rad
    picture, valid = _picture(frame, pose, key.canvas, key.frame_gsd)
    orb = cv2.ORB.create(400, nlevels=3, edgeThreshold=10, patchSize=19, fastThreshold=12)
    before, codes_before = orb.detectAndCompute(key.picture, _inside(key.valid))
    after, codes_after = orb.detectAndCompute(picture, _inside(valid))
    if not before or not after:
        return None
    pairs = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(codes_before, codes_after)
    if len(pairs) < _FEWEST_INLIERS:
        return None
    warp, _ = cv2.estimateAffinePartial2D(
        key.canvas.to_ground(np.array([after[pair.trainIdx].pt for pair in pairs])),
        key.canvas.to_ground(np.array([before[pair.queryIdx].pt for pair in pairs])),
        ransacReprojThreshold=3 * key.canvas.gsd_m,
    )
    if warp is None or not 0.5 < (scale := math.hypot(*warp[0, :2])) < 2.0:
        return None
    pose[POSITION], pose[LOG_HEIGHT] = warp[:, 2], math.log(scale)
    pose[HEADING] = math.atan2(warp[0, 1], warp[0, 0])
    return pose


def _picture(frame: Frame, pose: Floats, canvas: Canvas, frame_gsd: float) -> tuple[Image, Mask]:
    grey, valid = frame.warp(pose, canvas, frame_gsd)
    # Optical flow takes brightness to be constant, and a camera's exposure is not.
    normalised = normalise_contrast(grey, valid)
    return cv2.addWeighted(normalised, 48.0, normalised, 0.0, 128.0, dtype=cv2.CV_8U), valid


def _inside(valid: Mask) -> Image:
    return cv2.erode(valid.view(np.uint8), np.ones(_WINDOW_PX, np.uint8), borderValue=(0,))


def _resemblance(first: Image, first_px: Floats, second: Image, second_px: Floats) -> Floats:
    """Flow always ends somewhere, even in noise: this tells whether the two places look alike."""
    one, other = (
        cv2.remap(image, x_px, y_px, cv2.INTER_LINEAR).astype(np.float32)
        for image, points in ((first, first_px), (second, second_px))
        for x_px, y_px in [points.T[:, :, None] + _SURROUNDINGS_PX]
    )
    one -= one.sum(axis=1, keepdims=True) / one.shape[1]
    other -= other.sum(axis=1, keepdims=True) / other.shape[1]
    dot = partial(np.einsum, "ij,ij->i")
    return np.asarray(dot(one, other) / (np.sqrt(dot(one, one) * dot(other, other)) + 1e-6))


def _fit(frame: Frame, guess: Floats, before: Floats, after: Floats, sigma: float) -> Flow | None:
    """Gauss-Newton on where the corners lay `before` and lie `after`.

    A corner's unknown depth moves it only along its line of parallax, so the turn, the climb and
    the tilt rest on what happens across that line.
    """
    rays, anchor = rays_to(guess, frame.attitude, after, 0.0), before.mean(axis=0)
    pose = guess.copy()
    for _ in range(3):
        landed, jacobian = linearise(pose, frame.attitude, rays)
        parallax = (before - pose[POSITION]) / math.exp(pose[LOG_HEIGHT]) - before
        jacobian[:, :, SLOPE] = parallax[:, :, None] * (before - anchor)[:, None, :]
        spread = parallax * _DEPTH_SIGMA
        along = spread[:, :, None] * spread[:, None, :]
        weights = np.eye(2) - along / (sigma**2 + (spread**2).sum(axis=1))[:, None, None]
        weighted = (weights @ jacobian).reshape(-1, POSE_SIZE) / sigma**2
        information = weighted.T @ jacobian.reshape(-1, POSE_SIZE) + np.diag(_PRIOR_INFORMATION)
        covariance = np.linalg.inv(information)
        pull = weighted.T @ (before - landed).ravel() - _PRIOR_INFORMATION * (pose - guess)
        step = covariance @ pull
        pose[: SLOPE.start] += step[: SLOPE.start]
        if not np.abs(step[: SLOPE.start]).max() < 0.5:
            return None
        if np.abs(step[: SLOPE.start]).max() < 0.003:
            break
    return Flow(pose, anchor, covariance)
