"""The pack's table of contents, and the names of its members."""

import json
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from ..engines.errors import InputError
from .archive import Archive
from .blocks import COLOUR, DESCRIPTORS, VALID, WINDOWS, block_member
from .geodesy import Bounds

FORMAT_VERSION = 2
MANIFEST_MEMBER = "manifest.json"
TERRAIN_MEMBERS = ("terrain/heights.npy", "terrain/tiles.npy")

Positive = Annotated[float, Field(gt=0)]


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class LevelRecord(_Record):
    gsd_m: Positive
    blocks: tuple[tuple[int, int], ...]  # rows and columns of the blocks that hold data
    area_km2: float  # of valid imagery


class TerrainRecord(_Record):
    source: str
    west_m: float
    north_m: float
    spacing_m: Positive
    median_m: float


class Manifest(_Record):
    version: int = FORMAT_VERSION
    origin_lat_deg: Annotated[float, Field(ge=-90, le=90)]
    origin_lon_deg: Annotated[float, Field(ge=-180, le=180)]
    bounds_m: Bounds
    accuracy_m: Positive  # the georeferencing error, one sigma per axis
    sources: tuple[str, ...]  # file names without their folders
    source_gsd_m: Positive
    attribution: tuple[str, ...]  # what the providers ask to have shown
    detector: str
    models: dict[str, str]  # SHA-256 by role
    terrain: TerrainRecord | None
    levels: Annotated[tuple[LevelRecord, ...], Field(min_length=1)]  # finest first

    def members(self) -> set[str]:
        names = set(TERRAIN_MEMBERS if self.terrain else ())
        for number, level in enumerate(self.levels):
            for part in (COLOUR, VALID, DESCRIPTORS, WINDOWS):
                names.update(block_member(number, key, part) for key in level.blocks)
        return names


def read_manifest(archive: Archive) -> Manifest:
    """Also checks that the archive holds all that the manifest lists."""
    text = archive.read(MANIFEST_MEMBER)
    try:
        if (version := json.loads(text)["version"]) != FORMAT_VERSION:
            raise InputError(
                f"The map pack {archive.path} has format version {version!r}, and this Pilotage "
                f"reads version {FORMAT_VERSION}. Update Pilotage, or rebuild the pack with it."
            )
        manifest = Manifest.model_validate_json(text)
    except (ValueError, KeyError, TypeError) as error:
        raise archive.condemn("its manifest is not valid") from error
    if missing := manifest.members() - archive.entries.keys():
        raise archive.condemn(f"{min(missing)} is missing")
    return manifest
