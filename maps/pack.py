"""A map pack, opened for reading."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cached_property
from pathlib import Path

import numpy as np

from ..engines.arrays import Floats, Image
from ..engines.errors import InputError
from ..engines.model_folder import ModelFolder
from .archive import Archive, DamagedPack
from .blocks import BlockKey, BlockReader, block_boxes_m, decode_array, gaps_m
from .geodesy import MapFrame
from .index import TileIndex
from .manifest import TERRAIN_MEMBERS, LevelRecord, Manifest, read_manifest
from .terrain import Terrain, TiledTerrain

__all__ = ["DamagedPack", "Level", "MapPack", "PackHeader", "Terrain", "TileIndex"]

VERIFIED_ON_OPENING_BYTES = 128_000_000  # about 20 km2, and under two seconds from an SD card


class Level(BlockReader):
    """The map at one scale: its descriptors, its imagery and the index of its windows."""

    def __init__(self, archive: Archive, number: int, record: LevelRecord) -> None:
        super().__init__(archive.read, number, record.blocks)
        self.gsd_m = record.gsd_m
        self.index = TileIndex(archive, number, record.blocks, record.gsd_m)
        self._archive = archive

    def _fill(
        self, out: Image, row: int, col: int, side: int, block: Callable[[BlockKey], Image]
    ) -> Image:
        self._archive.require_intact()  # cached blocks too
        return super()._fill(out, row, col, side, block)


class PackHeader:
    """Where a pack lies and what made it. It holds no file open."""

    def __init__(self, path: Path, manifest: Manifest) -> None:
        self.path = path
        self.manifest = manifest
        self.frame = MapFrame(manifest.origin_lat_deg, manifest.origin_lon_deg)
        self.bounds_m = manifest.bounds_m
        self.accuracy_m = manifest.accuracy_m
        self.detector = manifest.detector
        self.area_km2 = manifest.levels[0].area_km2

    @staticmethod
    def read(path: Path) -> "PackHeader":
        with closing(Archive.open(path)) as archive:
            return PackHeader(path, read_manifest(archive))

    def distance_m(self, east_m: float, north_m: float) -> float:
        """To the nearest block that holds imagery: zero over one, infinite from nowhere."""
        if not math.isfinite(east_m + north_m):
            return math.inf
        return float(gaps_m(self._boxes_m, east_m, north_m).min())

    def covers(self, east_m: float, north_m: float, margin_m: float = 0.0) -> bool:
        return self.distance_m(east_m, north_m) <= margin_m

    def made_with(self, models: ModelFolder) -> bool:
        try:
            return self.manifest.models == models.with_detector(self.detector).digests
        except InputError:  # the folder lacks this detector
            return False

    def require_models(self, models: ModelFolder) -> ModelFolder:
        """The folder's models with this pack's detector.

        Descriptors from different weights are not comparable, and could match a wrong place.
        """
        models = models.with_detector(self.detector)
        if not self.made_with(models):
            raise InputError(
                f"The map pack {self.path} was made with other models than those in "
                f"{models.path}. Run `pilotage map upgrade {self.path}`, with the same --models "
                "if you use any."
            )
        return models

    @cached_property
    def _boxes_m(self) -> Floats:
        finest = self.manifest.levels[0]
        low_m, high_m = self.bounds_m[:2] * 2, self.bounds_m[2:] * 2
        return np.clip(block_boxes_m(finest.blocks, finest.gsd_m), low_m, high_m)


class MapPack(PackHeader):
    """Safe to read from several threads. No byte is used before it has passed its checksum.

    A small pack is verified whole when opened; `verifying` does that for a large one. Once any
    damage has shown, every read raises DamagedPack.
    """

    def __init__(self, archive: Archive) -> None:
        super().__init__(archive.path, read_manifest(archive))
        self._archive = archive
        self.verified = False
        if archive.size_bytes <= VERIFIED_ON_OPENING_BYTES:
            self.verify()
        # Finest first, each twice as coarse as the one before.
        self.levels = tuple(Level(archive, *each) for each in enumerate(self.manifest.levels))
        self.terrain: Terrain | None = None
        if grid := self.manifest.terrain:
            samples_m, places = (decode_array(archive.read(name)) for name in TERRAIN_MEMBERS)
            self.terrain = TiledTerrain(
                samples_m, grid.west_m, grid.north_m, grid.spacing_m, places, grid.median_m
            )

    @classmethod
    def open(cls, path: Path) -> "MapPack":
        archive = Archive.open(path)
        try:
            return cls(archive)
        except BaseException:
            archive.close()
            raise

    @property
    def damage(self) -> DamagedPack | None:
        return self._archive.damage

    def verifying(self) -> Iterator[float]:
        """Check every byte, if that is still to do, in short steps. Gives the share done."""
        self._archive.require_intact()
        if not self.verified:
            yield from self._archive.verifying()
            self.verified = True

    def verify(self) -> None:
        for _ in self.verifying():
            pass

    def close(self) -> None:
        self._archive.close()

    def __enter__(self) -> "MapPack":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
