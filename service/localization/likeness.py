"""A second opinion on a match, from the pictures themselves and not from the network.

The matcher evens out contrast, so it can take a faint furrow for a street. What it throws away is
where the ground is busy and where it is plain, and that outlasts seasons and sensors.
"""

import cv2
import numpy as np

from ...engines.arrays import Floats, Image, Mask
from ...engines.matcher import CELL_PX
from .view import View

_FEWEST_CELLS = 50


def likeness(view: View, landed_m: Floats) -> float:
    """The correlation of busyness between the view and the map under it.

    `landed_m` is where each of the view's patches lies on the map.
    """
    gsd_m, size_px = view.canvas.gsd_m, view.canvas.size_px
    landed_px = landed_m * (1, -1) / gsd_m
    left, top = (landed_px - view.patch_centres_px).mean(axis=0).round().astype(int).tolist()
    map_bgr, mapped = view.reference.imagery(top, left, size_px, size_px)
    on_map = _busyness(cv2.cvtColor(map_bgr, cv2.COLOR_BGR2GRAY), mapped)
    # The view was levelled by a guess; what the fit changed is near enough to an affine warp.
    from_cells = np.column_stack([view.patch_centres_px / CELL_PX - 0.5, np.ones(len(landed_m))])
    warp = np.linalg.lstsq(from_cells, (landed_px - (left, top)) / CELL_PX - 0.5, rcond=None)[0]
    on_map = cv2.warpAffine(
        on_map, warp.T, on_map.shape, flags=cv2.WARP_INVERSE_MAP, borderValue=(np.nan,)
    )
    seen = _busyness(view.grey, view.valid)
    both = np.isfinite(seen) & np.isfinite(on_map)
    if both.sum() < _FEWEST_CELLS:
        return 0.0
    first, second = (values[both] - values[both].mean() for values in (seen, on_map))
    return float(first @ second / np.sqrt((first @ first) * (second @ second) + 1e-9))


def _busyness(grey: Image, valid: Mask) -> Floats:
    """The root of the mean gradient in each cell; NaN at and beyond the edge of the data."""
    smooth = cv2.GaussianBlur(grey, (5, 5), 0.8)
    slope = cv2.magnitude(*(cv2.Sobel(smooth, cv2.CV_32F, x, 1 - x) for x in (0, 1)))
    cells = cv2.resize(slope, None, fx=1 / CELL_PX, fy=1 / CELL_PX, interpolation=cv2.INTER_AREA)
    centres = np.ascontiguousarray(valid[CELL_PX // 2 :: CELL_PX, CELL_PX // 2 :: CELL_PX])
    inside = cv2.erode(centres.view(np.uint8), np.ones((5, 5), np.uint8))
    return np.where(inside, np.sqrt(cv2.GaussianBlur(cells, (3, 3), 0.7)), np.float32(np.nan))
