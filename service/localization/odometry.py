"""Motion from one frame to the next, from the pictures alone.

Frames are levelled as if from a height of one, so nothing here depends on the map, the height
sensor or the compass, and it works as well at touchdown as at cruise.
"""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from ...engines.arrays import Floats, Image, Mask
from ...engines.matcher import normalise_contrast
from .frame import Canvas, Footprint, Frame
from .pose import HEADING, LOG_HEIGHT, POSE_SIZE, POSITION, TILT, clockwise, rays_to, wrap_rad

_CANVAS_PX = 192
_CANVAS_SPANS = 1.3
_FLOW_WINDOW_PX = (13, 13)
_FLOW_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 0.02)
_MOST_CORNERS = 100
_FEWEST_INLIERS = 14
_INLIER_PX = 1.2
_LEAST_LIKENESS = 0.6  # correlation of a corner's surroundings in the two frames
# A leg, a cable or dirt on the lens stands still in one part of the picture; ground fills it.
_LEAST_SPREAD = 0.09
# Measuring against one kept frame for a while stops a hover from drifting.
_KEY_REACH = 0.06


@dataclass(frozen=True)
class Motion:
    """Between two successive frames."""

    ray_before: Floats  # (3,) toward one point of the ground, in the earlier camera's axes
    ray_after: Floats  # the same point in the later camera's
    turn_rad: float
    log_climb: float  # the logarithm of the later height over the earlier
    distance: float  # in heights


@dataclass(frozen=True)
class _Key:
    canvas: Canvas
    frame_gsd: float
    picture: Image
    valid: Mask
    corners_px: Floats


class Odometry:
    def __init__(self) -> None:
        self._key: _Key | None = None
        self._last: tuple[Frame, Floats] | None = None  # with its pose in the key's coordinates
        self._rates = np.zeros(4)  # east, north, heading, log height a second, in that pose's axes

    def forget(self) -> None:
        self._key = self._last = None

    def update(self, frame: Frame, dt_s: float, tilt_rad: Floats) -> Motion | None:
        """The motion since the frame before, if it can be measured. `tilt_rad` is the mount's."""
        motion = None
        if self._key is not None and self._last is not None:
            before, pose_before = self._last
            guess = self._predict(before, frame, pose_before, dt_s)
            guess[TILT] = tilt_rad
            found = _follow(self._key, frame, guess) or _recover(self._key, frame, guess)
            if found is not None:
                pose, anchor = found
                change = (pose - pose_before)[:4]
                change[HEADING] = wrap_rad(change[HEADING])
                change[POSITION] = change[POSITION] @ _axes(pose) / math.exp(2 * pose[LOG_HEIGHT])
                self._rates = change / dt_s
                motion = Motion(
                    rays_to(pose_before, before.attitude, anchor, 0.0),
                    rays_to(pose, frame.attitude, anchor, 0.0),
                    float(change[HEADING]),
                    float(change[LOG_HEIGHT]),
                    math.hypot(*change[POSITION]),
                )
                if np.abs(pose[:4]).max() < _KEY_REACH and _same_tilt(before, frame):
                    self._last = frame, pose
                    return motion
        pose = np.zeros(POSE_SIZE)
        pose[TILT] = tilt_rad
        footprint = frame.footprint(pose)
        self._key = footprint and _make_key(frame, pose, footprint)
        self._last = frame, pose
        return motion

    def _predict(self, before: Frame, frame: Frame, pose: Floats, dt_s: float) -> Floats:
        change = self._rates * dt_s
        change[POSITION] = _axes(pose) @ change[POSITION]
        change[LOG_HEIGHT] = np.clip(change[LOG_HEIGHT], -0.5, 0.5)
        if before.attitude.yaw_deg is not None and frame.attitude.yaw_deg is not None:
            change[HEADING] = wrap_rad(
                math.radians(frame.attitude.yaw_deg - before.attitude.yaw_deg)
            )
        guess = pose.copy()
        guess[:4] += change
        return guess


def _axes(pose: Floats) -> Floats:
    return clockwise(pose[HEADING]) * math.exp(pose[LOG_HEIGHT])


def _same_tilt(before: Frame, frame: Frame) -> bool:
    first, second = before.attitude, frame.attitude
    return math.hypot(first.roll_deg - second.roll_deg, first.pitch_deg - second.pitch_deg) < 3


def _picture(frame: Frame, pose: Floats, canvas: Canvas, frame_gsd: float) -> tuple[Image, Mask]:
    grey, valid = frame.warp(pose, canvas, frame_gsd)
    # Optical flow takes brightness to be constant, and a camera's exposure is not.
    normalised = normalise_contrast(grey, valid)
    return cv2.addWeighted(normalised, 48.0, normalised, 0.0, 128.0, dtype=cv2.CV_8U), valid


def _inside(valid: Mask) -> Image:
    return cv2.erode(valid.view(np.uint8), np.ones(_FLOW_WINDOW_PX, np.uint8), borderValue=(0,))


