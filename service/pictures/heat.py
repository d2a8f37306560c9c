"""What drove a match: the frame and the map with their landmarks, and under each its heat."""

import cv2
import numpy as np

from ...engines.arrays import Floats, Image, Mask
from ...engines.detector import Landmarks
from .drawing import INK, LANDMARK, PANEL_PX, captioned, line, outline, stretched

Side = tuple[Image, Floats, Landmarks]  # grey, heat and what was detected

_HOTTEST_PERCENTILE = 99.5
_MOST_OPACITY = 0.75


def draw_heat(valid: Mask, seen: Side, on_map: Side) -> Image:
    """Red is what raises the score most. What does not raise it stays grey."""
    left, top, width, height = cv2.boundingRect(valid.astype(np.uint8))
    zoom = PANEL_PX / max(width, height)
    size_px = round(width * zoom), round(height * zoom)

    def panel(image: Image) -> Image:
        return cv2.resize(image[top : top + height, left : left + width], size_px)

    hottest = max(
        float(np.percentile([seen[1][valid], on_map[1][valid]], _HOTTEST_PERCENTILE)), 1e-6
    )
    above, below = [], []
    for name, (grey, heat, landmarks) in ("frame", seen), ("map", on_map):
        plain = panel(
            np.where(valid[..., None], stretched(grey, valid)[..., None], INK).astype(np.uint8)
        )
        share = np.clip(panel(heat) / hottest, 0, 1)
        colours = cv2.applyColorMap((share * 255).astype(np.uint8), cv2.COLORMAP_TURBO)
        opacity = (_MOST_OPACITY * np.sqrt(share))[..., None]
        glowing = (plain * (1 - opacity) + colours * opacity).astype(np.uint8)
        for box_px in landmarks.boxes_px:
            line(plain, outline(box_px[:2] - (left, top), box_px[2:]) * zoom - 0.5, LANDMARK, 1)
        above.append((plain, f"The {name} and its landmarks"))
        below.append((glowing, "What drove the match: red most"))
    return captioned(above + below)
