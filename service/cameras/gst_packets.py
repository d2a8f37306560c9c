"""Reads what `rtpgstpay ! rtpstreampay` writes.

Bare frames down a pipe would have no size, depth or stamp. These two elements carry all three,
and are among GStreamer's good plug-ins, which every JetPack has.
"""

import re
import struct

import numpy as np

from ...engines.arrays import Image

# RFC 4571's length, RTP's marker and stamp, then the payloader's flags and event type.
_HEADER = struct.Struct(">HxB2xI4xBB6x")
_LENGTH_BYTES = 2
_LAST_PACKET = _HAS_CAPS = _MORE_LENGTH = 0x80
_TICKS_A_SECOND = 90_000
_TICKS_WRAP = 1 << 32
_DTYPES = {"GRAY8": "u1", "GRAY16_LE": "<u2"}

OUTPUT_CAPS = "video/x-raw,format={" + ",".join(_DTYPES) + "}"


class Depayloader:
    def __init__(self) -> None:
        self._unread = bytearray()
        self._body = bytearray()
        self._caps: dict[str, str] = {}
        self._ticks = 0

    def feed(self, data: bytes) -> list[tuple[float, Image]]:
        """The frames that `data` completes, each after its stamp in seconds."""
        unread, frames = self._unread, []
        unread += data
        while len(unread) >= _HEADER.size:
            length, marker, ticks, flags, event = _HEADER.unpack_from(unread)
            end = _LENGTH_BYTES + length
            if len(unread) < end:
                break
            self._body += unread[_HEADER.size : end]
            del unread[:end]
            if marker & _LAST_PACKET:
                body, self._body = self._body, bytearray()
                start = self._read_caps(body) if flags & _HAS_CAPS else 0
                if not event and start < len(body):
                    frames.append((self._stamp_s(ticks), self._image(body, start)))
        return frames

    def _read_caps(self, body: bytearray) -> int:
        """Returns where they end. Their length comes first, seven bits a byte."""
        length = 0
        for start, byte in enumerate(body, 1):
            length = length << 7 | byte & ~_MORE_LENGTH
            if not byte & _MORE_LENGTH:
                text = body[start : start + length].decode("ascii", "replace")
                self._caps = dict(re.findall(r", ([\w-]+)=\(\w+\)(\w+)", text))
                return start + length
        return len(body)

    def _stamp_s(self, ticks: int) -> float:
        half = _TICKS_WRAP // 2
        self._ticks += (ticks - self._ticks + half) % _TICKS_WRAP - half
        return self._ticks / _TICKS_A_SECOND

    def _image(self, body: bytearray, start: int) -> Image:
        dtype = np.dtype(_DTYPES[self._caps["format"]])
        width_px, height_px = int(self._caps["width"]), int(self._caps["height"])
        stride = -(-width_px * dtype.itemsize // 4) * 4  # rows are padded to four bytes
        return np.ndarray(
            (height_px, width_px), dtype, body, start, (stride, dtype.itemsize)
        ).copy()
