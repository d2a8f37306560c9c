"""One flight folder being written, in an order that a power cut can interrupt anywhere."""

import os
from contextlib import suppress
from pathlib import Path

from ..flightlog import flown
from ..flightlog.camera_file import write_camera
from ..flightlog.folder import CAMERA_NAME, FRAMES_NAME, IMAGES_NAME, encode_image
from ..flightlog.table import MAX_BYTES
from ..localization.camera import Camera
from ..localization.records import Estimate, Observation
from .shelf import BLOCK_BYTES, TLOG_NAME, Shelf, on_disk

_STAGING_NAME = ".opening"
_SMALL_FILES_BYTES = 4 * BLOCK_BYTES  # the note, the camera, and the two logs' last blocks


class Recording:
    def __init__(self, shelf: Shelf, camera: Camera, setup: flown.Setup, epoch_s: float) -> None:
        self.path = shelf.next_path()
        self._shelf = shelf
        self._image_count = self._image_bytes = 0
        self._unsynced: list[Path] = []
        shelf.make_room(self.path, _SMALL_FILES_BYTES)
        # The folder gets its name only once it can be read.
        staging = shelf.folder / _STAGING_NAME
        (staging / IMAGES_NAME).mkdir(parents=True, exist_ok=True)
        flown.write_note(staging, flown.Note(name=self.path.name, epoch_s=epoch_s, setup=setup))
        write_camera(staging / CAMERA_NAME, camera)
        (staging / FRAMES_NAME).write_text(flown.HEADER, encoding="utf-8")
        (staging / TLOG_NAME).write_bytes(b"")
        _sync(*staging.iterdir(), staging)
        staging.rename(self.path)
        _sync(shelf.folder)
        self._table, self._tlog = _Log(self.path / FRAMES_NAME), _Log(self.path / TLOG_NAME)

    def is_over(self, size_bytes: int) -> bool:
        """Also when the table nears the most that `replay` reads."""
        return self._size_bytes() > size_bytes or self._table.size_bytes > MAX_BYTES // 2

    def add_frame(self, observation: Observation, estimate: Estimate) -> None:
        name, data = encode_image(self._image_count, observation.image)
        line = flown.line(name, observation, estimate).encode()
        self._shelf.make_room(self.path, self._size_bytes() + on_disk(len(data)) + len(line))
        if not name:
            self._table.append(line)
            return
        try:
            (self.path / name).write_bytes(data)
            self._table.append(line)
        except OSError:
            with suppress(OSError):
                (self.path / name).unlink()
            raise
        self._image_count += 1
        self._image_bytes += on_disk(len(data))
        self._unsynced.append(self.path / name)

    def add_tlog(self, entries: bytes) -> None:
        self._shelf.make_room(self.path, self._size_bytes() + len(entries))
        self._tlog.append(entries)

    def sync(self) -> None:
        images, self._unsynced = self._unsynced, []
        _sync(*images, *(self.path / name for name in (IMAGES_NAME, FRAMES_NAME, TLOG_NAME)))

    def close(self) -> None:
        self.abandon()
        self.sync()

    def abandon(self) -> None:
        self._table.close()
        self._tlog.close()

    def _size_bytes(self) -> int:
        logs_bytes = self._table.size_bytes + self._tlog.size_bytes
        return _SMALL_FILES_BYTES + self._image_bytes + logs_bytes


class _Log:
    """A file that grows by whole entries: one that fails is taken back."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("r+b", buffering=0)
        self.size_bytes = path.stat().st_size

    def append(self, data: bytes) -> None:
        written = 0
        try:
            while written < len(data):
                written += os.pwrite(self._file.fileno(), data[written:], self.size_bytes + written)
        except OSError:
            self._file.truncate(self.size_bytes)
            raise
        self.size_bytes += written

    def close(self) -> None:
        self._file.close()


def _sync(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
