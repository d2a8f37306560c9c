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

_RIM_PX = 16  # of blank around the data; with less, the network's padding looks like ground
_STRIDE_PX = 8  # of the network's coarsest layer
_MOST_AT_ONCE_PX2 = 1024**2  # bounds the memory of an engine that takes any size
_CONTRAST_WINDOW = np.array([2.5, 4, 4, 4, 4, 4, 4, 4, 2.5], np.float32) / 33
_NOISE_FLOOR = 2.0  # grey levels; keeps flat ground from being stretched into pure noise


def normalise_contrast(grey: Image, valid: Mask) -> Floats:
    """Zero mean and near unit deviation around each pixel, and zero where there is no data."""
    size_px = grey.shape[::-1]
    weight = valid.astype(np.float32)
    share = 1.0 / np.maximum(_local_mean(weight), 1e-3)
    centred = grey.astype(np.float32)
    centred *= weight
    centred -= cv2.resize(_local_mean(centred) * share, size_px)
    centred *= weight
    variance = np.abs(_local_mean(centred * centred)) * share
    centred *= cv2.resize(1.0 / (np.sqrt(variance) + _NOISE_FLOOR), size_px)
    return centred


def _local_mean(values: Floats) -> Floats:
    """Over 33 pixels, at every fourth: it changes too slowly to need more."""
    for _ in range(2):
        half = (values.shape[1] + 1) // 2, (values.shape[0] + 1) // 2
        values = cv2.resize(values, half, interpolation=cv2.INTER_AREA)
    return cv2.sepFilter2D(values, -1, _CONTRAST_WINDOW, _CONTRAST_WINDOW)


class Matcher:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def describe(self, grey: Image, valid: Mask) -> Floats:
        """(H, W) grey in 0-255 to (H/4, W/4, 16) descriptors. H and W are multiples of 8.

        A descriptor is at most one long, shorter where the ground says little, and zero where
        its cell lacks data.
        """
        cells = np.zeros((len(grey) // CELL_PX, grey.shape[1] // CELL_PX, CHANNELS), np.float32)
        left, top, width, height = cv2.boundingRect(np.ascontiguousarray(valid).view(np.uint8))
        if not width:
            return cells
        box_px = _around(top, height), _around(left, width)
        grey, valid = grey[box_px], valid[box_px]
        described = cells[
            tuple(slice(side.start // CELL_PX, side.stop // CELL_PX) for side in box_px)
        ]
        self._fill(described, normalise_contrast(grey, valid))
        described[~(valid[::CELL_PX, ::CELL_PX] & valid[3::CELL_PX, 3::CELL_PX])] = 0.0
        return cells

    def _fill(self, cells: Floats, normalised: Floats) -> None:
        if self._engine.any_size and normalised.size <= _MOST_AT_ONCE_PX2:
            cells[:] = self._engine.run({"image": normalised[None, None]})["descriptors"][0]
            return
        height_px, width_px = normalised.shape
        for top_px, keep_top_px in _tile_starts(height_px):
            for left_px, keep_left_px in _tile_starts(width_px):
                part = normalised[top_px : top_px + TILE_PX, left_px : left_px + TILE_PX]
                described = self._describe_tile(part)
                kept = described[keep_top_px // CELL_PX :, keep_left_px // CELL_PX :]
                row = (top_px + keep_top_px) // CELL_PX
                column = (left_px + keep_left_px) // CELL_PX
                cells[row : row + kept.shape[0], column : column + kept.shape[1]] = kept

    def _describe_tile(self, part: Floats) -> Floats:
        height_px, width_px = part.shape
        tile = np.zeros((1, 1, TILE_PX, TILE_PX), np.float32)
        tile[0, 0, :height_px, :width_px] = part
        cells = self._engine.run({"image": tile})["descriptors"][0]
        return np.asarray(cells[: height_px // CELL_PX, : width_px // CELL_PX])


def _around(start_px: int, length_px: int) -> slice:
    """The whole strides that hold a range and a rim."""
    first, last = max(start_px - _RIM_PX, 0), start_px + length_px + _RIM_PX
    return slice(first // _STRIDE_PX * _STRIDE_PX, -(-last // _STRIDE_PX) * _STRIDE_PX)


def _tile_starts(length_px: int) -> list[tuple[int, int]]:
    """Each tile's first pixel, and how much of its start the tile before it describes better."""
    starts = range(0, max(length_px - 2 * MARGIN_PX, 1), TILE_PX - 2 * MARGIN_PX)
    return [(start, MARGIN_PX if start else 0) for start in starts]
