"""Checks, before any work, that the imagery and the disk can give the map that is asked for."""

import logging
import shutil
from pathlib import Path

from ..engines.errors import InputError
from .imagery import Imagery
from .levels import LEVEL_GSDS_M, MAX_UPSAMPLING, level_gsds_m, lowest_height_m
from .pyramid import Cover

MAX_ACCURACY_M = 1000.0
MAX_HEIGHT_M = 20_000.0

_BLOCK_BYTES = 600_000  # of a pack with its draft, for each full block of the finest level

_log = logging.getLogger(__name__)


def require_in_range(accuracy_m: float, height_m: float | None) -> None:
    if not 0 < accuracy_m <= MAX_ACCURACY_M:
        raise InputError(
            f"An accuracy of {accuracy_m:g} m is out of range. Give the imagery's georeferencing "
            f"error in metres, above 0 and at most {MAX_ACCURACY_M:.0f}."
        )
    if height_m is not None and not 0 < height_m <= MAX_HEIGHT_M:
        raise InputError(
            f"A height of {height_m:g} m is out of range. Give the lowest planned height above "
            f"ground in metres, above 0 and at most {MAX_HEIGHT_M:,.0f}."
        )


def require_fine_enough(mosaic: Imagery, height_m: float | None) -> None:
    coarsest = max((source.raster for source in mosaic.sources), key=lambda raster: raster.gsd_m)
    levels_m = level_gsds_m(coarsest.gsd_m)
    if not levels_m:
        raise InputError(
            f"{coarsest.path} is too coarse to navigate by: {coarsest.gsd_m:.0f} m a pixel, where "
            f"the limit is {LEVEL_GSDS_M[-1] * MAX_UPSAMPLING:.0f} m. Use finer imagery: 1 m a "
            "pixel or better for flight at drone heights."
        )
    needed_m = lowest_height_m(levels_m[0])
    if height_m is None or height_m >= needed_m:
        return
    if levels_m[0] == LEVEL_GSDS_M[0]:
        _log.warning("No map gives many fixes below %.0f m. Plan to fly higher.", needed_m)
        return
    serving_m = [gsd_m for gsd_m in LEVEL_GSDS_M if lowest_height_m(gsd_m) <= height_m]
    wanted_m = max(serving_m, default=LEVEL_GSDS_M[0]) * MAX_UPSAMPLING
    raise InputError(
        f"{coarsest.path} is too coarse for flight at {height_m:g} m: {coarsest.gsd_m:.3g} m a "
        f"pixel serves from {needed_m:,.0f} m up. Fly higher, or use imagery of "
        f"{wanted_m // 0.1 / 10:g} m a pixel or finer."
    )


def believable_accuracy_m(claimed_m: float, mosaic: Imagery) -> float:
    floor_m = max(source.raster.gsd_m for source in mosaic.sources) / 2
    if claimed_m < floor_m:
        _log.info("The map's accuracy is taken as %.2f m: half a pixel of its imagery.", floor_m)
    return max(claimed_m, floor_m)


def warn_of_no_room(output: Path, cover: Cover) -> None:
    """Not a refusal: much of the imagery may be nodata, or done already."""
    blocks = sum(1.0 if mask is None else float(mask.mean()) for mask in cover.values())
    free_bytes = shutil.disk_usage(output.resolve().parent).free
    if blocks * _BLOCK_BYTES > free_bytes:
        _log.warning(
            "The pack may take %.1f GB, and its disk has %.1f GB free.",
            *(blocks * _BLOCK_BYTES / 1e9, free_bytes / 1e9),
        )
