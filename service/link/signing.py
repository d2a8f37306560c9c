"""The key that signs the link, read from its file."""

import hashlib
import re
from pathlib import Path

from ...engines.errors import InputError

_MAX_BYTES = 1024
_CURE = "Put 64 hexadecimal digits or the ground station's passphrase in it, on one line."


def read_key(path: Path) -> bytes:
    """A passphrase becomes its SHA-256, as in the ground stations. No message quotes the file."""
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
        text = data.decode("utf-8-sig").strip()
    except OSError as error:
        # Its name is left out too, in case the key itself was written in the setting.
        raise InputError(
            f"Cannot read the file that link.signing_key_file names: {error.strerror}. Give the "
            "path of a file that holds the key."
        ) from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. {_CURE}") from None
    if len(data) > _MAX_BYTES or len(text.splitlines()) != 1:
        raise InputError(f"{path} holds no signing key. {_CURE}")
    if re.fullmatch(r"[0-9A-Fa-f]{64}", text):
        return bytes.fromhex(text)
    return hashlib.sha256(text.encode()).digest()
