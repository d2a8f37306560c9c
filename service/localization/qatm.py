"""Quality-aware template matching (Cheng et al., CVPR 2019) on the matcher's descriptors."""

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...engines.arrays import Floats, Mask
from ...engines.matcher import CELL_PX, CHANNELS
from . import stages
from .retrieval import Candidate

ALPHA = 25.0
_STRIDE_CELLS = 2
_BLOCK = 3  # one cell's 16 numbers are too few to pick a place, so a feature joins 3x3 strides
_TEMPLATE_CELLS = 44
_MARGIN_CELLS = 8


def rank_areas(areas: list[Candidate]) -> list[Candidate]:
    """Move each candidate to the best window of an area around it, and score it by that window.

    QATM's scores depend on the number of places searched, so all areas have one size.
    """
    stages.begin("qatm")
    ranked = []
    for area in areas:
        view, cell_m = area.view, area.view.cell_m
        first = (len(view.cells) - _TEMPLATE_CELLS) // 2
        inner = slice(first, first + _TEMPLATE_CELLS)
        template = _features(view.cells[inner, inner])
        reach = _BLOCK * _STRIDE_CELLS // 2
        seen = view.valid[::CELL_PX, ::CELL_PX][inner, inner][reach:, reach:]
        seen = seen[::_STRIDE_CELLS, ::_STRIDE_CELLS][: len(template), : len(template)]
        if not seen.any():
            continue
        side = _TEMPLATE_CELLS + 2 * _MARGIN_CELLS
        column, row = np.rint(area.centre_m * (1, -1) / cell_m).astype(int) - side // 2
        search = _features(view.level.descriptors(int(row), int(column), side, side))
        scores = window_scores(quality(search, template[seen]), seen)
        down, right = np.unravel_index(scores.argmax(), scores.shape)
        centre = np.array([column + right * _STRIDE_CELLS, row + down * _STRIDE_CELLS])
        centre_m = (centre + _TEMPLATE_CELLS / 2) * (1, -1) * cell_m
        ranked.append(Candidate(view, centre_m - view.canvas.centre_m, float(scores.max())))
    return ranked


def quality(search: Floats, template: Floats) -> Floats:
    """For (H, W, C) search features and (T, C) template features, each place's best quality."""
    both = np.concatenate([search.reshape(-1, search.shape[-1]), template])
    both = (both - both.mean(axis=0)) / (both.std(axis=0) + 1e-6)
    both /= np.linalg.norm(both, axis=1, keepdims=True) + 1e-6
    # Both softmaxes have this numerator, so the root of their product is it over their sums' root.
    likelihood = np.exp(both[: -len(template)] @ (ALPHA * both[-len(template) :].T))
    by_place, by_part = likelihood.sum(axis=1), likelihood.sum(axis=0)
    likelihood *= 1 / np.sqrt(by_part)
    return np.asarray(likelihood.max(axis=1) / np.sqrt(by_place)).reshape(search.shape[:2])


def window_scores(qualities: Floats, seen: Mask) -> Floats:
    """The geometric mean of the qualities under `seen`, at each position where it fits whole."""
    weights = (seen / seen.sum()).astype(np.float32)
    return np.exp(cv2.matchTemplate(np.log(qualities + 1e-12), weights, cv2.TM_CCORR))


def _features(cells: Floats) -> Floats:
    pooled = cv2.resize(cells, None, fx=1 / _STRIDE_CELLS, fy=1 / _STRIDE_CELLS)
    blocks = sliding_window_view(pooled, (_BLOCK, _BLOCK, CHANNELS))
    return blocks.reshape(*blocks.shape[:2], -1)
