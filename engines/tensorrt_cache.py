"""Compiled TensorRT engines on disk. Only `pilotage engines build` writes them."""

import hashlib
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

PRECISIONS = ("fp16", "fp32")  # in order of preference
# The installer makes it, so that the service and every user share one set of engines.
SERVICE_FOLDER = Path("/var/lib/pilotage/engines")

_FORMAT = "v2"  # raise it when the file's layout, the conversion or the builder's settings change
_DIGEST_BYTES = 32


def engines_folder() -> Path:
    if chosen := os.environ.get("PILOTAGE_ENGINES"):
        return Path(chosen)
    if os.path.isdir(SERVICE_FOLDER):  # noqa: PTH112  Path.is_dir raises where it may not look
        return SERVICE_FOLDER
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pilotage", "engines")


@dataclass(frozen=True)
class Shelf:
    """Where one model's engines for one platform belong."""

    folder: Path
    name: str
    model_key: str
    platform_key: str

    @classmethod
    def of(cls, model_path: Path, platform: str) -> "Shelf":
        """`platform` names the version of TensorRT and the GPU."""
        keys = _key(model_path.read_bytes()), _key(f"{_FORMAT} {platform}".encode())
        return cls(engines_folder(), model_path.stem, *keys)

    @property
    def timings(self) -> Path:
        """TensorRT's measurements of kernels, which all models share."""
        return self.folder / f"{self.platform_key}.timings"

    def plan(self, precision: str) -> Path:
        return self.folder / f"{self.name}.{self.model_key}.{self.platform_key}.{precision}.plan"

    def precisions(self) -> list[str]:
        return [precision for precision in PRECISIONS if self.plan(precision).exists()]

    def why_missing(self) -> str:
        if built := self.precisions():
            return f"its only engine is in {built[0].upper()}"
        keys = {path.name.split(".")[-4] for path in self.folder.glob(f"{self.name}.*.*.*.plan")}
        if self.model_key in keys:
            return "its engine is stale: TensorRT, Pilotage, the GPU or its power mode has changed"
        if keys:
            return "its engine is stale: it was built from other weights"
        return f"it has no engine in {self.folder}"


def read_checked(path: Path) -> bytes | None:
    """None if missing or damaged: aircraft lose power abruptly, and TensorRT trusts its input."""
    try:
        stored = path.read_bytes()
    except FileNotFoundError:
        return None
    digest, content = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
    return content if hashlib.sha256(content).digest() == digest else None


def write_checked(path: Path, content: bytes) -> None:
    """Whole or not at all, and readable by the service whoever built it."""
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        partial = Path(scratch, path.name)
        with partial.open("wb") as file:
            file.write(hashlib.sha256(content).digest() + content)
            file.flush()
            os.fsync(file.fileno())
        partial.chmod(0o644)
        partial.replace(path)


def _key(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
