"""A pack in the making: it survives a kill, and takes the pack's place in one step."""

import fcntl
import json
import logging
import os
import struct
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from ..engines.errors import InputError
from .archive import SIGNATURE, Archive, Entry, encode_directory, has_signature

_RECORD = struct.Struct("<III")  # the sizes of a step's heading and note, and their CRC-32
_WORTH_KEEPING_BYTES = 64 << 20  # after a refusal; less is made again in seconds
_FILES = ("members", "journal")

_log = logging.getLogger(__name__)


class Product(NamedTuple):
    """What one step of a build makes."""

    members: Mapping[str, bytes]  # for the pack
    note: bytes = b""  # for later steps only


class _Step(NamedTuple):
    journal_offset: int
    members_offset: int
    note_offset: int
    note_size: int


class Draft:
    """The pack's members so far, and a journal of the steps that made them. For one thread.

    Both files only grow. A step counts once its record and all its members read back whole, so
    neither file needs syncing, and whatever a kill or a power cut tore is made again.
    """

    def __init__(self, path: Path, members: IO[bytes], journal: IO[bytes]) -> None:
        self.archive = Archive(path, members, {})
        self._members, self._journal = members, journal
        self._steps: dict[str, _Step] = {}

    def __contains__(self, step: str) -> bool:
        return step in self._steps

    def note(self, step: str) -> bytes:
        place = self._steps[step]
        return os.pread(self._journal.fileno(), place.note_size, place.note_offset)

    def add(self, step: str, product: Product) -> None:
        listed = [(name, len(part), zlib.crc32(part)) for name, part in product.members.items()]
        heading = json.dumps([step, listed]).encode()
        body = heading + product.note
        offsets = self._journal.tell(), self._members.tell()
        self._append(self._members, *product.members.values())
        record = _RECORD.pack(len(heading), len(product.note), zlib.crc32(body))
        self._append(self._journal, record + body)
        self._enter(step, listed, *offsets, len(heading), len(product.note))

    def undo(self, prefix: str) -> None:
        """Go back to before the first step whose name starts with `prefix`."""
        for step, place in self._steps.items():
            if step.startswith(prefix):
                self._truncate(place.journal_offset, place.members_offset)
                return

    def resume(self, recipe: str) -> None:
        """Keep the whole steps of an earlier build, if it followed the same recipe."""
        journal_offset = members_offset = 0
        for _ in self._recover():
            journal_offset, members_offset = self._journal.tell(), self._members.tell()
            if recipe not in self:
                _log.info("The inputs or models have changed, so the unfinished build is dropped.")
                journal_offset = members_offset = 0
                break
        self._truncate(journal_offset, members_offset)
        if members_offset > len(SIGNATURE):
            _log.info("Resuming an unfinished build, with %.0f MB done.", members_offset / 1e6)
        if recipe not in self:
            self._append(self._members, SIGNATURE)
            self.add(recipe, Product({}))

    def seal(self) -> None:
        self._append(self._members, encode_directory(self.archive.entries))
        os.fsync(self._members.fileno())

    def _recover(self) -> Iterator[None]:
        """Enter each whole step in turn, leaving both files positioned after it."""
        journal_bytes = os.fstat(self._journal.fileno()).st_size
        if self._members.read(len(SIGNATURE)) != SIGNATURE:
            return
        while journal_bytes - self._journal.tell() >= _RECORD.size:
            offsets = self._journal.tell(), self._members.tell()
            heading_size, note_size, crc = _RECORD.unpack(self._journal.read(_RECORD.size))
            body = self._journal.read(min(heading_size + note_size, journal_bytes))
            if not heading_size or zlib.crc32(body) != crc:  # a power cut can leave zeros
                return
            step, listed = json.loads(body[:heading_size])
            if any(zlib.crc32(self._members.read(size)) != crc for _, size, crc in listed):
                return
            self._enter(step, listed, *offsets, heading_size, note_size)
            yield

    def _enter(
        self,
        step: str,
        listed: list[tuple[str, int, int]],
        journal_offset: int,
        members_offset: int,
        heading_size: int,
        note_size: int,
    ) -> None:
        note_offset = journal_offset + _RECORD.size + heading_size
        self._steps[step] = _Step(journal_offset, members_offset, note_offset, note_size)
        for name, size, crc in listed:
            self.archive.entries[name] = Entry(members_offset, size, crc)
            members_offset += size

    def _truncate(self, journal_offset: int, members_offset: int) -> None:
        for file, offset in ((self._journal, journal_offset), (self._members, members_offset)):
            file.truncate(file.seek(offset))
        # By its end, since the last member may be empty.
        self.archive.entries = {
            n: at for n, at in self.archive.entries.items() if at.offset + at.size <= members_offset
        }
        self._steps = {n: at for n, at in self._steps.items() if at.journal_offset < journal_offset}

    def _append(self, file: IO[bytes], *parts: bytes) -> None:
        try:
            file.writelines(parts)
            file.flush()
        except OSError as error:
            raise InputError(
                f"Cannot write {self.archive.path}: {error.strerror}. Free some space and run the "
                "same command to resume, or choose another disk. Any earlier pack is untouched."
            ) from error


def require_replaceable(path: Path) -> None:
    """Refuse a place where a pack cannot go, or where it would destroy something else."""
    if not path.parent.is_dir():
        raise InputError(f"The folder {path.parent} does not exist. Create it, or choose another.")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"The folder {path.parent} is not writable. Choose another.")
    if path.exists() and not (path.is_file() and (not path.stat().st_size or has_signature(path))):
        raise InputError(
            f"{path} exists and is not a map pack, so it was left alone. Choose another file name."
        )


@contextmanager
def drafting(path: Path, recipe: str) -> Iterator[Draft]:
    """A draft in the folder `path`.partial, which replaces `path` once it is whole and on disk.

    `recipe` stands for everything that the pack's content depends on.
    """
    require_replaceable(path)
    target = path.resolve()  # keep a link pointing at the new pack
    folder = target.with_name(f"{target.name}.partial")
    folder.mkdir(exist_ok=True)
    with ExitStack() as stack:
        members, journal = (stack.enter_context(_opened(folder / name)) for name in _FILES)
        try:
            fcntl.flock(journal, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError as error:
            raise InputError(
                f"Another build is writing {path}. Wait for it, or choose another file name."
            ) from error
        draft = Draft(path, members, journal)
        try:
            draft.resume(recipe)
            yield draft
            draft.seal()
        except InputError:
            if members.tell() < _WORTH_KEEPING_BYTES:
                _remove(folder)
            raise
        except KeyboardInterrupt:
            _log.info("The work so far is in %s. Run the same command to resume.", folder)
            raise
        (folder / _FILES[0]).replace(target)
        _remove(folder)
    parent = os.open(target.parent, os.O_RDONLY)
    try:
        os.fsync(parent)  # the rename itself must survive a power cut
    finally:
        os.close(parent)


@contextmanager
def _opened(path: Path) -> Iterator[IO[bytes]]:
    file = os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o666), "r+b")
    try:
        yield file
    finally:
        with suppress(OSError):  # closing repeats a write that has failed, and been reported
            file.close()


def _remove(folder: Path) -> None:
    for name in _FILES:
        (folder / name).unlink(missing_ok=True)
    with suppress(OSError):  # something else has been put there
        folder.rmdir()
