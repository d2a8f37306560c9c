"""Cuts imagery into blocks, and halves them into ever coarser levels."""

import math
from collections.abc import Callable, Collection
from functools import partial
from itertools import product

import cv2
import numpy as np

from ..engines.arrays import Image, Mask
from ..engines.errors import InputError
from ..engines.graph import WINDOW_PX
from .archive import Archive
from .blocks import BLOCK_PX, BlockKey, BlockReader, block_member, encode_imagery
from .imagery import Imagery
from .manifest import LevelRecord
from .windows import windows_in
from .workers import Workers

LEVEL_GSDS_M = (0.6, 1.2, 2.4, 4.8, 9.6, 19.2)  # the last serves 5 km above ground
MAX_UPSAMPLING = 2.1
MAX_BLOCKS = 30_000  # at the finest level: about 2,800 km2 at 0.6 m/px

_MIN_CONTRAST = 0.5  # grey levels


def level_gsds_m(source_gsd_m: float) -> list[float]:
    """The levels that imagery of this resolution can serve, finest first."""
    return [gsd_m for gsd_m in LEVEL_GSDS_M if gsd_m >= source_gsd_m / MAX_UPSAMPLING]


def store_pyramid(imagery: Imagery, archive: Archive, workers: Workers) -> list[LevelRecord]:
    """Write the imagery of every level that is large enough to hold an index window."""
    gsds_m = level_gsds_m(imagery.gsd_m)
    finest_keys = _blocks_under(imagery, gsds_m[0])
    keys = [{(row >> up, col >> up) for row, col in finest_keys} for up in range(len(gsds_m))]
    draw = partial(_cut_block, imagery, gsds_m[0])
    records: list[LevelRecord] = []
    with workers.stage("Reading imagery", sum(map(len, keys))):
        for number, gsd_m in enumerate(gsds_m):
            level, area_px = _store_level(archive, number, keys[number], draw, workers)
            blocks, area_km2 = tuple(sorted(level.keys)), area_px * gsd_m**2 / 1e6
            needed_px = 0 if number else WINDOW_PX**2  # half a window is no map by itself
            if area_px < needed_px or not any(len(windows_in(level, key)) for key in blocks):
                break
            records.append(LevelRecord(gsd_m=gsd_m, blocks=blocks, area_km2=area_km2))
            draw = partial(_halve_blocks, level)
    if not records:
        raise InputError(
            f"The imagery is too small to navigate by: it has {area_km2 * 1e6:,.0f} m2 of valid "
            f"pixels, and a map needs at least a patch {WINDOW_PX * gsds_m[0]:.0f} m square. "
            "Give imagery of the whole flight area, and check its nodata value and mask."
        )
    return records


def _blocks_under(imagery: Imagery, gsd_m: float) -> set[BlockKey]:
    block_m = BLOCK_PX * gsd_m
    keys: set[BlockKey] = set()
    for source in imagery.sources:
        west, south, east, north = (edge_m / block_m for edge_m in source.bounds_m)
        rows = range(math.floor(-north), math.ceil(-south))
        cols = range(math.floor(west), math.ceil(east))
        if len(rows) * len(cols) <= MAX_BLOCKS:
            keys.update(product(rows, cols))
        if max(len(keys), len(rows) * len(cols)) > MAX_BLOCKS:
            raise InputError(
                f"The imagery covers more than the limit for one pack at {gsd_m} m/px, which is "
                f"{MAX_BLOCKS * block_m**2 / 1e6:,.0f} km2. Crop it to the flight area "
                "(`gdal_translate -projwin`), or build several packs."
            )
    return keys


def _store_level(
    archive: Archive,
    number: int,
    keys: Collection[BlockKey],
    draw: Callable[[BlockKey], tuple[Image, Mask]],
    workers: Workers,
) -> tuple[BlockReader, int]:
    """Store the blocks that hold data. Returns them, and the number of their valid pixels."""

    def encode(key: BlockKey) -> tuple[dict[str, bytes], int, float]:
        bgr, valid = draw(key)
        count = int(np.count_nonzero(valid))
        contrast = float(cv2.meanStdDev(bgr, mask=valid.view(np.uint8))[1].max())
        return encode_imagery(bgr, valid) if count else {}, count, contrast

    counts, best_contrast = {}, 0.0
    for key, (parts, count, contrast) in workers.map(encode, keys):
        best_contrast = max(best_contrast, contrast)
        for part, content in parts.items():
            archive.write(block_member(number, key, part), content)
            counts[key] = count
    if number == 0 and best_contrast < _MIN_CONTRAST:
        raise InputError(
            "The imagery is blank: it is all one colour, or all masked. Open it in a GIS, check "
            "its bands and nodata value, and export it again."
        )
    return BlockReader(archive, number, counts), sum(counts.values())


def _cut_block(imagery: Imagery, gsd_m: float, key: BlockKey) -> tuple[Image, Mask]:
    block_m = BLOCK_PX * gsd_m
    return imagery.read(key[1] * block_m, -key[0] * block_m, BLOCK_PX, BLOCK_PX, gsd_m)


def _halve_blocks(finer: BlockReader, key: BlockKey) -> tuple[Image, Mask]:
    side_px, size = 2 * BLOCK_PX, (BLOCK_PX, BLOCK_PX)
    bgr, valid = finer.imagery(key[0] * side_px, key[1] * side_px, side_px, side_px)
    quarters = cv2.resize(valid * np.uint8(4), size, interpolation=cv2.INTER_AREA)
    mean = cv2.resize(bgr, size, interpolation=cv2.INTER_AREA)
    # A lone gap, such as a shadow that equals the nodata value, closes instead of growing.
    mean[quarters == 3] = np.minimum(mean[quarters == 3] * (4 / 3) + 0.5, 255)
    return mean, quarters >= 3
