"""Picks the kind of camera that a setting names."""

import os
from functools import partial
from pathlib import Path

import cv2

from ...engines.errors import InputError
from ..localization.camera import Camera
from .capture import device_frames, stream_frames
from .gstreamer import csi_pipeline, pipeline_frames
from .live import LiveCamera
from .naming import Kind, check_pipeline, parse_source
from .video_file import VideoFile


def open_camera(source: str, camera: Camera) -> LiveCamera | VideoFile:
    """A device or a stream may appear later, so only a file is checked now."""
    try:
        name = parse_source(source)
        if name.kind is Kind.PIPELINE:
            check_pipeline(name.target)
    except ValueError as error:
        raise InputError(f"The camera's source cannot be used. {error}.") from None
    silence_opencv()
    kind, target, size_px = name.kind, name.target, (camera.width_px, camera.height_px)
    if kind is Kind.FILE and not Path(target).is_char_device():
        return VideoFile(Path(target), camera)
    if kind is Kind.URL:
        return LiveCamera(name.public, partial(stream_frames, target))
    if kind in (Kind.CSI, Kind.PIPELINE):
        pipeline = csi_pipeline(target, size_px) if kind is Kind.CSI else target
        return LiveCamera(name.public, partial(pipeline_frames, pipeline))
    return LiveCamera(name.public, partial(device_frames, target, size_px, kind is Kind.THERMAL))


def silence_opencv() -> None:
    """OpenCV and FFmpeg would complain at every retry, and may quote a URL with its password."""
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    if "OPENCV_LOG_LEVEL" not in os.environ:
        getattr(cv2.utils, "logging", cv2).setLogLevel(0)  # older releases have it on cv2
