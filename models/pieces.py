"""Cuts a user's own area into squares of ground, at the scale at which it would be mapped."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np

from ..engines.arrays import Image, Mask
from ..engines.errors import InputError
from ..maps.blocks import block_boxes_m
from ..maps.geodesy import Bounds
from ..maps.imagery import Imagery
from ..maps.levels import level_gsds_m
from ..maps.pack import MapPack
from ..maps.workers import Progress

logger = logging.getLogger(__name__)

MOST_PIECES = 600  # 470 MB, and 57 km2 at 0.6 m/px

_SIDES_PX = (512, 384, 256, 192)
_ENOUGH_PIECES = 4
_MOST_TRIES = 20 * MOST_PIECES
_LEAST_VALID_SHARE = 0.9
_LEAST_CONTRAST = 1.0  # grey levels


@dataclass(frozen=True)
class Piece:
    bgr: Image
    west_m: float
    north_m: float
    gsd_m: float


def cut_imagery(imagery: Imagery, report: Progress) -> list[Piece]:
    if not (gsds_m := level_gsds_m(imagery.gsd_m)):
        raise InputError(
            f"The imagery is too coarse to learn from: {imagery.gsd_m:.0f} m a pixel. Give the "
            "imagery that the map is built from, 1 m a pixel or finer for flight at drone heights."
        )

    def read(row_px: int, column_px: int, rows: int, columns: int) -> tuple[Image, Mask]:
        return imagery.read(column_px * gsds_m[0], -row_px * gsds_m[0], columns, rows, gsds_m[0])

    boxes_m = [source.bounds_m for source in imagery.sources]
    return _cut(read, imagery.bounds_m, boxes_m, gsds_m[0], report)


def cut_pack(pack: MapPack, report: Progress) -> list[Piece]:
    level = pack.levels[0]
    boxes_m = [Bounds(*box_m) for box_m in block_boxes_m(list(level.keys), level.gsd_m)]
    return _cut(level.imagery, pack.bounds_m, boxes_m, level.gsd_m, report)


def filled(bgr: Image, valid: Mask) -> Image | None:
    """With its gaps in its mean colour. None if it is blank, or too much of it is missing."""
    mean, deviation = cv2.meanStdDev(bgr, mask=valid.astype(np.uint8))
    if valid.mean() < _LEAST_VALID_SHARE or deviation.max() < _LEAST_CONTRAST:
        return None
    return np.where(valid[..., None], bgr, mean.ravel().astype(np.uint8))


def _cut(
    read: Callable[[int, int, int, int], tuple[Image, Mask]],
    whole_m: Bounds,
    boxes_m: Sequence[Bounds],
    gsd_m: float,
    report: Progress,
) -> list[Piece]:
    """The largest squares of which there are enough, in an order that is random but fixed."""
    for side_px in _SIDES_PX:
        corners_px = _corners_px(whole_m, boxes_m, gsd_m, side_px)
        tries = np.random.default_rng(0).permutation(len(corners_px))[:_MOST_TRIES]
        pieces, most = [], min(len(tries), MOST_PIECES)
        for row_px, column_px in (corners_px[index] for index in tries):
            if (bgr := filled(*read(row_px, column_px, side_px, side_px))) is not None:
                pieces.append(Piece(bgr, column_px * gsd_m, -row_px * gsd_m, gsd_m))
                if len(pieces) >= _ENOUGH_PIECES:
                    report("Reading imagery", len(pieces), most)
            if len(pieces) == MOST_PIECES:
                logger.info("The area is large, so %d squares spread over it are used.", most)
                break
        if len(pieces) >= _ENOUGH_PIECES:
            break
    if len(pieces) < 2:
        raise InputError(
            f"The imagery is too small or too blank to learn from. It needs two whole squares "
            f"of {side_px * gsd_m:.0f} m, one of them to be held back: give the whole flight area."
        )
    report("Reading imagery", len(pieces), len(pieces))
    return pieces


def _corners_px(
    whole_m: Bounds, boxes_m: Sequence[Bounds], gsd_m: float, side_px: int
) -> list[tuple[int, int]]:
    """Rows and columns of the squares that touch a box, on a lattice centred on the whole."""

    def along(low_m: float, high_m: float, first_m: float, length_m: float) -> range:
        count = round(length_m / gsd_m) // side_px
        first_px = round((first_m + length_m / 2) / gsd_m - count * side_px / 2)
        start = max(math.floor((low_m / gsd_m - first_px) / side_px), 0)
        stop = min(math.ceil((high_m / gsd_m - first_px) / side_px), count)
        return range(first_px + start * side_px, first_px + stop * side_px, side_px)

    return sorted(
        {
            corner_px
            for box_m in boxes_m
            for corner_px in product(
                along(-box_m.north_m, -box_m.south_m, -whole_m.north_m, whole_m.height_m),
                along(box_m.west_m, box_m.east_m, whole_m.west_m, whole_m.width_m),
            )
        }
    )
