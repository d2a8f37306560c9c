"""A whole picture of unknown heading and scale, as one window for each guess at them."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ..engines.arrays import Floats, Image, Ints
from ..engines.graph import POOL_CELLS, WINDOW_CELLS, WINDOW_PX
from ..engines.matcher import CELL_PX, CHANNELS, TILE_PX, Matcher

_PITCH_CELLS = WINDOW_CELLS + POOL_CELLS
_ACROSS = (TILE_PX // CELL_PX + POOL_CELLS) // _PITCH_CELLS
_SHEET_CELLS = _ACROSS * _PITCH_CELLS


@dataclass(frozen=True)
class Thumbnails:
    descriptors: Floats  # (H, W, 16) of all thumbnails, with gaps between them
    corners_cell: Ints  # (N, 2) row and column of each
    from_picture: Floats  # (N, 2, 3): the picture's pixel centres to each thumbnail's own


def describe_thumbnails(
    grey: Image, matcher: Matcher, turns: int, shares: Sequence[float]
) -> Thumbnails:
    """Each of `turns` even turns of the picture's middle, `shares` of its shorter side wide.

    Nine go through the matcher at once, since its input has one size.
    """
    sheets, slots = np.divmod(np.arange(turns * len(shares)), _ACROSS**2)
    corners_cell = np.column_stack(np.divmod(slots, _ACROSS)) * _PITCH_CELLS
    tiles = np.zeros((sheets[-1] + 1, TILE_PX, TILE_PX, 2), np.uint8)
    warps: list[Floats] = []
    for share in shares:
        small, small_from_picture = shrink(grey, round(WINDOW_PX / share))
        layers = np.dstack([small, np.full_like(small, 255)])
        middle_px = (np.array(small.shape[::-1]) - 1) / 2
        for turn in range(turns):
            warp = cv2.getRotationMatrix2D(tuple(middle_px), 360 * turn / turns, 1.0)
            warp[:, 2] += (WINDOW_PX - 1) / 2 - middle_px
            top, left = corners_cell[len(warps)] * CELL_PX
            place = tiles[sheets[len(warps)], top : top + WINDOW_PX, left : left + WINDOW_PX]
            place[:] = cv2.warpAffine(layers, warp, (WINDOW_PX, WINDOW_PX))
            warps.append(warp @ small_from_picture)

    descriptors = np.zeros((len(tiles), _SHEET_CELLS, _SHEET_CELLS, CHANNELS), np.float32)
    for sheet, tile in zip(descriptors, tiles, strict=True):
        cells = matcher.describe(tile[..., 0], tile[..., 1] == 255)
        sheet[: len(cells), : len(cells)] = cells
    corners_cell[:, 0] += sheets * _SHEET_CELLS
    return Thumbnails(np.concatenate(list(descriptors)), corners_cell, np.array(warps))


def shrink(picture: Image, side_px: int) -> tuple[Image, Floats]:
    """Resized so that its shorter side is `side_px`, and the (3, 3) map of its pixel centres."""
    size_px = np.array(picture.shape[1::-1])
    new_px = np.rint(size_px * side_px / size_px.min()).astype(int)
    how = cv2.INTER_AREA if side_px < size_px.min() else cv2.INTER_CUBIC
    matrix = np.diag([*(new_px / size_px), 1.0])
    matrix[:2, 2] = (new_px / size_px - 1) / 2
    return cv2.resize(picture, tuple(new_px), interpolation=how), matrix


def middle_square(picture: Image, side_px: int) -> Image:
    """The largest square in the middle, resized."""
    side = min(picture.shape[:2])
    top, left = ((length - side) // 2 for length in picture.shape[:2])
    return shrink(picture[top : top + side, left : left + side], side_px)[0]
