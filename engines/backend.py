"""The interface that the back ends share, and the choice between them."""

import hashlib
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

from .agreement import noise_inputs, require_agreement
from .arrays import Floats
from .onnx_runtime import INT8_SUFFIX, OnnxRuntimeEngine, has_cuda_provider
from .tensorrt_cache import PRECISIONS

logger = logging.getLogger(__name__)

JETSON_MARKER = Path("/etc/nv_tegra_release")


class Engine(Protocol):
    """One model. Not thread-safe: give each thread its own."""

    backend: str
    any_size: bool  # whether an input has a free dimension, which only a CPU twin may have

    def run(self, inputs: Mapping[str, Floats]) -> dict[str, Floats]:
        """Run once. The caller owns the arrays that come back."""
        ...


Loader = Callable[[Path, int], Engine]  # from a model's file and a number of threads

_imposed: list[Loader] = []


def load_engine(model_path: Path, threads: int = 1) -> Engine:
    """Load an ONNX model on the fastest back end that is ready here. Nothing is compiled."""
    if _imposed:
        return _imposed[-1](model_path, threads)
    gpus: list[tuple[str, Loader]] = [("TensorRT", load_tensorrt)] if expects_tensorrt() else []
    gpus += [("ONNX Runtime on CUDA", load_cuda)] if has_cuda_provider() else []
    faults = {}
    for name, load in gpus:
        try:
            engine = load(model_path, threads)
            break
        except Exception as error:  # no fault in a GPU library should cost the flight its position
            faults[name] = error
    else:
        engine = load_cpu(model_path, threads)  # raises if the fault is the file's
    for name, fault in faults.items():
        logger.warning(
            "%s cannot run %s, so a slower back end will: %s", name, model_path.name, fault
        )
    logger.info("%s runs on %s", model_path.name, engine.backend)
    return engine


@contextmanager
def imposing(loader: Loader) -> Iterator[None]:
    """Meanwhile `load_engine` uses this loader, in every thread, and falls back on nothing."""
    _imposed.append(loader)
    try:
        yield
    finally:
        _imposed.pop()


def is_jetson() -> bool:
    return JETSON_MARKER.exists()


def expects_tensorrt() -> bool:
    """A Jetson ought to have it, so there its absence is a fault."""
    return is_jetson() or find_spec("tensorrt") is not None


def require_tensorrt() -> str:
    """Names TensorRT and the GPU, or raises RuntimeError with the cure."""
    try:
        from .tensorrt_engine import describe_platform

        return describe_platform()
    except (ImportError, RuntimeError) as error:
        raise RuntimeError(
            f"{str(error).rstrip('.')}. It needs TensorRT, cuda-bindings and a user in the groups "
            "video and render: see docs/install.md."
        ) from error


def load_tensorrt(
    model_path: Path, threads: int = 1, precisions: Sequence[str] = PRECISIONS
) -> Engine:
    require_tensorrt()
    from .tensorrt_engine import load_built

    return load_built(model_path, precisions)


def load_cpu(model_path: Path, threads: int = 1) -> Engine:
    """The model's INT8 twin, if one was made from these very weights, or else the model."""
    twin_path = model_path.with_suffix(INT8_SUFFIX)
    if twin_path.is_file():
        twin = OnnxRuntimeEngine(twin_path, threads)
        digest = hashlib.sha256(model_path.read_bytes()).hexdigest()
        if twin.metadata.get("source_sha256") == digest:
            return twin
    return OnnxRuntimeEngine(model_path, threads)


def load_cuda(model_path: Path, threads: int = 1) -> Engine:
    """It has no step on the ground at which to be checked, so it is checked at every start."""
    engine, reference = (OnnxRuntimeEngine(model_path, threads, cuda) for cuda in (True, False))
    samples = noise_inputs(reference.input_shapes)
    require_agreement(list(map(engine.run, samples)), list(map(reference.run, samples)))
    return engine
