"""Pairs of windows to learn from: one of a camera's view, and the map's window nearest to it."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...engines.arrays import Floats, Image, Ints, Mask
from ...engines.detector import Detector
from ...engines.graph import POOL_CELLS, WINDOW_PX, Blocks, landmark_rows
from ...engines.matcher import CELL_PX, Matcher
from ..augment import Rng
from ..views import GroundSampler, ViewPair, ViewShape, draw_views

# Retrieval has to work with a compass 15 degrees off and a height 20 % off: about two sigma.
_SHAPE = ViewShape(map_px=256, camera_px=192, turn_sigma_deg=7.0, scale_sigma=0.09)
_MIN_COVERAGE = 0.5
_BLOCK_PX = POOL_CELLS * CELL_PX


class View(NamedTuple):
    """A camera's view, the map around it, and N pairs of their windows, the camera's first."""

    scene: str  # the piece of ground
    camera_grey: Image
    camera_valid: Mask
    map_grey: Image
    map_from_camera_px: Floats  # (2, 3)
    corners_cell: Ints  # (2, N, 2)
    windows: Floats  # (2, N, 1024), in FP16 to fit in memory


def draw_view(rng: Rng, sampler: GroundSampler, matcher: Matcher, windows: int) -> View:
    ground, other = sampler.pick(rng, 2)
    pair = draw_views(rng, ground, other, _SHAPE)
    corners_cell = np.stack(matching_corners(pair))
    corners_cell = corners_cell[:, np.resize(rng.permutation(corners_cell.shape[1]), windows)]
    seen, mapped = (
        np.clip(grey, 0, 255).round().astype(np.uint8) for grey in (pair.camera_grey, pair.map_grey)
    )
    pooled = [
        Blocks.pool(matcher.describe(seen, pair.camera_valid)).windows(corners_cell[0]),
        Blocks.pool(matcher.describe(mapped, np.ones(mapped.shape, bool))).windows(corners_cell[1]),
    ]
    return View(
        ground.name,
        seen,
        pair.camera_valid,
        mapped,
        pair.map_from_camera_px,
        corners_cell,
        np.array(pooled, np.float16),
    )


def find_landmarks(view: View, detector: Detector) -> Floats:
    """The (2, N, 5, 70) landmark rows of a view's windows, in FP16."""
    found = (
        detector.detect(view.camera_grey, view.camera_valid),
        detector.detect(view.map_grey, np.ones(view.map_grey.shape, bool)),
    )
    return np.array(list(map(landmark_rows, found, view.corners_cell)), np.float16)


def map_from_camera_window(view: View) -> Floats:
    """(N, 2, 3) maps between the places of landmark rows: windows from each window's centre."""
    seen_px, mapped_px = view.corners_cell[..., ::-1] * CELL_PX + (WINDOW_PX - 1) / 2
    turn, shift_px = np.split(view.map_from_camera_px, [2], axis=1)
    shifts = (seen_px @ turn.T + shift_px.T - mapped_px) / WINDOW_PX
    return np.dstack([np.tile(turn, (len(shifts), 1, 1)), shifts]).astype(np.float32)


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
