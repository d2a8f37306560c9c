"""The pack's container: an uncompressed zip with one checksum over all of its bytes."""

import os
import secrets
import tempfile
import threading
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import IO

from ..engines.errors import InputError

# The first member's name, which a zip keeps at a fixed offset. Even a pack that has lost its end
# can be told by it.
_SIGNATURE = "pilotage-map"
_SIGNATURE_OFFSET = 30
_CHECKSUM_BYTES = 8  # a CRC-32 in hexadecimal, as the zip's comment
_CHUNK_BYTES = 1 << 20
# What zipfile raises on a mangled header depends on the field that was hit.
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError)


class Archive:
    """Named byte strings in one file. Thread-safe, and readable while it is being written."""

    def __init__(self, path: Path, file: IO[bytes], members: zipfile.ZipFile) -> None:
        self.path = path
        self._file = file
        self._members = members
        self._lock = threading.Lock()

    @classmethod
    def open(cls, path: Path) -> "Archive":
        """The file stays open, so replacing it on disk does not disturb a reader."""
        if not _has_signature(path):
            raise InputError(
                f"{path} is not a map pack, or its start is damaged. Make one from imagery with "
                "`pilotage map build`."
            )
        file = path.open("rb")
        try:
            return cls(path, file, zipfile.ZipFile(file))
        except _ZIP_ERRORS as error:
            file.close()
            raise damaged(path, "it is cut short, or its directory is broken") from error

    def verify(self) -> None:
        with self._lock:
            intact = _checksum(self._file) == self._file.read()
        if not intact:
            raise damaged(self.path, "its checksum does not match")

    def names(self) -> set[str]:
        with self._lock:
            return set(self._members.namelist())

    def read(self, name: str) -> bytes:
        """The zip's own CRC checks the member again, in case storage failed since opening."""
        try:
            with self._lock:
                return self._members.read(name)
        except (KeyError, *_ZIP_ERRORS) as error:
            raise damaged(self.path, f"{name} is missing or unreadable") from error

    def write(self, name: str, content: bytes) -> None:
        entry = zipfile.ZipInfo(name)  # undated, so that equal inputs give equal files
        entry.external_attr = 0o644 << 16
        try:
            with self._lock:
                self._members.writestr(entry, content)
                self._file.flush()  # or a full disk would surface in a later read, as damage
        except OSError as error:
            raise InputError(
                f"Cannot write {self.path}: {error.strerror}. Free some space, or choose another "
                "disk. Any earlier pack is untouched."
            ) from error

    def close(self) -> None:
        # After a failed write the directory cannot be written either, and nobody needs it.
        with self._lock, suppress(OSError), closing(self._file):
            self._members.close()


def damaged(path: Path, cause: str) -> InputError:
    return InputError(f"The map pack {path} is damaged: {cause}. Copy it again, or rebuild it.")


def require_replaceable(path: Path) -> None:
    """Refuse a place where a pack cannot go, or where it would destroy something else."""
    if not path.parent.is_dir():
        raise InputError(f"The folder {path.parent} does not exist. Create it, or choose another.")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"The folder {path.parent} is not writable. Choose another.")
    if path.exists() and not (path.is_file() and (not path.stat().st_size or _has_signature(path))):
        raise InputError(
            f"{path} exists and is not a map pack, so it was left alone. Choose another file name."
        )


@contextmanager
def publishing(path: Path) -> Iterator[Archive]:
    """A new archive that takes the place of `path` in one step, once it is whole and on disk."""
    require_replaceable(path)
    target = path.resolve()  # keep a link pointing at the new pack
    draft = target.with_name(f"{target.name}.{secrets.token_hex(4)}.partial")
    try:
        file = draft.open("x+b")
        members = zipfile.ZipFile(file, "w")
        with closing(Archive(path, file, members)) as archive:
            archive.write(_SIGNATURE, b"")
            yield archive
            members.comment = bytes(_CHECKSUM_BYTES)
            members.close()
            file.write(_checksum(file))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    if os.name == "posix":  # the rename itself must survive a power cut
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def scratch_beside(path: Path) -> Archive:
    """Working storage that vanishes when closed. Not in /tmp, which may be held in memory."""
    file = tempfile.TemporaryFile(dir=path.resolve().parent)  # noqa: SIM115
    return Archive(path, file, zipfile.ZipFile(file, "w"))


def _has_signature(path: Path) -> bool:
    if path.exists() and not path.is_file():
        return False
    with path.open("rb") as file:
        file.seek(_SIGNATURE_OFFSET)
        return file.read(len(_SIGNATURE)) == _SIGNATURE.encode()


def _checksum(file: IO[bytes]) -> bytes:
    """Of everything before the stored checksum, where the file is left positioned."""
    length = file.seek(-_CHECKSUM_BYTES, os.SEEK_END)
    file.seek(0)
    crc = 0
    for done in range(0, length, _CHUNK_BYTES):
        crc = zlib.crc32(file.read(min(_CHUNK_BYTES, length - done)), crc)
    return b"%08x" % crc
