"""How `camera.source` is spelled. It imports nothing heavy, so the configuration can use it."""

import re
import shlex
from dataclasses import dataclass
from enum import Enum
from pathlib import Path


class Kind(Enum):
    V4L2 = "v4l2"  # /dev/video0
    THERMAL = "y16"  # y16:/dev/video0, a V4L2 device read at 16 bits
    CSI = "csi"  # csi:0, or csi:0@60 for another frame rate
    PIPELINE = "gst"  # gst:v4l2src ! jpegdec
    URL = "url"  # rtsp://camera/main
    FILE = "file"


@dataclass(frozen=True)
class SourceName:
    kind: Kind
    target: str  # without its prefix

    @property
    def public(self) -> str:
        """For the log: a password may be in a URL's user, path or query, or in any property."""
        if self.kind is Kind.URL:
            scheme, rest = re.split("[:/]+", self.target, maxsplit=1)
            # With an @ in the query, there is no telling the host from the secret.
            host = "..." if re.search("[?&].*@", rest) else rest.rpartition("@")[2]
            return f"{scheme}://{re.split('[/?#]', host)[0]}"
        if self.kind is Kind.PIPELINE:
            return f"the pipeline from {re.split('[ !]', self.target)[0]}"
        return f"csi:{self.target}" if self.kind is Kind.CSI else self.target


def parse_source(text: str) -> SourceName:
    """Raises ValueError with the cure, but never for text that may hold a password: callers quote
    what they were given. So a pipeline is left to `check_pipeline`."""
    text = text.replace("\u00a0", " ").strip()  # pipelines get copied from web pages
    prefix, _, target = text.partition(":")
    prefix, target = prefix.lower(), target.strip()
    if "\0" in text:
        raise ValueError("Remove the null character")
    if text.isdecimal():
        raise ValueError(f'Name the device, as in "/dev/video{text}" or "csi:{text}"')
    if prefix == "csi":
        if not re.fullmatch(r"\d\d?(@[1-9]\d{0,2})?", target):
            raise ValueError('Give the sensor\'s number, as in "csi:0", or "csi:0@60" with a rate')
        return SourceName(Kind.CSI, target)
    if prefix == "y16":
        if not target.startswith("/dev/"):
            raise ValueError('Name the device, as in "y16:/dev/video0"')
        return SourceName(Kind.THERMAL, target)
    if prefix == "gst":
        return SourceName(Kind.PIPELINE, target)
    if " ! " in text:
        return SourceName(Kind.PIPELINE, text)
    if re.match(r"(?i)[a-z][a-z0-9+]*://|(rtsp|http)s?[:/]", text):
        return SourceName(Kind.URL, re.sub("^[A-Za-z]+", lambda scheme: scheme[0].lower(), text))
    path = Path(text)
    is_device = text.startswith(("/dev/video", "/dev/v4l/")) or (
        path.parent == Path("/dev") and not path.is_file()
    )
    return SourceName(Kind.V4L2 if is_device else Kind.FILE, text)


def check_pipeline(pipeline: str) -> None:
    try:
        words = shlex.split(pipeline)
    except ValueError:
        raise ValueError("Close the quote in the pipeline") from None
    if not words or not re.fullmatch(r"\w[\w-]*", words[0]) or "!" in (words[0], words[-1]):
        raise ValueError('Write elements from the source on, as in "gst:v4l2src ! jpegdec"')
    if re.search(r"!\s*\w+sink\b[^!]*$", pipeline):
        raise ValueError("Leave the sink off the pipeline's end: Pilotage adds its own")
