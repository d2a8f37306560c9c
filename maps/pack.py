"""A map pack, opened for reading."""

from pathlib import Path

from ..engines.errors import InputError
from ..engines.model_folder import ModelFolder
from .archive import Archive
from .blocks import BlockReader, decode_array
from .geodesy import MapFrame
from .index import TileIndex
from .manifest import TERRAIN_MEMBER, LevelRecord, index_members, read_verified_manifest
from .terrain import Terrain

__all__ = ["Level", "MapPack", "Terrain", "TileIndex"]


class Level(BlockReader):
    """The map at one scale: its descriptors, its imagery and the index of its windows."""

    def __init__(self, archive: Archive, number: int, record: LevelRecord) -> None:
        super().__init__(archive, number, record.blocks)
        self.gsd_m = record.gsd_m
        index_content, centres_content = map(archive.read, index_members(number))
        self.index = TileIndex(index_content, decode_array(centres_content))


class MapPack:
    """Verified in full when opened, and safe to read from several threads."""

    def __init__(self, archive: Archive) -> None:
        self._archive = archive
        self.path = archive.path
        self.manifest = manifest = read_verified_manifest(archive)
        self.frame = MapFrame(manifest.origin_lat_deg, manifest.origin_lon_deg)
        self.bounds_m = manifest.bounds_m
        self.accuracy_m = manifest.accuracy_m
        # Finest first, each twice as coarse as the one before.
        self.levels = tuple(Level(archive, *numbered) for numbered in enumerate(manifest.levels))
        self.terrain: Terrain | None = None
        if grid := manifest.terrain:
            samples_m = decode_array(archive.read(TERRAIN_MEMBER))
            self.terrain = Terrain(samples_m, grid.west_m, grid.north_m, grid.spacing_m)

    @classmethod
    def open(cls, path: Path) -> "MapPack":
        archive = Archive.open(path)
        try:
            return cls(archive)
        except BaseException:
            archive.close()
            raise

    def made_with(self, models: ModelFolder) -> bool:
        return self.manifest.models == models.digests

    def require_models(self, models: ModelFolder) -> None:
        """Descriptors from different weights are not comparable, and could match a wrong place."""
        if not self.made_with(models):
            raise InputError(
                f"The map pack {self.path} was made with other models than those in "
                f"{models.path}. Run `pilotage map upgrade {self.path}`, with the same --models "
                "if you use any."
            )

    def close(self) -> None:
        self._archive.close()

    def __enter__(self) -> "MapPack":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
