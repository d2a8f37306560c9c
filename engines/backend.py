"""The interface that both back ends share, and the choice between them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from .arrays import Floats
from .onnx_runtime import OnnxRuntimeEngine


class Engine(Protocol):
    """One static-shape model. Not thread-safe: give each thread its own."""

    backend: str

    def run(self, inputs: Mapping[str, Floats]) -> dict[str, Floats]:
        """Run once. The caller owns the arrays that come back."""
        ...


def load_engine(model_path: Path, threads: int = 1) -> Engine:
    """Load an ONNX model on the best back end that this machine has."""
    return OnnxRuntimeEngine(model_path, threads)