def _make_key(frame: Frame, pose: Floats, footprint: Footprint) -> _Key | None:
    canvas = Canvas(footprint.centre_m, footprint.span_m * _CANVAS_SPANS / _CANVAS_PX, _CANVAS_PX)
    picture, valid = _picture(frame, pose, canvas, footprint.gsd_m)
    corners = cv2.goodFeaturesToTrack(picture, _MOST_CORNERS, 0.03, 9, mask=_inside(valid))
    if corners is None or len(corners) < _FEWEST_INLIERS:
        return None
    return _Key(canvas, footprint.gsd_m, picture, valid, corners[:, 0])


def _follow(key: _Key, frame: Frame, guess: Floats) -> tuple[Floats, Floats] | None:
    """The frame's pose by optical flow from `guess`, and the middle of the ground that shows it."""
    picture, valid = _picture(frame, guess, key.canvas, key.frame_gsd)
    moved_px, found, _ = cv2.calcOpticalFlowPyrLK(
        key.picture,
        picture,
        key.corners_px,
        key.corners_px.copy(),
        winSize=_FLOW_WINDOW_PX,
        maxLevel=2,
        criteria=_FLOW_CRITERIA,
    )
    column, row = np.rint(moved_px).astype(np.intp).clip(0, _CANVAS_PX - 1).T
    kept = (found[:, 0] > 0) & (_inside(valid)[row, column] > 0)
    kept &= _likeness(key.picture, key.corners_px, picture, moved_px) > _LEAST_LIKENESS
    return _fit(key, guess, key.corners_px[kept], moved_px[kept])


def _likeness(first: Image, first_px: Floats, second: Image, second_px: Floats) -> Floats:
    """Flow always ends somewhere, even in noise: this tells whether the two places look alike."""
    offsets = np.mgrid[-4:5, -4:5].reshape(2, -1).T.astype(np.float32)
    one, other = (
        cv2.remap(image, points[:, None] + offsets, None, cv2.INTER_LINEAR).astype(np.float32)  # type: ignore[call-overload]
        for image, points in ((first, first_px), (second, second_px))
    )
    one -= one.mean(axis=1, keepdims=True)
    other -= other.mean(axis=1, keepdims=True)
    scale = np.sqrt((one * one).sum(axis=1) * (other * other).sum(axis=1))
    return np.asarray((one * other).sum(axis=1) / (scale + 1e-6))


def _recover(key: _Key, frame: Frame, guess: Floats) -> tuple[Floats, Floats] | None:
    """After a step too large or sudden for flow, get near by matching corners."""
    still = guess.copy()
    still[:4] = 0.0
    picture, valid = _picture(frame, still, key.canvas, key.frame_gsd)
    orb = cv2.ORB.create(400, nlevels=3, edgeThreshold=10, patchSize=19, fastThreshold=12)
    before, described_before = orb.detectAndCompute(key.picture, _inside(key.valid))
    after, described_after = orb.detectAndCompute(picture, _inside(valid))
    if not before or not after:
        return None
    pairs = cv2.BFMatcher(cv2.NORM_HAMMING, crossCheck=True).match(
        described_before, described_after
    )
    before_px = np.array([before[pair.queryIdx].pt for pair in pairs])
    after_px = np.array([after[pair.trainIdx].pt for pair in pairs])
    rough = _fit(key, still, before_px, after_px, inlier_px=3.0, fewest=8, least_share=0.0)
    return rough and _follow(key, frame, rough[0])


def _fit(
    key: _Key,
    guess: Floats,
    before_px: Floats,
    after_px: Floats,
    inlier_px: float = _INLIER_PX,
    fewest: int = _FEWEST_INLIERS,
    least_share: float = 0.35,
) -> tuple[Floats, Floats] | None:
    if len(before_px) < fewest:
        return None
    # Affine, not a similarity: sloping ground shears the flow.
    _, inliers = cv2.estimateAffine2D(
        after_px, before_px, ransacReprojThreshold=inlier_px, maxIters=1000, refineIters=0
    )
    if inliers is None or inliers.sum() < max(fewest, least_share * len(before_px)):
        return None
    agree = inliers[:, 0] > 0
    if np.linalg.eigvalsh(np.cov(before_px[agree].T))[0] < (_LEAST_SPREAD * _CANVAS_PX / 2) ** 2:
        return None
    before, after = (key.canvas.to_ground(px[agree].astype(float)) for px in (before_px, after_px))
    anchor, middle = before.mean(axis=0), after.mean(axis=0)
    affine = np.linalg.lstsq(after - middle, before - anchor, rcond=None)[0].T
    turn_rad, scale = _turn_and_scale(affine, guess[POSITION] + anchor - middle)
    if not 0.5 < scale < 2.0:
        return None
    pose = guess.copy()
    pose[POSITION] = anchor + scale * clockwise(turn_rad) @ (guess[POSITION] - middle)
    pose[HEADING] += turn_rad
    pose[LOG_HEIGHT] += math.log(scale)
    return pose, anchor


def _turn_and_scale(affine: Floats, travel: Floats) -> tuple[float, float]:
    """Depth moves points only along the line of travel, so trust what happens across it."""
    across = np.array([travel[1], -travel[0]])
    weight = np.outer(across, across) + 0.01**2 * np.eye(2)
    (a, b), (c, d) = weight @ affine / np.trace(weight)
    return math.atan2(b - c, a + d), math.hypot(a + d, b - c)
