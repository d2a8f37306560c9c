"""Builds a map pack from imagery, and recomputes one for other models."""

import logging
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import rasterio

from ..engines.errors import InputError
from ..engines.model_folder import ModelFolder
from .archive import Archive, publishing, require_replaceable, scratch_beside
from .blocks import BlockReader, encode_array
from .features import TASKS_PER_BLOCK, Networks, write_level
from .imagery import Imagery, open_imagery
from .manifest import (
    MANIFEST_MEMBER,
    TERRAIN_MEMBER,
    Manifest,
    TerrainRecord,
    read_verified_manifest,
)
from .pyramid import LEVEL_GSDS_M, MAX_UPSAMPLING, level_gsds_m, store_pyramid
from .terrain import read_terrain
from .workers import Progress, Workers, local_workers

MAX_ACCURACY_M = 1000.0

_GDAL_CACHE_BYTES = 256 << 20  # the default is a share of the machine's memory, however large

_log = logging.getLogger(__name__)


def build_pack(
    imagery: Sequence[Path],
    output: Path,
    models: ModelFolder,
    *,
    dem: Path | None = None,
    accuracy_m: float = 3.0,
    progress: Progress | None = None,
    threads: int | None = None,
) -> None:
    """Write a pack to `output`. If anything fails, what was there before stays whole.

    `accuracy_m` is the imagery's georeferencing error, one sigma per axis. `threads` defaults to
    one a core.
    """
    if not 0 < accuracy_m <= MAX_ACCURACY_M:
        raise InputError(
            f"An accuracy of {accuracy_m:g} m is out of range. Give the imagery's georeferencing "
            f"error in metres, above 0 and at most {MAX_ACCURACY_M:.0f}."
        )
    require_replaceable(output)
    with (
        rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES),
        closing(scratch_beside(output)) as staged,
        local_workers(progress, threads) as workers,
    ):
        mosaic = open_imagery(imagery)
        _require_fine_enough(mosaic)
        terrain = _stage_terrain(dem, mosaic, staged) if dem else None
        levels = store_pyramid(mosaic, staged, workers)
        manifest = Manifest(
            origin_lat_deg=mosaic.frame.origin_lat_deg,
            origin_lon_deg=mosaic.frame.origin_lon_deg,
            bounds_m=mosaic.bounds_m,
            accuracy_m=_believable_accuracy_m(accuracy_m, mosaic),
            sources=tuple(map(_label, imagery)),
            source_gsd_m=mosaic.gsd_m,
            models={},
            terrain=terrain,
            levels=tuple(levels),
        )
        _write_pack(staged, manifest, output, models, workers)


def upgrade_pack(
    path: Path, models: ModelFolder, *, progress: Progress | None = None, threads: int | None = None
) -> bool:
    """Recompute a pack in place from its own imagery. False if these models already made it."""
    with closing(Archive.open(path)) as old, local_workers(progress, threads) as workers:
        manifest = read_verified_manifest(old)
        if manifest.models == models.digests:
            return False
        _write_pack(old, manifest, path, models, workers)
    return True


def _write_pack(
    source: Archive, manifest: Manifest, output: Path, models: ModelFolder, workers: Workers
) -> None:
    """All that a pack takes from its source is compressed imagery and terrain, copied as is."""
    manifest = manifest.model_copy(update={"models": dict(models.digests)})
    networks = Networks(models)
    tasks = TASKS_PER_BLOCK * sum(len(level.blocks) for level in manifest.levels)
    with workers.stage("Describing and indexing", tasks), publishing(output) as pack:
        pack.write(MANIFEST_MEMBER, manifest.model_dump_json().encode())
        if manifest.terrain:
            pack.write(TERRAIN_MEMBER, source.read(TERRAIN_MEMBER))
        for number, record in enumerate(manifest.levels):
            level = BlockReader(source, number, record.blocks)
            write_level(level, record.gsd_m, pack, networks, workers)
        source.close()  # Windows cannot replace a file that is open


def _require_fine_enough(mosaic: Imagery) -> None:
    for source in mosaic.sources:
        if not level_gsds_m(source.raster.gsd_m):
            raise InputError(
                f"{source.raster.path} is too coarse to navigate by: {source.raster.gsd_m:.0f} m "
                f"a pixel, where the limit is {LEVEL_GSDS_M[-1] * MAX_UPSAMPLING:.0f} m. Use "
                "finer imagery: 1 m a pixel or better for flight at drone heights."
            )


def _stage_terrain(dem: Path, mosaic: Imagery, staged: Archive) -> TerrainRecord:
    terrain = read_terrain(dem, mosaic.frame, mosaic.bounds_m)
    staged.write(TERRAIN_MEMBER, encode_array(terrain.samples_m))
    return TerrainRecord(
        source=_label(dem),
        west_m=terrain.west_m,
        north_m=terrain.north_m,
        spacing_m=terrain.spacing_m,
    )


def _believable_accuracy_m(claimed_m: float, mosaic: Imagery) -> float:
    floor_m = max(source.raster.gsd_m for source in mosaic.sources) / 2
    if claimed_m < floor_m:
        _log.info("The map's accuracy is taken as %.2f m: half a pixel of its imagery.", floor_m)
    return max(claimed_m, floor_m)


def _label(path: Path) -> str:
    """A file's name, fit for JSON. Its folder is the user's own business."""
    return path.name.encode(errors="replace").decode()
