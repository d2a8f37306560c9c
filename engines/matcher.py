"""The dense matcher: a short descriptor for every 4x4 pixels of a north-up grey image."""

import cv2
import numpy as np

from .arrays import Floats, Image, Mask
from .backend import Engine

TILE_PX = 320
CELL_PX = 4
CHANNELS = 16
PATCH_CELLS = 6  # the square of cells that is matched as one
# Tiles overlap by this much on each side: the padding then reaches only the outermost cell kept.
MARGIN_PX = 32
# Turns the mean dot product of two patches into a log-likelihood; training uses the same figure.
SHARPNESS = 40.0

_CONTRAST_WINDOW_PX = (33, 33)
_NOISE_FLOOR = 2.0  # grey levels; keeps flat ground from being stretched into pure noise


def normalise_contrast(grey: Image, valid: Mask) -> Floats:
    """Zero mean and near unit deviation around each pixel, and zero where there is no data."""
    weight = valid.astype(np.float32)
    share = 1.0 / np.maximum(cv2.blur(weight, _CONTRAST_WINDOW_PX), 1e-3)
    values = grey * weight
    centred = (values - cv2.blur(values, _CONTRAST_WINDOW_PX) * share) * weight
    variance = np.abs(cv2.blur(centred * centred, _CONTRAST_WINDOW_PX)) * share
    return np.asarray(centred / (np.sqrt(variance) + _NOISE_FLOOR), np.float32)


class Matcher:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def describe(self, grey: Image, valid: Mask) -> Floats:
        """(H, W) grey in 0-255 to (H/4, W/4, 16) descriptors. H and W are multiples of 8.

        A descriptor is at most one long, shorter where the ground says little, and zero where
        its cell lacks data.
        """
        normalised = normalise_contrast(grey, valid)
        height_px, width_px = grey.shape
        cells = np.empty((height_px // CELL_PX, width_px // CELL_PX, CHANNELS), np.float32)
        for top_px, keep_top_px in _tile_starts(height_px):
            for left_px, keep_left_px in _tile_starts(width_px):
                part = normalised[top_px : top_px + TILE_PX, left_px : left_px + TILE_PX]
                described = self._describe_tile(part)
                kept = described[keep_top_px // CELL_PX :, keep_left_px // CELL_PX :]
                row = (top_px + keep_top_px) // CELL_PX
                column = (left_px + keep_left_px) // CELL_PX
                cells[row : row + kept.shape[0], column : column + kept.shape[1]] = kept
        cells[~(valid[::CELL_PX, ::CELL_PX] & valid[3::CELL_PX, 3::CELL_PX])] = 0.0
        return cells

    def _describe_tile(self, part: Floats) -> Floats:
        height_px, width_px = part.shape
        tile = np.zeros((1, 1, TILE_PX, TILE_PX), np.float32)
        tile[0, 0, :height_px, :width_px] = part
        cells = self._engine.run({"image": tile})["descriptors"][0]
        return np.asarray(cells[: height_px // CELL_PX, : width_px // CELL_PX])


def _tile_starts(length_px: int) -> list[tuple[int, int]]:
    """Each tile's first pixel, and how much of its start the tile before it describes better."""
    starts = range(0, max(length_px - 2 * MARGIN_PX, 1), TILE_PX - 2 * MARGIN_PX)
    return [(start, MARGIN_PX if start else 0) for start in starts]
