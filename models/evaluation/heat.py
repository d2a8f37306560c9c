"""What drove a match: how far its score falls when each part of either picture is withheld.

The paper uses Grad-CAM, which estimates that fall from gradients. The models that fly have none,
so the fall itself is measured, through the very files that fly.
"""

from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np

from ...engines.arrays import Floats, Image, Ints, Mask
from ...engines.detector import Landmarks
from ...engines.errors import InputError
from ...engines.graph import POOL_CELLS, WINDOW_CELLS, GraphNetwork
from ...engines.matcher import CELL_PX
from ...engines.model_folder import ModelFolder

_PART_CELLS = POOL_CELLS
_PART_PX = _PART_CELLS * CELL_PX
_WINDOW_PARTS = WINDOW_CELLS // _PART_CELLS
_STRIDE_PARTS = 2
_LEAST_WINDOW_COVER = 0.3


@dataclass(frozen=True)
class Heat:
    """Of each pixel. Positive where it raises the score, and negative where it lowers it."""

    seen: Floats
    on_map: Floats
    seen_landmarks: Landmarks
    map_landmarks: Landmarks
    similarity: float  # the mean inner product of the two pictures' windows


def match_heat(seen: Image, valid: Mask, on_map: Image, models: ModelFolder) -> Heat:
    """For two grey pictures that lie on each other. `valid` is the part that `seen` covers."""
    corners_cell, covers = _windows(valid)
    if not len(corners_cell):
        raise InputError("The pictures overlap too little to compare. Give two of one place.")
    matcher, detector, graph = models.matcher(), models.detector(), models.graph()
    sides = [(matcher.describe(g, valid), detector.detect(g, valid)) for g in (seen, on_map)]
    embeddings = [graph.embed(cells, landmarks, corners_cell) for cells, landmarks in sides]
    scores = np.einsum("ij,ij->i", *embeddings)
    # As in retrieval's vote, a window counts by how well it matches.
    weights = (covers * np.maximum(scores, 0))[:, None]
    heats = []
    for (cells, landmarks), own, other in zip(sides, embeddings, embeddings[::-1], strict=True):
        falls = _falls(graph, cells, landmarks, corners_cell, own, other * weights)
        smooth = cv2.resize(cv2.GaussianBlur(falls, (0, 0), 0.7), None, fx=_PART_PX, fy=_PART_PX)
        heats.append(smooth[: len(valid), : valid.shape[1]] * valid)
    similarity = float(np.average(scores, weights=covers))
    return Heat(heats[0], heats[1], sides[0][1], sides[1][1], similarity)


def _falls(
    graph: GraphNetwork,
    cells: Floats,
    landmarks: Landmarks,
    corners_cell: Ints,
    own: Floats,
    other: Floats,
) -> Floats:
    """For each part, the fall of the windows' weighted score without it and its landmarks."""
    rows, columns = (np.arange(length) // _PART_CELLS for length in cells.shape[:2])
    falls = np.zeros((rows[-1] + 1, columns[-1] + 1), np.float32)
    landmark_parts = landmarks.boxes_px[:, 1::-1] // _PART_PX
    first_parts = corners_cell // _PART_CELLS
    # Parts a window apart are withheld together, since no window holds two of them.
    for phase in product(range(_WINDOW_PARTS), repeat=2):
        withheld = np.outer(rows % _WINDOW_PARTS == phase[0], columns % _WINDOW_PARTS == phase[1])
        kept = landmarks.select((landmark_parts % _WINDOW_PARTS != phase).any(axis=1))
        embeddings = graph.embed(cells * ~withheld[..., None], kept, corners_cell)
        parts = first_parts + (phase - first_parts) % _WINDOW_PARTS
        inside = ((parts >= 0) & (parts < falls.shape)).all(axis=1)
        fallen = np.einsum("ij,ij->i", own - embeddings, other)
        np.add.at(falls, tuple(parts[inside].T), fallen[inside])
    return falls


def _windows(valid: Mask) -> tuple[Ints, Floats]:
    """Top-left cells, and the share of each that is covered, by which its score counts."""
    covered = valid[CELL_PX // 2 :: CELL_PX, CELL_PX // 2 :: CELL_PX].astype(np.float32)
    cover = cv2.blur(covered, (WINDOW_CELLS, WINDOW_CELLS), borderType=cv2.BORDER_CONSTANT)
    step = _STRIDE_PARTS * _PART_CELLS
    centres_cell = np.argwhere(cover[::step, ::step] >= _LEAST_WINDOW_COVER) * step
    return centres_cell - WINDOW_CELLS // 2, cover[tuple(centres_cell.T)]
