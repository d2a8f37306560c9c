"""Finds the rasters that the user means by some files and folders."""

import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from ..engines.errors import InputError
from .raster import WrongKind

Opened = TypeVar("Opened")

MAX_FILES = 50_000

RASTER_SUFFIXES = (
    *(".tif", ".tiff", ".jp2", ".j2k", ".mbtiles", ".gpkg", ".vrt", ".jpg", ".jpeg", ".png"),
    *(".webp", ".img", ".ntf", ".hgt", ".hgt.zip", ".asc", ".dem", ".bil", ".dt0", ".dt1", ".dt2"),
)

_log = logging.getLogger(__name__)


def open_each(paths: Sequence[Path], open_file: Callable[[Path], Opened]) -> list[Opened]:
    """Each file once, in the order given, and those of a folder and its subfolders by name.

    A folder may also hold previews and rasters of the other kind, which are passed over.
    """
    opened: dict[Path, Opened] = {}
    for path in paths:
        is_folder = path.is_dir()
        files = sorted(_rasters_in(path)) if is_folder else [path]
        passed_over = []
        for file in files:
            try:
                if (identity := file.resolve()) not in opened:
                    opened[identity] = open_file(file)
            except WrongKind as error:
                if not is_folder:
                    raise
                passed_over.append(error)
        if len(passed_over) == len(files):
            why = passed_over[0] if files else "Put GeoTIFFs in it, or name the files themselves."
            raise InputError(f"The folder {path} holds no raster that can be used. {why}")
        if passed_over:
            _log.warning(
                "Left out %d of the files in %s. The first: %s",
                *(len(passed_over), path, passed_over[0]),
            )
    return list(opened.values())


def _rasters_in(folder: Path) -> Iterator[Path]:
    count = 0
    for path in folder.rglob("*"):
        hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if path.name.lower().endswith(RASTER_SUFFIXES) and not hidden and path.is_file():
            if (count := count + 1) > MAX_FILES:
                raise InputError(
                    f"The folder {folder} holds more than the limit of {MAX_FILES:,} rasters. Name "
                    "a smaller one, or join the files with `gdalbuildvrt`."
                )
            yield path
