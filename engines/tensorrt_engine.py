"""Runs a compiled TensorRT engine, in the calls that versions 10.3 to 11 share."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
import tensorrt

from .arrays import Floats
from .cuda_stream import Buffer, Stream, describe_gpu
from .signatures import require_fit, require_signature
from .tensorrt_cache import PRECISIONS, Shelf, read_checked

logger = logging.getLogger(__name__)

_OLDEST_VERSION = (10, 3)
_CURE = "Run `pilotage engines build`."

T = TypeVar("T")


class _Log(tensorrt.ILogger):  # type: ignore[misc]
    def log(self, severity: tensorrt.ILogger.Severity, msg: str) -> None:
        serious = int(severity) <= int(tensorrt.ILogger.Severity.WARNING)
        logger.log(logging.WARNING if serious else logging.DEBUG, "TensorRT: %s", msg)


# TensorRT keeps the first logger it is given for the life of the process.
LOG = _Log()


class TensorRtEngine:
    """One stream and one set of buffers. A run is one launch of a CUDA graph, copies included."""

    any_size = False

    def __init__(self, model_path: Path, plan: bytes, precision: str) -> None:
        self.backend = f"{describe_platform()} in {precision.upper()}"
        self._path = model_path
        tensorrt.init_libnvinfer_plugins(LOG, "")
        # In this order, so that the graph and the buffers are released before what they refer to.
        self._stream = Stream()
        self._runtime = tensorrt.Runtime(LOG)
        self._engine = required(self._runtime.deserialize_cuda_engine(plan), "load the engine")
        self._context = required(self._engine.create_execution_context(), "make a context")
        self._inputs: dict[str, Buffer] = {}
        self._outputs: dict[str, Buffer] = {}
        for index in range(self._engine.num_io_tensors):
            self._bind(self._engine.get_tensor_name(index))
        self._input_shapes, output_shapes = (
            {name: buffer.host.shape for name, buffer in buffers.items()}
            for buffers in (self._inputs, self._outputs)
        )
        require_signature(model_path, self._input_shapes, output_shapes)

        # The first run loads kernels and allocates, which neither a graph nor a frame can wait for.
        self._enqueue()
        self._stream.wait()
        self._graph: object | None = None
        try:
            self._graph = self._stream.capture(self._enqueue)
        except RuntimeError as error:
            logger.warning("%s runs without a CUDA graph, so slower: %s", model_path.name, error)
        self._execute()

    def run(self, inputs: Mapping[str, Floats]) -> dict[str, Floats]:
        require_fit(self._path, self._input_shapes, inputs)
        for name, buffer in self._inputs.items():
            np.copyto(buffer.host, inputs[name], casting="no")
        self._execute()
        return {name: buffer.host.copy() for name, buffer in self._outputs.items()}

    def _execute(self) -> None:
        if self._graph is None:
            self._enqueue()
        else:
            self._stream.launch(self._graph)
        self._stream.wait()

    def _enqueue(self) -> None:
        for buffer in self._inputs.values():
            self._stream.upload(buffer)
        required(self._context.execute_async_v3(self._stream.handle), "run the engine")
        for buffer in self._outputs.values():
            self._stream.download(buffer)

    def _bind(self, name: str) -> None:
        engine = self._engine
        dims = engine.get_tensor_shape(name)
        shape = tuple(dims[axis] for axis in range(len(dims)))
        dtype = np.dtype(tensorrt.nptype(engine.get_tensor_dtype(name)))
        buffer = self._stream.allocate(shape, dtype)
        required(self._context.set_tensor_address(name, buffer.device_address), f"bind {name}")
        is_input = engine.get_tensor_mode(name) == tensorrt.TensorIOMode.INPUT
        (self._inputs if is_input else self._outputs)[name] = buffer


def describe_platform() -> str:
    version = tensorrt.__version__
    if tuple(int(part) for part in version.split(".")[:2]) < _OLDEST_VERSION:
        raise RuntimeError(f"TensorRT {version} is older than 10.3. Use JetPack 6.1 or later.")
    return f"TensorRT {version} ({describe_gpu()})"


def load_built(model_path: Path, precisions: Sequence[str] = PRECISIONS) -> TensorRtEngine:
    """In the first of these precisions that has been built. It never compiles."""
    shelf = Shelf.of(model_path, describe_platform())
    precision = next((each for each in precisions if each in shelf.precisions()), None)
    if precision is None:
        raise RuntimeError(f"{shelf.why_missing()}. {_CURE}")
    plan = read_checked(shelf.plan(precision))
    if plan is None:
        raise RuntimeError(f"its engine is damaged. {_CURE}")
    try:
        return TensorRtEngine(model_path, plan, precision)
    except RuntimeError as error:
        raise RuntimeError(f"{error}. {_CURE}") from error


def required(result: T | None, action: str) -> T:
    """TensorRT signals failure with None or False, and gives the reason to its logger."""
    if result is None or result is False:
        raise RuntimeError(f"TensorRT could not {action}")
    return result
