"""Cuts imagery into blocks, and halves them into ever coarser levels."""

import math
import struct
from collections.abc import Collection, Mapping
from functools import partial
from itertools import product

import cv2
import numpy as np

from ..engines.arrays import Image, Ints, Mask
from ..engines.errors import InputError
from ..engines.graph import WINDOW_PX
from .blocks import (
    BLOCK_PX,
    COLOUR,
    VALID,
    BlockKey,
    BlockReader,
    block_boxes_m,
    block_member,
    encode_imagery,
)
from .draft import Draft, Product
from .geodesy import Bounds
from .imagery import Imagery, misses_area
from .levels import level_gsds_m
from .manifest import LevelRecord
from .windows import windows_in
from .workers import Task, Workers, step_name

MAX_BLOCKS = 110_000  # at the finest level: about 10,000 km2 at 0.6 m/px

_MIN_CONTRAST = 0.5  # grey levels
_CROP_HALVINGS = 3  # imagery is cropped to an area in squares of an eighth of a block
_SURVEY = struct.Struct("<Id")  # a block's note: its count of valid pixels, and its contrast

Cover = Mapping[BlockKey, Mask | None]  # the wanted squares of each block; None for all of it


def plan_cover(imagery: Imagery) -> Cover:
    """The blocks of the finest level that lie under a file and in the area."""
    gsd_m = level_gsds_m(imagery.gsd_m)[0]
    block_m = BLOCK_PX * gsd_m
    top, left, bottom, right = _block_range(imagery.bounds_m, block_m)
    under = np.zeros((bottom - top, right - left), bool)
    for source in imagery.sources:
        box = np.subtract(_block_range(source.bounds_m, block_m), (top, left, top, left))
        under[box[0] : box[2], box[1] : box[3]] = True
    keys = np.argwhere(under) + np.array([top, left])
    # Large squares first, so that a corridor need not try every block of its bounding box.
    for halvings in (6, 4, 2, 0) if imagery.area else ():
        coarse = keys >> halvings
        _, first, members = np.unique(coarse @ (1 << 32, 1), return_index=True, return_inverse=True)
        touched = _touches(imagery, coarse[first], gsd_m * 2**halvings)
        keys = keys[touched[members]]
        if not 0 < touched.sum() <= MAX_BLOCKS:
            break
    if len(keys) > MAX_BLOCKS:
        raise InputError(
            f"The map would cover {len(keys) * block_m**2 / 1e6:,.0f} km2, and the limit for one "
            f"pack at {gsd_m} m/px is {MAX_BLOCKS * block_m**2 / 1e6:,.0f} km2. Name a smaller "
            "area, such as a corridor along the mission, or build several packs."
        )
    if not imagery.area:
        return dict.fromkeys(map(tuple, keys.tolist()))
    if not len(keys):
        raise misses_area(imagery.sources[0].raster, imagery.area)
    side = 2**_CROP_HALVINGS
    cover = {}
    for batch in np.array_split(keys, len(keys) // 256 + 1):
        squares = batch[:, None] * side + np.argwhere(np.ones((side, side)))
        wanted = _touches(imagery, squares.reshape(-1, 2), gsd_m / side).reshape(-1, side, side)
        for (row, col), mask in zip(batch.tolist(), wanted, strict=True):
            cover[row, col] = None if mask.all() else mask
    return cover


def store_pyramid(
    imagery: Imagery, cover: Cover, draft: Draft, workers: Workers
) -> list[LevelRecord]:
    """Write the imagery of every level that is large enough to hold an index window."""
    gsds_m = level_gsds_m(imagery.gsd_m)
    keys = [{(row >> up, col >> up) for row, col in cover} for up in range(len(gsds_m))]
    task_for = partial(_cutting, imagery, cover, gsds_m[0])
    records: list[LevelRecord] = []
    with workers.stage("Reading imagery", sum(map(len, keys))):
        for number, gsd_m in enumerate(gsds_m):
            workers.run(draft, COLOUR, number, keys[number], task_for, in_rows=True)
            level, area_px = _survey(draft, number, keys[number])
            blocks, area_km2 = tuple(sorted(level.keys)), area_px * gsd_m**2 / 1e6
            needed_px = 0 if number else WINDOW_PX**2  # half a window is no map by itself
            if area_px < needed_px or not any(len(windows_in(level, key)) for key in blocks):
                draft.undo(f"{number}/")
                break
            records.append(LevelRecord(gsd_m=gsd_m, blocks=blocks, area_km2=area_km2))
            task_for = partial(_halving, level)
    if not records:
        raise InputError(
            f"The imagery is too small to navigate by: it has {area_km2 * 1e6:,.0f} m2 of valid "
            f"pixels, and a map needs at least a patch {WINDOW_PX * gsds_m[0]:.0f} m square. "
            "Give imagery of the whole flight area, and check its nodata value and mask."
        )
    return records


def _block_range(bounds_m: Bounds, block_m: float) -> tuple[int, int, int, int]:
    """The first row and column, and those after the last."""
    west, south, east, north = (edge_m / block_m for edge_m in bounds_m)
    return math.floor(-north), math.floor(west), math.ceil(-south), math.ceil(east)


def _touches(imagery: Imagery, keys: Ints, gsd_m: float) -> Mask:
    assert imagery.area is not None
    return np.asarray(imagery.area.touches(imagery.frame, *block_boxes_m(keys, gsd_m).T))


def _survey(draft: Draft, number: int, keys: Collection[BlockKey]) -> tuple[BlockReader, int]:
    """The blocks of a level that hold data, and the number of their valid pixels."""
    notes = {key: _SURVEY.unpack(draft.note(step_name(COLOUR, number, key))) for key in keys}
    if number == 0 and max(contrast for _, contrast in notes.values()) < _MIN_CONTRAST:
        raise InputError(
            "The imagery is blank where the map is wanted: all one colour, or all masked. Open it "
            "in a GIS, check its extent, bands and nodata value, and export it again."
        )
    counts = {key: count for key, (count, _) in notes.items() if count}
    return BlockReader(draft.archive.read, number, counts), sum(counts.values())


def _cutting(imagery: Imagery, cover: Cover, gsd_m: float, keys: list[BlockKey]) -> Task:
    boxes_m = block_boxes_m(keys, gsd_m)
    near = imagery.under(Bounds.around(boxes_m[:, ::2], boxes_m[:, 1::2]))
    return partial(_cut_block, near, {key: cover[key] for key in keys}, gsd_m)


def _cut_block(imagery: Imagery, cover: Cover, gsd_m: float, key: BlockKey) -> Product:
    block_m = BLOCK_PX * gsd_m
    bgr, valid = imagery.read(key[1] * block_m, -key[0] * block_m, BLOCK_PX, BLOCK_PX, gsd_m)
    if (wanted := cover[key]) is not None:
        square_px = BLOCK_PX // len(wanted)
        valid &= wanted.repeat(square_px, axis=0).repeat(square_px, axis=1)
    return _encode(0, key, bgr, valid)


def _halving(finer: BlockReader, keys: list[BlockKey]) -> Task:
    under = [
        (2 * r + down, 2 * c + right) for r, c in keys for down, right in product((0, 1), (0, 1))
    ]
    return partial(_halve_blocks, finer.excerpt(under, COLOUR, VALID))


def _halve_blocks(finer: BlockReader, key: BlockKey) -> Product:
    side_px, size = 2 * BLOCK_PX, (BLOCK_PX, BLOCK_PX)
    bgr, valid = finer.imagery(key[0] * side_px, key[1] * side_px, side_px, side_px)
    quarters = cv2.resize(valid * np.uint8(4), size, interpolation=cv2.INTER_AREA)
    mean = cv2.resize(bgr, size, interpolation=cv2.INTER_AREA)
    # A lone gap, such as a shadow that equals the nodata value, closes instead of growing.
    if (gaps := quarters == 3).any():
        mean[gaps] = np.minimum(mean[gaps] * (4 / 3) + 0.5, 255)
    return _encode(finer.number + 1, key, mean, quarters >= 3)


def _encode(number: int, key: BlockKey, bgr: Image, valid: Mask) -> Product:
    count = int(np.count_nonzero(valid))
    contrast = float(cv2.meanStdDev(bgr, mask=valid.view(np.uint8))[1].max())
    parts = encode_imagery(bgr, valid) if count else {}
    members = {block_member(number, key, part): content for part, content in parts.items()}
    return Product(members, _SURVEY.pack(count, contrast))
