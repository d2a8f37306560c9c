"""The graph network: one embedding for each window of descriptors and the landmarks inside it."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .arrays import Floats, Ints
from .backend import Engine
from .detector import FEATURE_SIZE, Landmarks
from .matcher import CELL_PX, CHANNELS

WINDOW_CELLS = 24
POOL_CELLS = 3
WINDOW_BLOCKS = WINDOW_CELLS // POOL_CELLS
WINDOW_PX = WINDOW_CELLS * CELL_PX
WINDOWS_PER_RUN = 64

POOLED_SIZE = WINDOW_BLOCKS * WINDOW_BLOCKS * CHANNELS
LAYOUT_SIZE = 256
GRAPHS_SIZE = 64
EMBEDDING_SIZE = LAYOUT_SIZE + GRAPHS_SIZE

LANDMARKS_PER_WINDOW = 5
# A landmark's row: its box (x, y, width, height, in windows, from the window's centre), its
# score, its class and its features. A score of zero marks padding.
SCORE_COLUMN = 4
CLASS_COLUMN = 5
LANDMARK_SIZE = CLASS_COLUMN + 1 + FEATURE_SIZE

# Below this length a layout vector is rounding noise, and is not stretched to unit length.
MIN_LAYOUT_NORM = 1e-4


@dataclass(frozen=True)
class Blocks:
    """Descriptors averaged over 3x3 cells, inside an empty border one window wide."""

    means: Floats  # (rows, cols, 16); cells without data count as zero
    coverage: Floats  # (rows, cols); the share of each block's cells that have data

    @classmethod
    def pool(cls, descriptors: Floats) -> "Blocks":
        has_data = np.einsum("ijk,ijk->ij", descriptors, descriptors) > 0
        return cls(_block_means(descriptors), _block_means(has_data))

    def windows(self, corners_cell: Ints) -> Floats:
        """(N, 2) top-left rows and columns to (N, 1024) centred windows."""
        shape = (WINDOW_BLOCKS, WINDOW_BLOCKS)
        means = sliding_window_view(self.means, (*shape, CHANNELS))[:, :, 0]
        coverage = sliding_window_view(self.coverage, shape)
        # A window that lies wholly outside lands on the border, which is as empty as it is.
        last = np.subtract(coverage.shape[:2], 1)
        rows, cols = np.clip(corners_cell // POOL_CELLS + WINDOW_BLOCKS, 0, last).T
        return centre_windows(means[rows, cols], coverage[rows, cols])


def centre_windows(means: Floats, coverage: Floats) -> Floats:
    """(N, 8, 8, 16) block means and their (N, 8, 8) coverage to (N, 1024), less each mean.

    Only cells with data count, so that the edge of a frame does not look like a feature.
    """
    means = means.reshape(-1, WINDOW_BLOCKS**2, CHANNELS)
    coverage = coverage.reshape(-1, WINDOW_BLOCKS**2, 1)
    covered = np.maximum(coverage.sum(axis=1, keepdims=True), 1e-6)
    average = np.ones((1, WINDOW_BLOCKS**2), np.float32) @ means / covered
    return np.asarray(means - coverage * average, np.float32).reshape(-1, POOLED_SIZE)


def landmark_rows(landmarks: Landmarks, corners_cell: Ints) -> Floats:
    """The best-scoring landmarks whose centres lie in each window, as (N, 5, 70) padded rows."""
    landmarks = landmarks.select(np.argsort(-landmarks.scores, kind="stable"))
    boxes = landmarks.boxes_px / WINDOW_PX
    centres = corners_cell[:, ::-1] / WINDOW_CELLS + 0.5
    inside = (np.abs(boxes[:, 0] - centres[:, :1]) < 0.5) & (
        np.abs(boxes[:, 1] - centres[:, 1:]) < 0.5
    )
    window, landmark = np.nonzero(inside)
    slot = np.arange(len(window)) - np.searchsorted(window, window)
    window, landmark, slot = np.stack([window, landmark, slot])[:, slot < LANDMARKS_PER_WINDOW]

    table = np.column_stack([boxes, landmarks.scores, landmarks.classes, landmarks.features])
    rows = np.zeros((len(corners_cell), LANDMARKS_PER_WINDOW, LANDMARK_SIZE), np.float32)
    rows[window, slot] = table[landmark]
    rows[window, slot, :2] -= centres[window]
    return rows


class GraphNetwork:
    """Embeds windows of 24x24 cells, given by the (row, column) of their top-left cells.

    Corners are multiples of POOL_CELLS and may lie outside the array. An embedding is a unit
    layout vector (the global node) followed by the graphs' shorter vector, which is zero without
    landmarks; a window with no data gives zeros. Compare embeddings by inner product.
    """

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        # The model also hands out its layout projection, so the global node needs no GNN run.
        blank = self._run(
            np.zeros((0, LAYOUT_SIZE), np.float32),
            np.zeros((0, LANDMARKS_PER_WINDOW, LANDMARK_SIZE), np.float32),
        )
        self._projection = blank["projection"]

    def embed(self, descriptors: Floats, landmarks: Landmarks, corners_cell: Ints) -> Floats:
        """(H, W, 16) descriptors, their image's landmarks and (N, 2) corners to (N, 320)."""
        embeddings = self.embed_global(descriptors, corners_cell)
        rows = landmark_rows(landmarks, _checked(corners_cell))
        built_up = np.flatnonzero((rows[:, 0, SCORE_COLUMN] > 0) & embeddings.any(axis=1))
        for start in range(0, len(built_up), WINDOWS_PER_RUN):
            run = built_up[start : start + WINDOWS_PER_RUN]
            outputs = self._run(embeddings[run, :LAYOUT_SIZE], rows[run])
            embeddings[run, LAYOUT_SIZE:] = outputs["embeddings"][: len(run)]
        return embeddings

    def embed_global(self, descriptors: Floats, corners_cell: Ints) -> Floats:
        """As `embed`, with the graphs' part zero: inner products then compare layouts alone."""
        layout = Blocks.pool(descriptors).windows(_checked(corners_cell)) @ self._projection
        norms = np.sqrt(np.einsum("ij,ij->i", layout, layout))
        embeddings = np.zeros((len(layout), EMBEDDING_SIZE), np.float32)
        embeddings[:, :LAYOUT_SIZE] = layout / np.maximum(norms, MIN_LAYOUT_NORM)[:, None]
        return embeddings

    def _run(self, layouts: Floats, landmarks: Floats) -> dict[str, Floats]:
        return self._engine.run({"layouts": _full_run(layouts), "landmarks": _full_run(landmarks)})


def _checked(corners_cell: Ints) -> Ints:
    if np.any(np.mod(corners_cell, POOL_CELLS)):
        raise ValueError(f"window corners must be multiples of {POOL_CELLS} cells")
    return np.asarray(corners_cell, np.intp).reshape(-1, 2)


def _full_run(batch: Floats) -> Floats:
    missing = np.zeros((WINDOWS_PER_RUN - len(batch), *batch.shape[1:]), np.float32)
    return np.concatenate([batch, missing]) if len(missing) else batch


def _block_means(cells: Floats) -> Floats:
    rows, cols = (-(-length // POOL_CELLS) for length in cells.shape[:2])
    border = WINDOW_BLOCKS
    strips = np.zeros((rows, *cells.shape[1:]), np.float32)
    for offset in range(POOL_CELLS):
        part = cells[offset::POOL_CELLS]
        strips[: len(part)] += part
    strips /= POOL_CELLS**2
    means = np.zeros((rows + 2 * border, cols + 2 * border, *cells.shape[2:]), np.float32)
    for offset in range(POOL_CELLS):
        part = strips[:, offset::POOL_CELLS]
        means[border:-border, border : border + part.shape[1]] += part
    return means
