"""The ChArUco board. Its corners are numbered, so it may run off the edge of a picture."""

from dataclasses import dataclass

import cv2
import numpy as np

from ...engines.arrays import Floats, Image
from ..localization.frame import to_grey

SQUARES = (11, 8)

_MARKER_SHARE = 0.7
_LEAST_CORNERS = 12
_LEAST_SPREAD = 0.45  # in squares: two rows of corners have 0.5, and one row fixes no plane
_REFINEMENT = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 30, 0.005)
_BOARD = cv2.aruco.CharucoBoard(
    SQUARES, 1.0, _MARKER_SHARE, cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_4X4_50)
)


@dataclass(frozen=True)
class Sighting:
    board_xy: Floats  # (N, 2) in squares, from the board's top-left corner
    pixels_xy: Floats  # (N, 2)


def draw_board(square_px: int = 300) -> Image:
    """With a white margin of half a square. Its printed size does not matter, only its shape."""
    size_px = tuple((count + 1) * square_px for count in SQUARES)
    margin_px = square_px // 2
    board = _BOARD.generateImage((size_px[0] - square_px, size_px[1] - square_px))
    return np.pad(board, margin_px, constant_values=255)


def find_board(image: Image) -> Sighting | None:
    grey = to_grey(image)
    # To a thermal camera the ink, warmed by a lamp, is the brighter part.
    return _find(grey) or _find(255 - grey)


def _find(grey: Image) -> Sighting | None:
    corners, ids, *_ = cv2.aruco.CharucoDetector(_BOARD).detectBoard(grey)
    if ids is None or len(ids) < _LEAST_CORNERS:
        return None
    every_xyz: Floats = np.array(_BOARD.getChessboardCorners(), float).reshape(-1, 3)
    board_xy = every_xyz[ids.ravel().astype(int), :2]
    if np.linalg.eigvalsh(np.cov(board_xy.T))[0] < _LEAST_SPREAD**2:
        return None
    # Refined again, because OpenCV's releases differ by half a pixel in what they return.
    pixels_xy = np.reshape(corners, (-1, 2))
    gaps_px = np.linalg.norm(pixels_xy[:, None] - pixels_xy, axis=2)
    square_px = np.median(np.sort(gaps_px, axis=1)[:, 1])
    reach_px = int(np.clip(square_px * (1 - _MARKER_SHARE) / 2, 2, 10))  # short of the markers
    rough = np.array(corners, np.float32).reshape(-1, 1, 2)
    refined = cv2.cornerSubPix(grey, rough, (reach_px,) * 2, (-1, -1), _REFINEMENT)
    return Sighting(board_xy, refined.reshape(-1, 2).astype(float))
