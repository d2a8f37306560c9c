"""What drove a match: the frame and the map with their landmarks, and under each its heat."""

import cv2
import numpy as np

from ...engines.arrays import Floats, Image, Mask
from ...engines.detector import Landmarks
from .drawing import INK, PAPER, line, paste, text
from .match import PANEL_PX

Side = tuple[Image, Floats, Landmarks]  # grey, heat and what was detected

_BOX = (40, 214, 255)
_MARGIN_PX, _CAPTION_PX = 10, 30
_HOTTEST_PERCENTILE = 99.5
_MOST_OPACITY = 0.75
_CORNERS = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1), (-1, -1)]) / 2


def draw_heat(valid: Mask, seen: Side, on_map: Side) -> Image:
    """Red is what raises the score most. What does not raise it stays grey."""
    left, top, width, height = cv2.boundingRect(valid.astype(np.uint8))
    zoom = PANEL_PX / max(width, height)
    size_px = round(width * zoom), round(height * zoom)

    def panel(image: Image) -> Image:
        return cv2.resize(image[top : top + height, left : left + width], size_px)

    pitch_x, pitch_y = size_px[0] + _MARGIN_PX, size_px[1] + _CAPTION_PX
    page = np.full((2 * pitch_y + _MARGIN_PX, 2 * pitch_x + _MARGIN_PX, 3), PAPER, np.uint8)
    hottest = max(
        float(np.percentile([seen[1][valid], on_map[1][valid]], _HOTTEST_PERCENTILE)), 1e-6
    )
    for column, (name, (grey, heat, landmarks)) in enumerate((("frame", seen), ("map", on_map))):
        low, high = np.percentile(grey[valid], (0.5, 99.5))
        stretched = np.interp(grey, (low, max(high, low + 50)), (20, 235))
        plain = panel(np.where(valid[..., None], stretched[..., None], INK).astype(np.uint8))
        share = np.clip(panel(heat) / hottest, 0, 1)
        colours = cv2.applyColorMap((share * 255).astype(np.uint8), cv2.COLORMAP_TURBO)
        opacity = (_MOST_OPACITY * np.sqrt(share))[..., None]
        glowing = (plain * (1 - opacity) + colours * opacity).astype(np.uint8)
        for box_px in landmarks.boxes_px:
            line(plain, (box_px[:2] + box_px[2:] * _CORNERS - (left, top)) * zoom - 0.5, _BOX, 1)
        captions = f"The {name} and its landmarks", "What drove the match: red most"
        for row, (picture, caption) in enumerate(zip((plain, glowing), captions, strict=True)):
            x_px, y_px = _MARGIN_PX + column * pitch_x, _MARGIN_PX + row * pitch_y
            paste(page, picture, x_px, y_px)
            text(page, caption, (x_px, y_px + size_px[1] + 20), 0.5, INK)
    return page
