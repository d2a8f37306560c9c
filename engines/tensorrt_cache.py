"""Compiled TensorRT engines on disk, since compiling one takes minutes on a Jetson."""

import hashlib
import logging
import os
from pathlib import Path

logger = logging.getLogger(__name__)

_FORMAT_VERSION = 1  # raise it when the file's layout or the builder's settings change
_DIGEST_BYTES = 32


def plan_path(model: bytes, platform: str) -> Path:
    """Where the engine for this ONNX model belongs; `platform` names TensorRT and the GPU."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    key = hashlib.sha256(platform.encode() + model).hexdigest()[:32]
    return cache / "pilotage" / "engines" / f"{key}.v{_FORMAT_VERSION}.plan"


def read_plan(path: Path) -> bytes | None:
    """None if missing or damaged: aircraft lose power abruptly, and TensorRT trusts its input."""
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    digest, plan = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    return plan if hashlib.sha256(plan).digest() == digest else None


def write_plan(path: Path, plan: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(hashlib.sha256(plan).digest() + plan)
    except OSError as error:
        logger.warning(
            "The engine cannot be saved (%s), so every start will compile it again. "
            "Set XDG_CACHE_HOME to a writable folder.",
            error,
        )
