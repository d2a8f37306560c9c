"""Level and describe: a frame as the map would show it, cut into patches that can be matched."""

from dataclasses import dataclass

import cv2
import numpy as np

from ...engines.arrays import Floats, Image, Mask
from ...engines.matcher import CELL_PX, CHANNELS, PATCH_CELLS, TILE_PX, Matcher
from ...maps.pack import Level, MapPack
from . import stages
from .frame import Canvas, Footprint, Frame, Relief, flat
from .magnified import MagnifiedLevel
from .pose import rays_to
from .records import Attitude, Reason

_WIDEST_SPAN_PX = 400  # past this the canvas would crop too much, and a coarser level is used
_NARROWEST_SPAN_PX = 48
_MOST_ENLARGEMENT = 2.0
_LEAST_PATCH_COVER = 0.6
_FEWEST_PATCHES = 3


@dataclass(frozen=True)
class View:
    attitude: Attitude
    pose: Floats  # the guess by which it was levelled
    level: Level
    reference: Level | MagnifiedLevel  # the map at the canvas's scale
    canvas: Canvas
    span_m: float
    grey: Image
    valid: Mask
    cells: Floats  # (80, 80, 16) descriptors
    patches: Floats  # (N, 6, 6, 16)
    patch_centres_px: Floats  # (N, 2) x, y from the canvas's top-left corner
    patch_rays: Floats  # (N, 3), through each patch's centre

    @property
    def cell_m(self) -> float:
        return self.canvas.gsd_m * CELL_PX


def make_view(
    frame: Frame,
    pose: Floats,
    pack: MapPack,
    matcher: Matcher,
    relief: Relief = flat,
    magnify_below_px: float = 0.0,
) -> View | Reason:
    """A footprint that spans fewer of the map's pixels than `magnify_below_px` is magnified."""
    stages.begin("level")
    footprint = frame.footprint(pose)
    if footprint is None:
        return Reason.TOO_OBLIQUE
    if _is_too_small(footprint, pack):
        return Reason.TOO_LOW
    level = _choose_level(pack, footprint)
    magnify = footprint.span_m < magnify_below_px * level.gsd_m
    reference = MagnifiedLevel(level, matcher) if magnify else level
    canvas = Canvas(footprint.centre_m, reference.gsd_m, TILE_PX)
    grey, valid = frame.warp(pose, canvas, footprint.gsd_m, relief)
    stages.begin("describe")
    cells = matcher.describe(grey, valid)

    across = len(cells) // PATCH_CELLS
    first = (len(cells) - across * PATCH_CELLS) // 2
    inner = slice(first, first + across * PATCH_CELLS)
    shape = (across, PATCH_CELLS, across, PATCH_CELLS)
    covered = valid[CELL_PX // 2 :: CELL_PX, CELL_PX // 2 :: CELL_PX][inner, inner]
    cover = cv2.resize(covered.astype(np.float32), (across, across), interpolation=cv2.INTER_AREA)
    rows, columns = np.nonzero(cover >= _LEAST_PATCH_COVER)
    if len(rows) < _FEWEST_PATCHES:
        return Reason.TOO_LOW
    patches = cells[inner, inner].reshape(*shape, CHANNELS)[rows, :, columns]
    centres_px = (first + (np.column_stack([columns, rows]) + 0.5) * PATCH_CELLS) * CELL_PX
    points_m = canvas.to_ground(centres_px - 0.5)
    rays = rays_to(pose, frame.attitude, points_m, relief(points_m))
    return View(
        frame.attitude,
        pose,
        level,
        reference,
        canvas,
        footprint.span_m,
        grey,
        valid,
        cells,
        patches,
        centres_px,
        rays,
    )


def too_low_to_match(frame: Frame, pose: Floats, pack: MapPack) -> bool:
    footprint = frame.footprint(pose)
    return footprint is not None and _is_too_small(footprint, pack)


def _is_too_small(footprint: Footprint, pack: MapPack) -> bool:
    return footprint.span_m < _NARROWEST_SPAN_PX * pack.levels[0].gsd_m


def _choose_level(pack: MapPack, footprint: Footprint) -> Level:
    wanted_gsd_m = max(footprint.span_m / _WIDEST_SPAN_PX, footprint.gsd_m / _MOST_ENLARGEMENT)
    return next((level for level in pack.levels if level.gsd_m >= wanted_gsd_m), pack.levels[-1])
