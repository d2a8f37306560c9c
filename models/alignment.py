"""Lays a picture on another of the same place, whatever their headings and scales."""

from dataclasses import dataclass

import cv2
import numpy as np

from ..engines.arrays import Floats, Image, Mask
from ..engines.graph import WINDOW_CELLS
from ..engines.matcher import CELL_PX, PATCH_CELLS, SHARPNESS, Matcher
from .thumbnails import describe_thumbnails, shrink

_TURNS = 24
_MAP_SIDES_PX = (72, 88, 104, 128, 152, 184, 224)  # beside a thumbnail of 96
_OVERHANG_CELLS = 6
_SPECTRUM_CELLS = 64  # room for the largest map and an overhang, so that nothing wraps round
_REACHES_CELLS = (8, 4)
_TOLERANCE_PX = 3.0
_FEWEST_AGREEING = 16
_LEAST_AGREEING_SHARE = 0.3


@dataclass(frozen=True)
class Alignment:
    bgr: Image  # the picture, on the map's pixels
    valid: Mask
    proved: bool  # whether enough patches agree; if not, this is only the best guess


def align(seen_bgr: Image, map_bgr: Image, matcher: Matcher) -> Alignment:
    """`map_bgr` is square, and its side is a multiple of 8."""
    map_grey = cv2.cvtColor(map_bgr, cv2.COLOR_BGR2GRAY)
    guess = _search(cv2.cvtColor(seen_bgr, cv2.COLOR_BGR2GRAY), map_grey, matcher)
    # Shrunk to about the map's scale first, so that fine detail does not alias.
    zoom = np.sqrt(abs(np.linalg.det(guess)))
    seen_bgr, small_from_seen = shrink(seen_bgr, round(min(seen_bgr.shape[:2]) * min(zoom, 1.0)))
    guess = map_from_seen = guess @ np.linalg.inv(small_from_seen)

    on_map = _describe(map_grey, matcher)
    for reach_cells in _REACHES_CELLS:
        bgr, valid = _warp(seen_bgr, map_from_seen, len(map_bgr))
        cells = matcher.describe(cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY), valid)
        seen_px, map_px = _match_patches(cells, on_map, reach_cells)
        if len(seen_px) < _FEWEST_AGREEING:
            break
        change, agreeing = cv2.findHomography(seen_px, map_px, cv2.RANSAC, _TOLERANCE_PX)
        if change is None:
            break
        map_from_seen = change @ map_from_seen
    else:
        if agreeing.sum() >= max(_FEWEST_AGREEING, _LEAST_AGREEING_SHARE * len(seen_px)):
            return Alignment(*_warp(seen_bgr, map_from_seen, len(map_bgr)), proved=True)
    return Alignment(*_warp(seen_bgr, guess, len(map_bgr)), proved=False)


def _search(seen: Image, on_map: Image, matcher: Matcher) -> Floats:
    """The (3, 3) turn, scale and shift at which a thumbnail correlates best with the map."""
    thumbnails = describe_thumbnails(seen, matcher, _TURNS, [1.0])
    templates = np.stack(
        [
            thumbnails.descriptors[row : row + WINDOW_CELLS, column : column + WINDOW_CELLS]
            for row, column in thumbnails.corners_cell
        ]
    )
    # A disc, so that no turn has more to match with than another.
    axis = np.arange(WINDOW_CELLS) - (WINDOW_CELLS - 1) / 2
    disc = (np.hypot(axis, axis[:, None]) < WINDOW_CELLS / 2)[..., None].astype(np.float32)
    templates = (templates - (templates * disc).sum((1, 2), keepdims=True) / disc.sum()) * disc
    templates /= np.sqrt((templates**2).sum((1, 2, 3), keepdims=True)) + 1e-6
    spectra, disc_spectrum = _spectrum(templates).conj(), _spectrum(disc).conj()

    best_score, best = -np.inf, np.eye(3)
    for side_px in _MAP_SIDES_PX:
        small, small_from_map = shrink(on_map, side_px)
        cells = _describe(small, matcher)
        cells = np.pad(cells - cells.mean(axis=(0, 1)), [(_OVERHANG_CELLS, 0)] * 2 + [(0, 0)])
        places = slice(len(cells) + _OVERHANG_CELLS - WINDOW_CELLS + 1)
        products = np.fft.irfft2(np.einsum("tyxc,yxc->tyx", spectra, _spectrum(cells)))
        energy = _spectrum((cells**2).sum(axis=2, keepdims=True)) * disc_spectrum
        lengths = np.sqrt(np.abs(np.fft.irfft2(energy[..., 0])) + 1.0)
        scores = (products / lengths)[:, places, places]
        if scores.max() > best_score:
            turn, row, column = np.unravel_index(scores.argmax(), scores.shape)
            placed = np.vstack([thumbnails.from_picture[turn], (0, 0, 1)])
            placed[:2, 2] += (np.array([column, row]) - _OVERHANG_CELLS) * CELL_PX
            best_score, best = scores.max(), np.linalg.inv(small_from_map) @ placed
    return best


def _match_patches(seen: Floats, on_map: Floats, reach_cells: int) -> tuple[Floats, Floats]:
    """The (N, 2) centres of the whole patches of `seen`, and where each fits `on_map` best."""
    padded = np.pad(on_map, [(reach_cells, reach_cells)] * 2 + [(0, 0)])
    around, starts = 2 * reach_cells + PATCH_CELLS, range(0, len(seen), PATCH_CELLS)
    matches = []
    for row, column in ((row, column) for row in starts for column in starts):
        patch = seen[row : row + PATCH_CELLS, column : column + PATCH_CELLS]
        if np.count_nonzero(patch.any(axis=2)) < PATCH_CELLS**2:
            continue
        area = padded[row : row + around, column : column + around]
        places = np.lib.stride_tricks.sliding_window_view(area, patch.shape)[:, :, 0]
        logits = np.tensordot(places, patch, 3) * SHARPNESS / PATCH_CELLS**2
        peak = np.array(np.unravel_index(logits.argmax(), logits.shape))
        cells = np.moveaxis(np.indices(logits.shape), 0, -1)
        near = (np.abs(cells - peak) <= 1).all(axis=2)
        down, right = np.average(cells[near], 0, np.exp(logits[near] - logits.max())) - reach_cells
        if max(abs(down), abs(right)) < reach_cells - 0.5:  # a peak on the rim is a slope's top
            matches.append([(column, row), (column + right, row + down)])
    centres_px = (np.reshape(matches, (-1, 2, 2)) + PATCH_CELLS / 2) * CELL_PX - 0.5
    return centres_px[:, 0].copy(), centres_px[:, 1].copy()


def _spectrum(cells: Floats) -> Floats:
    return np.fft.rfft2(cells, (_SPECTRUM_CELLS, _SPECTRUM_CELLS), axes=(-3, -2))


def _describe(grey: Image, matcher: Matcher) -> Floats:
    return matcher.describe(grey, np.ones(grey.shape, bool))


def _warp(bgr: Image, map_from_seen: Floats, side_px: int) -> tuple[Image, Mask]:
    layers = np.dstack([bgr, np.full(bgr.shape[:2], 255, np.uint8)])
    warped = cv2.warpPerspective(layers, map_from_seen, (side_px, side_px))
    valid = warped[..., 3] == 255
    return warped[..., :3] * valid[..., None], valid
