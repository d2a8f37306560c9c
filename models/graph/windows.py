"""Pairs of windows to learn from: one of a camera's view, and the map's window nearest to it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...engines.arrays import Floats, Ints, Mask
from ...engines.detector import Detector
from ...engines.graph import POOL_CELLS, WINDOW_PX, Blocks, landmark_rows
from ...engines.matcher import CELL_PX, Matcher
from ..augment import Rng
from ..imagery import Ground
from ..views import GroundSampler, ViewPair, ViewShape, draw_views

# Retrieval has to work with a compass 15 degrees off and a height 20 % off: about two sigma.
_SHAPE = ViewShape(map_px=256, camera_px=192, turn_sigma_deg=7.0, scale_sigma=0.09)
_WINDOWS_PER_VIEW = 16
_MIN_COVERAGE = 0.5
_BLOCK_PX = POOL_CELLS * CELL_PX


class WindowPairs(NamedTuple):
    """N pairs. The graph network's two inputs are held in FP16, to fit in memory."""

    camera_windows: Floats
    camera_landmarks: Floats
    map_windows: Floats
    map_landmarks: Floats
    views: Ints  # which view each pair was cut from; windows of one view overlap


def draw_window_pairs(
    rng: Rng, sets: Mapping[str, Sequence[Ground]], views: int, matcher: Matcher, detector: Detector
) -> WindowPairs:
    def inputs(grey: Floats, valid: Mask, corners_cell: Ints) -> tuple[Floats, Floats]:
        image = np.clip(grey, 0, 255).round().astype(np.uint8)
        windows = Blocks.pool(matcher.describe(image, valid)).windows(corners_cell)
        landmarks = landmark_rows(detector.detect(image, valid), corners_cell)
        return windows.astype(np.float16), landmarks.astype(np.float16)

    sampler, parts = GroundSampler(sets), []
    for view in range(views):
        ground, other = sampler.pick(rng, 2)
        pair = draw_views(rng, ground, other, _SHAPE)
        camera_corners, map_corners = matching_corners(pair)
        chosen = rng.permutation(len(map_corners))[:_WINDOWS_PER_VIEW]
        seen = inputs(pair.camera_grey, pair.camera_valid, camera_corners[chosen])
        mapped = inputs(pair.map_grey, np.ones(pair.map_grey.shape, bool), map_corners[chosen])
        parts.append(WindowPairs(*seen, *mapped, np.full(len(chosen), view)))
    return WindowPairs(*(np.concatenate(column) for column in zip(*parts, strict=True)))


def matching_corners(pair: ViewPair) -> tuple[Ints, Ints]:
    """Every camera window at least half in view, and the whole map window nearest to it.

    Both are (N, 2) rows and columns of cells. Their centres differ by up to 1.5 cells an axis.
    """
    border_px = WINDOW_PX // 2
    valid = np.pad(pair.camera_valid, border_px).astype(np.float32)
    blocks = cv2.resize(
        valid, None, fx=1 / _BLOCK_PX, fy=1 / _BLOCK_PX, interpolation=cv2.INTER_AREA
    )
    coverage = sliding_window_view(blocks, (WINDOW_PX // _BLOCK_PX,) * 2).mean(axis=(2, 3))
    camera_px = np.argwhere(coverage >= _MIN_COVERAGE) * _BLOCK_PX - border_px

    to_centre_px = (WINDOW_PX - 1) / 2
    centres_xy = camera_px[:, ::-1] + to_centre_px
    mapped_xy = centres_xy @ pair.map_from_camera_px[:, :2].T + pair.map_from_camera_px[:, 2]
    map_px = np.rint((mapped_xy[:, ::-1] - to_centre_px) / _BLOCK_PX).astype(int) * _BLOCK_PX
    whole = ((map_px >= 0) & (map_px + WINDOW_PX <= pair.map_grey.shape)).all(axis=1)
    return camera_px[whole] // CELL_PX, map_px[whole] // CELL_PX
