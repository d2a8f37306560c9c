"""Picks the kind of camera that a setting names."""

from pathlib import Path

from ..config import is_url
from ..localization.camera import Camera
from .live import LiveCamera
from .source import FrameSource
from .video_file import VideoFile


def open_camera(source: str, camera: Camera) -> FrameSource:
    """A device or a stream may appear later, so only a file is checked now."""
    if is_url(source) or source.startswith(("/dev/video", "/dev/v4l/")):
        return LiveCamera(source, camera)
    path = Path(source)
    is_device = path.is_char_device() or (path.parent == Path("/dev") and not path.is_file())
    return LiveCamera(source, camera) if is_device else VideoFile(path, camera)
