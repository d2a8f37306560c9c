"""Builds a map pack from imagery, and recomputes one for other models."""

import hashlib
import logging
import secrets
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import rasterio

from ..engines.model_folder import ModelFolder
from .archive import Archive
from .area import Area
from .blocks import COLOUR, VALID, block_boxes_m, block_member, encode_array
from .draft import Draft, Product, drafting, require_replaceable
from .elevation import read_terrain
from .features import store_features
from .fitness import believable_accuracy_m, require_fine_enough, require_in_range, warn_of_no_room
from .imagery import Imagery, open_imagery
from .levels import level_gsds_m
from .manifest import (
    MANIFEST_MEMBER,
    TERRAIN_MEMBERS,
    Manifest,
    TerrainRecord,
    read_manifest,
)
from .pyramid import Cover, plan_cover, store_pyramid
from .workers import Progress, Workers, code_digest, open_workers

_GDAL_CACHE_BYTES = 256 << 20  # the default is a share of the machine's memory, however large
_QUIET_COVERAGE = 0.9

_log = logging.getLogger(__name__)


def build_pack(
    imagery: Sequence[Path],
    output: Path,
    models: ModelFolder,
    *,
    area: Area | None = None,
    attribution: Sequence[str] = (),
    dem: Path | Sequence[Path] | None = None,
    accuracy_m: float = 3.0,
    height_m: float | None = None,
    progress: Progress | None = None,
    threads: int | None = None,
    scheduler: str | None = None,
) -> None:
    """Write a pack to `output`, resuming an unfinished build of the same inputs.

    If anything fails, what was there before stays whole. `imagery` and `dem` are files or folders.
    `accuracy_m` is the imagery's georeferencing error, one sigma per axis, and `height_m` the
    lowest planned height above ground. `threads` defaults to one a core; `scheduler` is the
    address of a Dask cluster to use instead.
    """
    require_in_range(accuracy_m, height_m)
    require_replaceable(output)
    with rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES):
        mosaic = open_imagery(imagery, area)
        require_fine_enough(mosaic, height_m)
        accuracy_m = believable_accuracy_m(accuracy_m, mosaic)
        cover = plan_cover(mosaic)
        warn_of_no_room(output, cover)
        dems = [dem] if isinstance(dem, Path) else list(dem or ())
        terrain, terrain_members = _terrain(dems, mosaic, cover) if dems else (None, {})
        recipe = _recipe(models, *terrain_members.values(), *_ingredients(mosaic, cover))
        with (
            open_workers(progress, threads, scheduler) as workers,
            drafting(output, recipe) as draft,
        ):
            if "terrain" not in draft:
                draft.add("terrain", Product(terrain_members))
            manifest = Manifest(
                origin_lat_deg=mosaic.frame.origin_lat_deg,
                origin_lon_deg=mosaic.frame.origin_lon_deg,
                bounds_m=mosaic.bounds_m,
                accuracy_m=accuracy_m,
                sources=tuple(dict.fromkeys(_label(each.raster.path) for each in mosaic.sources)),
                source_gsd_m=mosaic.gsd_m,
                attribution=tuple(dict.fromkeys(map(_printable, attribution))),
                detector=models.detector_name,
                models=dict(models.digests),
                terrain=terrain,
                levels=tuple(store_pyramid(mosaic, cover, draft, workers)),
            )
            if area and (share := manifest.levels[0].area_km2 / area.area_km2) < _QUIET_COVERAGE:
                _log.warning("The imagery covers only %.0f%% of the area.", 100 * share)
            _finish(draft, manifest, models, workers)


def upgrade_pack(
    path: Path,
    models: ModelFolder,
    *,
    progress: Progress | None = None,
    threads: int | None = None,
    scheduler: str | None = None,
) -> bool:
    """Recompute a pack in place from its own imagery. False if these models already made it."""
    with closing(Archive.open(path)) as old:
        manifest = read_manifest(old)
        if manifest.models == models.digests:
            return False
        made_by = {"detector": models.detector_name, "models": dict(models.digests)}
        with (
            open_workers(progress, threads, scheduler) as workers,
            drafting(path, _recipe(models, old.entries)) as draft,
        ):
            _copy_ground(old, manifest, draft, workers)
            _finish(draft, manifest.model_copy(update=made_by), models, workers)
    return True


def _finish(draft: Draft, manifest: Manifest, models: ModelFolder, workers: Workers) -> None:
    draft.undo(MANIFEST_MEMBER)  # its accuracy and attribution are no part of the recipe
    store_features(manifest.levels, draft, models, workers)
    draft.add(MANIFEST_MEMBER, Product({MANIFEST_MEMBER: manifest.model_dump_json().encode()}))


def _copy_ground(old: Archive, manifest: Manifest, draft: Draft, workers: Workers) -> None:
    """Terrain and compressed imagery, as they are and in the order of a build."""
    names = list(TERRAIN_MEMBERS) if manifest.terrain else []
    for number, level in enumerate(manifest.levels):
        for key in sorted(level.blocks):
            names += [block_member(number, key, part) for part in (COLOUR, VALID)]
    with workers.stage("Copying imagery", len(names)):
        for name in names:
            if name not in draft:
                draft.add(name, Product({name: old.read(name)}))
            workers.advance(1)


def _terrain(
    dems: list[Path], mosaic: Imagery, cover: Cover
) -> tuple[TerrainRecord, dict[str, bytes]]:
    gsd_m, whole_m = level_gsds_m(mosaic.gsd_m)[0], mosaic.bounds_m
    boxes_m = np.clip(block_boxes_m(sorted(cover), gsd_m), whole_m[:2] * 2, whole_m[2:] * 2)

    def is_mapped(east_m: float, north_m: float) -> bool:
        if mosaic.area and not mosaic.area.touches(mosaic.frame, *(east_m, north_m) * 2):
            return False
        return bool(mosaic.read(east_m, north_m, 4, 4, gsd_m)[1].any())

    terrain = read_terrain(dems, mosaic.frame, boxes_m, is_mapped)
    record = TerrainRecord(
        source=", ".join(map(_label, dems)),
        west_m=terrain.west_m,
        north_m=terrain.north_m,
        spacing_m=terrain.spacing_m,
        median_m=terrain.median_m,
    )
    contents = map(encode_array, (terrain.samples_m, terrain.places))
    return record, dict(zip(TERRAIN_MEMBERS, contents, strict=True))


def _recipe(models: ModelFolder, *ingredients: object) -> str:
    """A digest of all that the blocks depend on."""
    digest = hashlib.sha256(code_digest())
    for each in (sorted(models.digests.items()), *ingredients):
        digest.update(each if isinstance(each, bytes) else ascii(each).encode())
    return digest.hexdigest()


def _ingredients(mosaic: Imagery, cover: Cover) -> Iterator[object]:
    yield mosaic.frame
    yield [(key, None if mask is None else mask.tobytes()) for key, mask in cover.items()]
    for source in mosaic.sources:
        yield replace(source.bands, palette=None), source.raster.focus_px
        for path in source.raster.files():
            # The change time moves at every write, even one that puts the other two back.
            try:
                status = path.stat()
                yield path, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            except OSError:  # a VRT's source inside an archive, say: it may have changed
                yield secrets.token_bytes()


def _label(path: Path) -> str:
    """A file's name. Its folder is the user's own business."""
    return _printable(path.name)


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in text)
