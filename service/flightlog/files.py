"""Text files: read however they were saved, and written whole or not at all."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from ...engines.errors import InputError

# XML can hold none of these, and a terminal would obey some.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def read_text(path: Path, max_mb: int, cure: str) -> str:
    """UTF-8 or UTF-16, with any line ending. A stray byte in a remark does not cost the file."""
    try:
        with path.open("rb") as file:
            data = file.read((max_mb << 20) + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. {cure}") from error
    if len(data) > max_mb << 20:
        raise InputError(f"{path} is over {max_mb} MB. {cure}")
    text = data.decode(json.detect_encoding(data), errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def whole_file(path: Path) -> Iterator[TextIO]:
    """A file to write UTF-8 to. An earlier one stays as it is until the new one is complete."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("w", encoding="utf-8", newline="") as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def printable(name: str) -> str:
    """A file's name may hold control characters, and bytes that are no text at all."""
    return _UNPRINTABLE.sub("\ufffd", name)
