"""The recorder's folder: names its recordings, and deletes the oldest to keep within the quota."""

import errno
import logging
import os
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ..flightlog.flown import NOTE_NAME, read_note
from ..flightlog.folder import CAMERA_NAME, FRAMES_NAME, IMAGES_NAME

log = logging.getLogger(__name__)

TLOG_NAME = "telemetry.tlog"
RESERVE_BYTES = 256 << 20  # left free for the rest of the system
BLOCK_BYTES = 4096

_RECORDING_NAME = re.compile(r"(\d{6,})-\d{8}T\d{6}Z")
_IMAGE_NAME = re.compile(r"\d{6,}\.(jpg|png)")


def on_disk(size_bytes: int) -> int:
    return -(-size_bytes // BLOCK_BYTES) * BLOCK_BYTES


def recordings(folder: Path) -> dict[Path, int]:
    """Our own, oldest first, with their sizes. A renamed one is the user's."""
    return {
        path: sum(on_disk(file.lstat().st_size) for file in _own_files(path))
        for _, path in _numbered(folder)
        if not path.is_symlink() and (note := read_note(path)) and note.name == path.name
    }


class Shelf:
    def __init__(self, folder: Path, quota_bytes: int) -> None:
        self.folder = folder
        self._quota_bytes = quota_bytes
        self._sizes: dict[Path, int] = {}

    def next_path(self) -> Path:
        """Numbered, because a Jetson without a battery starts every day in 1970."""
        self.folder.mkdir(parents=True, exist_ok=True)
        self._require_free(0)  # before the count below, which is slow to repeat at every retry
        self._sizes = recordings(self.folder)
        number = max((number for number, _ in _numbered(self.folder)), default=0) + 1
        return self.folder / f"{number:06d}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}"

    def make_room(self, path: Path, size_bytes: int) -> None:
        """Lets the recording at `path` grow to that size, or raises OSError."""
        if size_bytes > self._quota_bytes:
            raise OSError(errno.EDQUOT, "the quota is too small. Raise it")
        growth_bytes = size_bytes - self._sizes.get(path, 0)
        while sum(self._sizes.values()) + growth_bytes > self._quota_bytes:
            oldest = next(other for other in self._sizes if other != path)
            _delete(oldest)
            del self._sizes[oldest]
        self._require_free(growth_bytes)
        self._sizes[path] = size_bytes

    def _require_free(self, size_bytes: int) -> None:
        # Flights are not given up for a disk that something else has filled.
        if shutil.disk_usage(self.folder).free < RESERVE_BYTES + size_bytes:
            raise OSError(errno.ENOSPC, "the disk is full. Free some space, or lower the quota")


def _numbered(folder: Path) -> list[tuple[int, Path]]:
    matches = ((_RECORDING_NAME.match(path.name), path) for path in folder.iterdir())
    return sorted((int(match[1]), path) for match, path in matches if match)


def _own_files(path: Path) -> Iterator[Path]:
    """One at a time, as a long list would hold the interpreter's lock against the flight's threads.

    The note comes last, so that a deletion cut short is taken up again.
    """
    images = path / IMAGES_NAME
    if images.is_dir() and not images.is_symlink():
        with os.scandir(images) as entries:
            yield from (images / one.name for one in entries if _IMAGE_NAME.fullmatch(one.name))
    others = (path / name for name in (TLOG_NAME, FRAMES_NAME, CAMERA_NAME, NOTE_NAME))
    yield from filter(os.path.lexists, others)


def _delete(path: Path) -> None:
    """Whatever the user has added stays, with the folders that hold it."""
    if path.is_symlink() or not path.is_dir():
        return
    for file in _own_files(path):
        file.unlink(missing_ok=True)
    with suppress(OSError):
        (path / IMAGES_NAME).rmdir()
    with suppress(OSError):
        path.rmdir()
    log.info("Deleted the oldest recording, %s, to keep within the quota", path.name)
