"""The windows that a level's index holds: 24 cells wide, every 12 cells, at least half covered."""

import cv2
import numpy as np

from ..engines.arrays import Floats, Ints
from ..engines.graph import EMBEDDING_SIZE, WINDOW_CELLS, WINDOW_PX
from ..engines.matcher import CELL_PX
from .blocks import BLOCK_CELLS, BlockKey, BlockReader

STRIDE_CELLS = 12

_HALF_CELLS = WINDOW_CELLS // 2
_STORED = np.dtype([("corner_cell", "<i4", 2), ("embedding", "<f2", EMBEDDING_SIZE)])


def windows_in(level: BlockReader, key: BlockKey) -> Ints:
    """(N, 2) top-left cells (row, column) of the windows whose centres lie in a block."""
    rows_cell, cols_cell = (_corners_along(block) for block in key)
    tops_px = (rows_cell[:, None] - rows_cell[0]) * CELL_PX
    lefts_px = (cols_cell[None, :] - cols_cell[0]) * CELL_PX
    bottoms_px, rights_px = tops_px + WINDOW_PX, lefts_px + WINDOW_PX
    valid = level.valid(
        rows_cell[0] * CELL_PX, cols_cell[0] * CELL_PX, bottoms_px.max(), rights_px.max()
    )
    sums = cv2.integral(valid.view(np.uint8))
    covered_px = sums[bottoms_px, rights_px] - sums[tops_px, rights_px]
    covered_px -= sums[bottoms_px, lefts_px] - sums[tops_px, lefts_px]
    rows, cols = np.nonzero(2 * covered_px >= WINDOW_PX**2)
    return np.column_stack([rows_cell[rows], cols_cell[cols]])


def centres_m(corners_cell: Ints, gsd_m: float) -> Floats:
    """(N, 2) east and north."""
    return np.asarray((corners_cell[:, ::-1] + _HALF_CELLS) * (CELL_PX * gsd_m, -CELL_PX * gsd_m))


def encode_windows(corners_cell: Ints, embeddings: Floats) -> bytes:
    table = np.empty(len(corners_cell), _STORED)
    table["corner_cell"], table["embedding"] = corners_cell, embeddings
    return table.tobytes()


def decode_windows(content: bytes) -> tuple[Ints, Floats]:
    """(N, 2) top-left cells and (N, D) embeddings."""
    table = np.frombuffer(content, _STORED)
    return table["corner_cell"].copy(), table["embedding"].astype(np.float32)


def count_windows(size_bytes: int) -> int:
    return size_bytes // _STORED.itemsize


def _corners_along(block: int) -> Ints:
    lowest = block * BLOCK_CELLS - _HALF_CELLS
    return np.arange(lowest + -lowest % STRIDE_CELLS, lowest + BLOCK_CELLS, STRIDE_CELLS)
