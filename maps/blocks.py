"""One level of a map, stored as the square blocks of its lattice that hold data.

Pixel (row, col) covers east [col, col + 1] * gsd_m and north [-(row + 1), -row] * gsd_m. Cell
(r, c) is the 4x4 pixels from (4r, 4c), and block (r, c) the 512x512 from (512r, 512c).
"""

import io
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import product

import cv2
import numpy as np

from ..engines.arrays import Floats, Image, Mask
from ..engines.matcher import CELL_PX, CHANNELS
from .archive import Archive

BLOCK_PX = 512
BLOCK_CELLS = BLOCK_PX // CELL_PX
COLOUR, VALID, DESCRIPTORS = "colour.jpg", "valid.png", "descriptors.int8"

BlockKey = tuple[int, int]  # row and column

_JPEG_QUALITY = 90
_INT8_PER_UNIT = 127
_CACHED_BLOCKS = 32  # of each part; a decoded block takes up to 1 MB


def block_member(level: int, key: BlockKey, part: str) -> str:
    return f"{level}/{key[0]}_{key[1]}/{part}"


def encode_imagery(bgr: Image, valid: Mask) -> dict[str, bytes]:
    mask = valid.astype(np.uint8)
    if not valid.all():  # a black gap would ring into the pixels beside it
        bgr = np.where(valid[..., None], bgr, np.array(cv2.mean(bgr, mask)[:3], np.uint8))
    return {
        COLOUR: cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1].tobytes(),
        VALID: cv2.imencode(".png", mask, [cv2.IMWRITE_PNG_BILEVEL, 1])[1].tobytes(),
    }


def encode_descriptors(descriptors: Floats) -> bytes:
    """Four bytes (left, top, width, height) give the box that is not zero; its cells follow."""
    cells = np.rint(np.clip(descriptors, -1, 1) * _INT8_PER_UNIT).astype(np.int8)
    left, top, width, height = box = cv2.boundingRect(cells.any(axis=2).view(np.uint8))
    return b"".join([bytes(box), cells[top : top + height, left : left + width].tobytes()])


def encode_array(array: Floats) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def decode_array(content: bytes) -> Floats:
    return np.asarray(np.load(io.BytesIO(content), allow_pickle=False))


class BlockReader:
    """Reads any rectangle of a level, with zeros where the map has no data. Thread-safe."""

    def __init__(self, archive: Archive, number: int, keys: Iterable[BlockKey]) -> None:
        self.number = number
        self.keys = frozenset(keys)
        self._archive = archive
        self._descriptors = lru_cache(_CACHED_BLOCKS)(self._decode_descriptors)
        self._colour = lru_cache(_CACHED_BLOCKS)(self._decode_colour)
        self._valid = lru_cache(_CACHED_BLOCKS)(self._decode_valid)

    def descriptors(self, row_cell: int, col_cell: int, rows: int, cols: int) -> Floats:
        """(rows, cols, 16) float32"""
        cells = np.empty((rows, cols, CHANNELS), np.float32)
        return self._fill(cells, row_cell, col_cell, BLOCK_CELLS, self._descriptors)

    def imagery(self, row_px: int, col_px: int, rows: int, cols: int) -> tuple[Image, Mask]:
        """(rows, cols, 3) BGR, and where it is valid."""
        bgr = np.empty((rows, cols, 3), np.uint8)
        self._fill(bgr, row_px, col_px, BLOCK_PX, self._colour)
        return bgr, self.valid(row_px, col_px, rows, cols)

    def valid(self, row_px: int, col_px: int, rows: int, cols: int) -> Mask:
        return self._fill(np.empty((rows, cols), bool), row_px, col_px, BLOCK_PX, self._valid)

    def stored(self, key: BlockKey, part: str) -> bytes:
        return self._archive.read(block_member(self.number, key, part))

    def _fill(
        self, out: Image, row: int, col: int, side: int, block: Callable[[BlockKey], Image]
    ) -> Image:
        for (block_row, to_rows, from_rows), (block_col, to_cols, from_cols) in product(
            _spans(row, out.shape[0], side), _spans(col, out.shape[1], side)
        ):
            key = block_row, block_col
            out[to_rows, to_cols] = block(key)[from_rows, from_cols] if key in self.keys else 0
        return out

    def _decode_descriptors(self, key: BlockKey) -> Floats:
        content = self.stored(key, DESCRIPTORS)
        left, top, width, height = content[:4]
        stored = np.frombuffer(content, np.int8)[4:].reshape(height, width, CHANNELS)
        cells = np.zeros((BLOCK_CELLS, BLOCK_CELLS, CHANNELS), np.float32)
        box = cells[top : top + height, left : left + width]
        np.multiply(stored, np.float32(1 / _INT8_PER_UNIT), out=box)
        return cells

    def _decode_colour(self, key: BlockKey) -> Image:
        bgr, valid = self._decode_picture(key, COLOUR), self._valid(key)
        return bgr if valid.all() else bgr * valid[..., None]

    def _decode_valid(self, key: BlockKey) -> Mask:
        return self._decode_picture(key, VALID) > 0

    def _decode_picture(self, key: BlockKey, part: str) -> Image:
        content = np.frombuffer(self.stored(key, part), np.uint8)
        return np.asarray(cv2.imdecode(content, cv2.IMREAD_UNCHANGED))


def _spans(start: int, length: int, side: int) -> Iterator[tuple[int, slice, slice]]:
    """Along one axis: each block that a range touches, its part of the range, and of the block."""
    start, stop = int(start), int(start) + length
    for block in range(start // side, -(-stop // side)):
        edge = block * side
        low, high = max(start, edge), min(stop, edge + side)
        yield block, slice(low - start, high - start), slice(low - edge, high - edge)
