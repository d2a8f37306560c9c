"""Computes what the networks see in the stored imagery: descriptors, embeddings and the index."""

import threading
from collections.abc import Mapping, Sequence
from functools import cache, partial

import cv2
import numpy as np

from ..engines.arrays import Floats
from ..engines.detector import Landmarks
from ..engines.errors import InputError
from ..engines.graph import WINDOW_CELLS
from ..engines.matcher import CELL_PX, MARGIN_PX, Matcher
from ..engines.model_folder import ModelFolder
from ..engines.onnx_runtime import OnnxRuntimeEngine
from .blocks import (
    BLOCK_PX,
    COLOUR,
    DESCRIPTORS,
    VALID,
    WINDOWS,
    BlockKey,
    BlockReader,
    around,
    block_member,
    decode_array,
    encode_array,
    encode_descriptors,
)
from .draft import Draft, Product
from .index import build_index
from .manifest import LevelRecord
from .windows import encode_windows, windows_in
from .workers import Task, Workers, step_name

_this_thread = threading.local()


def store_features(
    records: Sequence[LevelRecord], draft: Draft, models: ModelFolder, workers: Workers
) -> None:
    """Add to the draft all that depends on the models."""
    levels = [BlockReader(draft.archive.read, n, each.blocks) for n, each in enumerate(records)]
    blocks = sum(len(level.keys) for level in levels)
    with workers.stage("Describing", blocks):
        for level in levels:
            describe = partial(_describing, level, models)
            workers.run(draft, DESCRIPTORS, level.number, level.keys, describe)
    # A second pass, because a window on a block's edge needs the neighbours to be described.
    with workers.stage("Indexing", 2 * blocks):
        for level in levels:
            embed = partial(_embedding, level, draft, models)
            workers.run(draft, WINDOWS, level.number, level.keys, embed)
            if (step := f"index {level.number}") not in draft:
                members = build_index(draft.archive, level.number, level.keys, workers.advance)
                draft.add(step, Product(members))


class _Networks:
    def __init__(self, models: ModelFolder) -> None:
        # On a cluster this is another machine, and anywhere the files may have been replaced.
        if not models.path.is_dir() or (
            ModelFolder.open(models.path, models.detector_name).digests != models.digests
        ):
            raise InputError(
                f"The models in {models.path} are not those that the build began with. Leave "
                "them unchanged while it runs, and at that same path on every worker."
            )
        self.digests = models.digests
        # In FP32 on the CPU: a map must not add its own rounding to that of a frame.
        self.matcher = cache(lambda: Matcher(OnnxRuntimeEngine(models.files["matcher"], 1)))
        self.detector = cache(models.detector)
        self.graph = cache(models.graph)


def _networks(models: ModelFolder) -> _Networks:
    """This thread's own engines, loaded once."""
    held: _Networks | None = getattr(_this_thread, "networks", None)
    if held is None or held.digests != models.digests:
        held = _this_thread.networks = _Networks(models)
    return held


def _describing(level: BlockReader, models: ModelFolder, keys: list[BlockKey]) -> Task:
    return partial(_describe_block, level.excerpt(around(keys), COLOUR, VALID), models)


def _describe_block(level: BlockReader, models: ModelFolder, key: BlockKey) -> Product:
    """The note holds the landmarks centred in the block, placed from its corner."""
    networks = _networks(models)
    side_px = BLOCK_PX + 2 * MARGIN_PX
    top_px, left_px = (block * BLOCK_PX - MARGIN_PX for block in key)
    bgr, valid = level.imagery(top_px, left_px, side_px, side_px)
    grey = cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY)
    inner = slice(MARGIN_PX // CELL_PX, -MARGIN_PX // CELL_PX)
    descriptors = networks.matcher().describe(grey, valid)[inner, inner]

    found = networks.detector().detect(grey, valid)
    table = np.column_stack([found.boxes_px, found.scores, found.classes, found.features])
    table[:, :2] -= MARGIN_PX
    owned = ((table[:, :2] >= 0) & (table[:, :2] < BLOCK_PX)).all(axis=1)
    return Product(
        {block_member(level.number, key, DESCRIPTORS): encode_descriptors(descriptors)},
        encode_array(table[owned].astype(np.float32)),
    )


def _embedding(level: BlockReader, draft: Draft, models: ModelFolder, keys: list[BlockKey]) -> Task:
    near = level.excerpt(around(keys), VALID, DESCRIPTORS)
    tables = {
        key: decode_array(draft.note(step_name(DESCRIPTORS, level.number, key)))
        for key in near.keys
    }
    return partial(_embed_block, near, tables, models)


def _embed_block(
    level: BlockReader, tables: Mapping[BlockKey, Floats], models: ModelFolder, key: BlockKey
) -> Product:
    corners_cell, content = windows_in(level, key), b""
    if len(corners_cell):
        first_cell = corners_cell.min(axis=0)
        size_cells = corners_cell.max(axis=0) + WINDOW_CELLS - first_cell
        descriptors = level.descriptors(*first_cell, *size_cells)
        landmarks = _landmarks_in(tables, key, first_cell * CELL_PX, size_cells * CELL_PX)
        graph = _networks(models).graph()
        embeddings = graph.embed(descriptors, landmarks, corners_cell - first_cell)
        content = encode_windows(corners_cell, embeddings)
    return Product({block_member(level.number, key, WINDOWS): content})


def _landmarks_in(
    tables: Mapping[BlockKey, Floats], key: BlockKey, first_px: Floats, size_px: Floats
) -> Landmarks:
    """Those in a rectangle of (rows, columns) that is about one block, placed from its corner."""
    parts = []
    for near in sorted(around([key]) & tables.keys()):
        part = tables[near].copy()
        part[:, :2] += (np.multiply(near, BLOCK_PX) - first_px)[::-1]
        parts.append(part[((part[:, :2] >= 0) & (part[:, :2] <= size_px[::-1])).all(axis=1)])
    table = np.concatenate(parts)
    table = table[np.argsort(-table[:, 4], kind="stable")]
    return Landmarks(table[:, :4], table[:, 4], table[:, 5].astype(np.int64), table[:, 6:])
