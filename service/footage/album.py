"""Many photos, of which a bad one costs only itself."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ...engines.errors import InputError
from ..flightlog.files import printable
from ..flightlog.score import Outcome
from ..localization.records import Estimate, Observation, Reason, Status
from .ahead import ahead
from .finder import Finder
from .given import Given
from .photos import Photo, read_photo


@dataclass(frozen=True)
class Entry:
    name: str
    photo: Photo | None
    problem: str = ""  # why there is no photo


def read_album(paths: Sequence[Path], given: Given, folder: Path | None = None) -> list[Entry]:
    """Named from `folder` on, if there is one. At least one has a photo."""
    entries = []
    for path in paths:
        name = printable(str(path.relative_to(folder) if folder else path))
        try:
            entries.append(Entry(name, read_photo(path, given)))
        except InputError as error:
            entries.append(Entry(name, None, str(error)))
    if not any(entry.photo for entry in entries):
        raise InputError(
            entries[0].problem if entries else "There is no photo there. Name JPEG or TIFF files."
        )
    return entries


def in_time_order(entries: Sequence[Entry]) -> list[Entry]:
    """With times counted from the first photo. Those without one come last, as they were."""

    def time_s(entry: Entry) -> float:
        return math.inf if entry.photo is None or entry.photo.time_s is None else entry.photo.time_s

    ordered = sorted(entries, key=time_s)
    start_s = time_s(ordered[0])
    return [
        replace(entry, photo=replace(entry.photo, time_s=round(time_s(entry) - start_s, 3)))
        if entry.photo and math.isfinite(time_s(entry))
        else entry
        for entry in ordered
    ]


def locate_album(
    finder: Finder, entries: Sequence[Entry], warn: Callable[[str], None], *, follow: bool
) -> Iterator[Outcome]:
    """One outcome an entry. With `follow`, each photo is helped by those before it."""
    for entry, observation in ahead(map(_decoded, entries)):
        photo, start_s = entry.photo, time.perf_counter()
        if photo and observation:
            estimate = (finder.follow if follow else finder.locate)(photo, observation)
        else:
            warn(entry.problem)
            finder.forget()
            estimate = Estimate(None, Status.NONE, reason=Reason.BAD_FRAME)
        latency_ms = (time.perf_counter() - start_s) * 1e3
        yield Outcome(entry.name, estimate, photo.geotag if photo else None, latency_ms)


def _decoded(entry: Entry) -> tuple[Entry, Observation | None]:
    try:
        return entry, entry.photo.observation() if entry.photo else None
    except InputError as error:
        return replace(entry, problem=str(error)), None
