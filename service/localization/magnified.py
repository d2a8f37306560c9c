"""A level of the map enlarged and described on demand, for a closer look at one place."""

import math

import cv2
import numpy as np

from ...engines.arrays import Floats, Image, Mask
from ...engines.matcher import CELL_PX, Matcher
from ...maps.pack import Level

ZOOM = 1.5
_MARGIN_CELLS = 2


class MagnifiedLevel:
    """Its descriptors had no part in choosing the place, so they share less of that luck."""

    def __init__(self, level: Level, matcher: Matcher) -> None:
        self._level, self._matcher = level, matcher
        self.gsd_m = level.gsd_m / ZOOM

    def descriptors(self, row_cell: int, col_cell: int, rows: int, cols: int) -> Floats:
        top_px, left_px = ((first - _MARGIN_CELLS) * CELL_PX for first in (row_cell, col_cell))
        # The matcher takes whole multiples of two cells.
        height_px, width_px = ((n + n % 2 + 2 * _MARGIN_CELLS) * CELL_PX for n in (rows, cols))
        bgr, valid = self.imagery(top_px, left_px, height_px, width_px)
        cells = self._matcher.describe(cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY), valid)
        return cells[_MARGIN_CELLS:, _MARGIN_CELLS:][:rows, :cols]

    def imagery(self, row_px: int, col_px: int, rows: int, cols: int) -> tuple[Image, Mask]:
        top, left = (math.floor(first / ZOOM) - 2 for first in (row_px, col_px))
        bgr, valid = self._level.imagery(
            top, left, *(math.ceil(n / ZOOM) + 5 for n in (rows, cols))
        )
        first_px = (np.array([col_px, row_px]) + 0.5) / ZOOM - 0.5 - (left, top)
        warp = np.column_stack([np.eye(2) / ZOOM, first_px])
        bgr, mask = (
            cv2.warpAffine(layer, warp, (cols, rows), flags=cv2.WARP_INVERSE_MAP | cv2.INTER_LINEAR)
            for layer in (bgr, valid.view(np.uint8))
        )
        return bgr, mask > 0
