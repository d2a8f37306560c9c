"""The pack's container: members end to end, then a directory of their sizes and checksums."""

import json
import os
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

from ..engines.errors import InputError

SIGNATURE = b"pilotage-map"

_TRAILER = struct.Struct("<QI")  # the directory's size and CRC-32
_MAX_DIRECTORY_BYTES = 256 << 20
_STEP_BYTES = 4 << 20


class DamagedPack(InputError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"The map pack {path} is damaged: {cause}. Copy it again, or rebuild it.")


class Entry(NamedTuple):
    offset: int
    size: int
    crc: int


class Archive:
    """Named byte strings in one file, each checked whenever it is read. Thread-safe.

    Once any damage has shown, nothing more is given out.
    """

    def __init__(self, path: Path, file: IO[bytes], entries: dict[str, Entry]) -> None:
        self.path = path
        self.entries = entries  # in the order of the file
        self.damage: DamagedPack | None = None
        self._file = file

    @classmethod
    def open(cls, path: Path) -> "Archive":
        """The file stays open, so replacing it on disk does not disturb a reader."""
        if not has_signature(path):
            raise InputError(
                f"{path} is not a map pack, or its start is damaged. Make one from imagery with "
                "`pilotage map build`."
            )
        file = path.open("rb")
        try:
            return cls(path, file, _read_directory(file))
        except (OSError, ValueError, TypeError, struct.error) as error:
            file.close()
            raise DamagedPack(path, "it is cut short, or its directory is broken") from error

    @property
    def size_bytes(self) -> int:
        return sum(entry.size for entry in self.entries.values())

    def read(self, name: str) -> bytes:
        offset, size, crc = self._entry(name)
        content = self._read_at(name, offset, size)
        if zlib.crc32(content) != crc:
            raise self.condemn(f"the checksum of {name} does not match")
        return content

    def verifying(self) -> Iterator[float]:
        """Check every member, and give the share that is done after every few megabytes."""
        total, done, reported = self.size_bytes, 0, 0
        for name, (offset, size, crc) in self.entries.items():
            found = 0
            for start in range(0, size, _STEP_BYTES):
                part = self._read_at(name, offset + start, min(_STEP_BYTES, size - start))
                found, done = zlib.crc32(part, found), done + len(part)
                if done - reported >= _STEP_BYTES and done < total:
                    reported = done
                    yield done / total
            if found != crc:
                raise self.condemn(f"the checksum of {name} does not match")
        yield 1.0

    def require_intact(self) -> None:
        if self.damage:
            raise self.damage.with_traceback(None)  # or each raise would lengthen it

    def condemn(self, cause: str) -> DamagedPack:
        self.damage = DamagedPack(self.path, cause)
        return self.damage

    def close(self) -> None:
        self._file.close()

    def _entry(self, name: str) -> Entry:
        if name not in self.entries:
            raise self.condemn(f"{name} is missing")
        return self.entries[name]

    def _read_at(self, name: str, offset: int, size: int) -> bytes:
        self.require_intact()
        # Not a memory map, where failing storage would kill the process instead of raising.
        try:
            return os.pread(self._file.fileno(), size, offset)
        except OSError as error:
            raise self.condemn(f"{name} is unreadable ({error.strerror})") from error


def encode_directory(entries: dict[str, Entry]) -> bytes:
    """What follows the last member."""
    listed = [(name, size, crc) for name, (_, size, crc) in entries.items()]
    directory = json.dumps(listed, separators=(",", ":")).encode()
    return directory + _TRAILER.pack(len(directory), zlib.crc32(directory))


def has_signature(path: Path) -> bool:
    if path.exists() and not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(SIGNATURE)) == SIGNATURE


def _read_directory(file: IO[bytes]) -> dict[str, Entry]:
    stop = file.seek(-_TRAILER.size, os.SEEK_END)
    length, checksum = _TRAILER.unpack(file.read())
    if length > min(stop, _MAX_DIRECTORY_BYTES):
        raise ValueError("the directory's size is impossible")
    start = file.seek(stop - length)
    directory = file.read(length)
    if zlib.crc32(directory) != checksum:
        raise ValueError("the directory's checksum does not match")
    entries, offset = {}, len(SIGNATURE)
    for name, size, crc in json.loads(directory):
        entries[name] = Entry(offset, size, crc)
        offset += size
    if offset != start:
        raise ValueError("the members do not fill the file")
    return entries
