"""The interface that both back ends share, and the choice between them."""

import logging
from collections.abc import Callable, Iterator, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

import numpy as np

from .arrays import Floats
from .onnx_runtime import OnnxRuntimeEngine, has_cuda_provider

logger = logging.getLogger(__name__)

# Shares of an output's size. GPUs multiply with 10-bit mantissas, which costs about 0.1 %.
_MAX_RMS_ERROR = 0.01
_MAX_PEAK_ERROR = 0.05
_JETSON_MARKER = Path("/etc/nv_tegra_release")


class Engine(Protocol):
    """One static-shape model. Not thread-safe: give each thread its own."""

    backend: str

    def run(self, inputs: Mapping[str, Floats]) -> dict[str, Floats]:
        """Run once. The caller owns the arrays that come back."""
        ...


def load_engine(model_path: Path, threads: int = 1) -> Engine:
    """Load an ONNX model on the fastest back end here that gives the same answers as the CPU."""
    reference = OnnxRuntimeEngine(model_path, threads)
    engine: Engine = reference
    for name, load in _gpu_backends(threads):
        try:
            candidate = load(model_path)
            require_agreement(candidate, reference)
        except Exception as error:  # no fault in a GPU library should cost the flight its position
            logger.warning(
                "%s cannot run %s, so a slower back end will: %s", name, model_path.name, error
            )
        else:
            engine = candidate
            break
    logger.info("%s runs on %s", model_path.name, engine.backend)
    return engine


def require_agreement(engine: Engine, reference: OnnxRuntimeEngine) -> None:
    """Raise unless both give the same outputs on built-in inputs."""
    rng = np.random.default_rng(0)
    for _ in range(2):  # the second run shows up an engine that repeats its last answer
        # Positive, because some inputs are the sizes of boxes.
        inputs = {
            name: 2 * rng.random(shape, np.float32)
            for name, shape in reference.input_shapes.items()
        }
        outputs = engine.run(inputs)
        for name, expected in reference.run(inputs).items():
            if not _agrees(outputs[name], expected):
                raise RuntimeError(f"its output '{name}' differs from the CPU's")


def _agrees(actual: Floats, expected: Floats) -> bool:
    if actual.shape != expected.shape:
        return False
    error = actual - expected
    return bool(
        np.linalg.norm(error) <= _MAX_RMS_ERROR * np.linalg.norm(expected)
        and np.abs(error).max() <= _MAX_PEAK_ERROR * np.abs(expected).max()
    )


def _gpu_backends(threads: int) -> Iterator[tuple[str, Callable[[Path], Engine]]]:
    # A Jetson ought to have TensorRT, so there its absence is worth the warning.
    if find_spec("tensorrt") or _JETSON_MARKER.exists():
        yield "TensorRT", _load_tensorrt
    if has_cuda_provider():
        yield "ONNX Runtime on CUDA", lambda path: OnnxRuntimeEngine(path, threads, cuda=True)


def _load_tensorrt(model_path: Path) -> Engine:
    try:
        from .tensorrt_engine import TensorRtEngine
    except ImportError as error:
        raise RuntimeError(f"{error}. docs/install.md says how to set TensorRT up.") from error
    return TensorRtEngine(model_path)
