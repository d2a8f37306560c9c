"""One level of a map, stored as the square blocks of its lattice that hold data.

Pixel (row, col) covers east [col, col + 1] * gsd_m and north [-(row + 1), -row] * gsd_m. Cell
(r, c) is the 4x4 pixels from (4r, 4c), and block (r, c) the 512x512 from (512r, 512c).
"""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import product

import cv2
import numpy as np

from ..engines.arrays import Floats, Image, Ints, Mask
from ..engines.matcher import CELL_PX, CHANNELS

BLOCK_PX = 512
BLOCK_CELLS = BLOCK_PX // CELL_PX
COLOUR, VALID, DESCRIPTORS, WINDOWS = "colour.jpg", "valid.png", "descriptors.int8", "windows"

BlockKey = tuple[int, int]  # row and column
Read = Callable[[str], bytes]  # gives a member by its name

_JPEG_QUALITY = 90
_INT8_PER_UNIT = 127
_CACHED_BLOCKS = 32  # of each part; a decoded block takes up to 1 MB


def block_member(level: int, key: BlockKey, part: str) -> str:
    return f"{level}/{key[0]}_{key[1]}/{part}"


def z_order(key: BlockKey) -> int:
    """Sorts blocks so that those of any square of 2, 4, 8... come together."""
    row, col = (int(f"{index + (1 << 20):b}", 4) for index in key)  # spreads the bits apart
    return 2 * row + col


def around(keys: Iterable[BlockKey]) -> set[BlockKey]:
    """Some blocks and all their neighbours."""
    steps = list(product((-1, 0, 1), repeat=2))
    return {(row + down, col + right) for row, col in keys for down, right in steps}


def block_boxes_m(keys: Sequence[BlockKey] | Ints, gsd_m: float) -> Floats:
    """(N, 4) west, south, east and north."""
    rows, cols = np.reshape(keys, (-1, 2)).T
    return np.asarray(np.column_stack([cols, -rows - 1, cols + 1, -rows]) * (BLOCK_PX * gsd_m))


def gaps_m(boxes_m: Floats, east_m: float, north_m: float) -> Floats:
    """How far a point is outside each of (N, 4) boxes."""
    west, south, east, north = boxes_m.T
    across_m = np.maximum(np.maximum(west - east_m, east_m - east), 0)
    along_m = np.maximum(np.maximum(south - north_m, north_m - north), 0)
    return np.asarray(np.sqrt(across_m**2 + along_m**2))


def encode_imagery(bgr: Image, valid: Mask) -> dict[str, bytes]:
    """The mask of a block that is all valid is empty."""
    mask, png = valid.astype(np.uint8), b""
    if not valid.all():  # a black gap would ring into the pixels beside it
        bgr = np.where(valid[..., None], bgr, np.array(cv2.mean(bgr, mask)[:3], np.uint8))
        png = cv2.imencode(".png", mask, [cv2.IMWRITE_PNG_BILEVEL, 1])[1].tobytes()
    jpeg = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])[1].tobytes()
    return {COLOUR: jpeg, VALID: png}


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

    def __init__(self, read: Read, number: int, keys: Iterable[BlockKey]) -> None:
        self.number = number
        self.keys = frozenset(keys)
        self._read = read
        # Not methods, whose caches would keep the reader alive until the next garbage collection.
        cached = lru_cache(_CACHED_BLOCKS)
        self._descriptors = cached(partial(_decode_descriptors, read, number))
        self._valid = cached(partial(_decode_valid, read, number))
        self._colour = cached(partial(_decode_colour, read, number, self._valid))

    def __reduce__(self) -> tuple[type["BlockReader"], tuple[Read, int, frozenset[BlockKey]]]:
        return BlockReader, (self._read, self.number, self.keys)

    def excerpt(self, keys: Iterable[BlockKey], *parts: str) -> "BlockReader":
        """A reader that carries some parts of some blocks with it, and needs no file."""
        held = self.keys.intersection(keys)
        names = (block_member(self.number, key, part) for key in held for part in parts)
        return BlockReader(
            {name: self._read(name) for name in names}.__getitem__, self.number, held
        )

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

    def _fill(
        self, out: Image, row: int, col: int, side: int, block: Callable[[BlockKey], Image]
    ) -> Image:
        for (block_row, to_rows, from_rows), (block_col, to_cols, from_cols) in product(
            _spans(row, out.shape[0], side), _spans(col, out.shape[1], side)
        ):
            key = block_row, block_col
            out[to_rows, to_cols] = block(key)[from_rows, from_cols] if key in self.keys else 0
        return out


def _decode_descriptors(read: Read, number: int, key: BlockKey) -> Floats:
    content = read(block_member(number, key, DESCRIPTORS))
    left, top, width, height = content[:4]
    stored = np.frombuffer(content, np.int8)[4:].reshape(height, width, CHANNELS)
    cells = np.zeros((BLOCK_CELLS, BLOCK_CELLS, CHANNELS), np.float32)
    box = cells[top : top + height, left : left + width]
    np.multiply(stored, np.float32(1 / _INT8_PER_UNIT), out=box)
    return cells


def _decode_colour(
    read: Read, number: int, valid_in: Callable[[BlockKey], Mask], key: BlockKey
) -> Image:
    bgr, valid = _decode_picture(read(block_member(number, key, COLOUR))), valid_in(key)
    return bgr if valid.all() else bgr * valid[..., None]


def _decode_valid(read: Read, number: int, key: BlockKey) -> Mask:
    content = read(block_member(number, key, VALID))
    return _decode_picture(content) > 0 if content else np.ones((BLOCK_PX, BLOCK_PX), bool)


def _decode_picture(content: bytes) -> Image:
    return np.asarray(cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED))


def _spans(start: int, length: int, side: int) -> Iterator[tuple[int, slice, slice]]:
    """Along one axis: each block that a range touches, its part of the range, and of the block."""
    start, stop = int(start), int(start) + length
    for block in range(start // side, -(-stop // side)):
        edge = block * side
        low, high = max(start, edge), min(stop, edge + side)
        yield block, slice(low - start, high - start), slice(low - edge, high - edge)
