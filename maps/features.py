"""Computes what the networks see in a level's stored imagery: descriptors and the index."""

import threading
from collections.abc import Iterator
from contextlib import closing
from functools import cache, partial
from itertools import product

import cv2
import numpy as np

from ..engines.arrays import Floats
from ..engines.detector import Landmarks
from ..engines.graph import EMBEDDING_SIZE, WINDOW_CELLS
from ..engines.matcher import CELL_PX, MARGIN_PX
from ..engines.model_folder import ModelFolder
from .archive import Archive, scratch_beside
from .blocks import (
    BLOCK_PX,
    COLOUR,
    DESCRIPTORS,
    VALID,
    BlockKey,
    BlockReader,
    block_member,
    decode_array,
    encode_array,
    encode_descriptors,
)
from .index import build_index
from .manifest import index_members
from .windows import centres_m, windows_in
from .workers import Workers

TASKS_PER_BLOCK = 2

_LANDMARKS, _EMBEDDINGS = "landmarks.npy", "embeddings.npy"


class Networks(threading.local):
    """Each thread that uses one of these loads its own engine, once."""

    def __init__(self, models: ModelFolder) -> None:
        self.matcher = cache(models.matcher)
        self.detector = cache(models.detector)
        self.graph = cache(models.graph)


def write_level(
    source: BlockReader, gsd_m: float, pack: Archive, networks: Networks, workers: Workers
) -> None:
    """Copy a level's compressed imagery into the pack, with descriptors and an index."""
    number = source.number
    with closing(scratch_beside(pack.path)) as scratch:
        describe = partial(_describe_block, source, networks)
        for key, (descriptors, landmarks) in workers.map(describe, source.keys):
            for part in (COLOUR, VALID):
                pack.write(block_member(number, key, part), source.stored(key, part))
            pack.write(block_member(number, key, DESCRIPTORS), descriptors)
            scratch.write(block_member(number, key, _LANDMARKS), landmarks)

        # A second pass, because a window on a block's edge needs the neighbours to be described.
        level = BlockReader(pack, number, source.keys)
        embed = partial(_embed_block, level, BlockReader(scratch, number, source.keys), networks)
        corners_by_block = []
        for key, (corners_cell, embeddings) in workers.map(embed, source.keys):
            corners_by_block.append(corners_cell)
            scratch.write(block_member(number, key, _EMBEDDINGS), encode_array(embeddings))

        def batches() -> Iterator[Floats]:
            for key in sorted(source.keys):
                yield decode_array(scratch.read(block_member(number, key, _EMBEDDINGS)))

        centres = centres_m(np.concatenate(corners_by_block), gsd_m)
        index_member, centres_member = index_members(number)
        pack.write(index_member, build_index(batches, len(centres)))
        pack.write(centres_member, encode_array(centres))


def _describe_block(source: BlockReader, networks: Networks, key: BlockKey) -> tuple[bytes, bytes]:
    """Encoded descriptors, and the landmarks centred in the block, placed from its corner."""
    side_px = BLOCK_PX + 2 * MARGIN_PX
    top_px, left_px = (block * BLOCK_PX - MARGIN_PX for block in key)
    bgr, valid = source.imagery(top_px, left_px, side_px, side_px)
    grey = cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY)
    inner = slice(MARGIN_PX // CELL_PX, -MARGIN_PX // CELL_PX)
    descriptors = networks.matcher().describe(grey, valid)[inner, inner]

    found = networks.detector().detect(grey, valid)
    table = np.column_stack([found.boxes_px, found.scores, found.classes, found.features])
    table[:, :2] -= MARGIN_PX
    owned = ((table[:, :2] >= 0) & (table[:, :2] < BLOCK_PX)).all(axis=1)
    return encode_descriptors(descriptors), encode_array(table[owned].astype(np.float32))


def _embed_block(
    level: BlockReader, scratch: BlockReader, networks: Networks, key: BlockKey
) -> tuple[Floats, Floats]:
    """The corners, on the level's lattice, and the embeddings of the block's windows."""
    corners_cell = windows_in(level, key)
    if not len(corners_cell):
        return corners_cell, np.zeros((0, EMBEDDING_SIZE), np.float32)
    first_cell = corners_cell.min(axis=0)
    size_cells = corners_cell.max(axis=0) + WINDOW_CELLS - first_cell
    descriptors = level.descriptors(*first_cell, *size_cells)
    landmarks = _landmarks_around(scratch, key, first_cell * CELL_PX)
    return corners_cell, networks.graph().embed(descriptors, landmarks, corners_cell - first_cell)


def _landmarks_around(scratch: BlockReader, key: BlockKey, origin_px: Floats) -> Landmarks:
    """The landmarks of a block and its neighbours, placed from a (row, column) pixel."""
    tables = []
    for near in product(range(key[0] - 1, key[0] + 2), range(key[1] - 1, key[1] + 2)):
        if near in scratch.keys:
            table = decode_array(scratch.stored(near, _LANDMARKS))
            table[:, :2] += (np.multiply(near, BLOCK_PX) - origin_px)[::-1]
            tables.append(table)
    table = np.concatenate(tables)
    table = table[np.argsort(-table[:, 4], kind="stable")]
    return Landmarks(table[:, :4], table[:, 4], table[:, 5].astype(np.int64), table[:, 6:])
