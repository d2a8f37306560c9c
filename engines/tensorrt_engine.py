"""The TensorRT back end, in the calls that versions 10.3 to 11 share."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorrt

from .arrays import Floats
from .cuda_stream import Buffer, Stream, describe_gpu
from .tensorrt_cache import plan_path, read_plan, write_plan

logger = logging.getLogger(__name__)

_OLDEST_VERSION = (10, 3)
_WORKSPACE_BYTES = 512 << 20  # a Jetson's GPU shares its memory with everything else


class _Log(tensorrt.ILogger):  # type: ignore[misc]
    def log(self, severity: Any, message: str) -> None:
        serious = int(severity) <= int(tensorrt.ILogger.Severity.WARNING)
        logger.log(logging.WARNING if serious else logging.DEBUG, "TensorRT: %s", message)


# TensorRT keeps the first logger it is given for the life of the process.
_LOG = _Log()


class TensorRtEngine:
    def __init__(self, model_path: Path) -> None:
        version = tensorrt.__version__
        if tuple(int(part) for part in version.split(".")[:2]) < _OLDEST_VERSION:
            raise RuntimeError(f"TensorRT {version} is older than 10.3")
        self.backend = f"TensorRT {version} ({describe_gpu()})"
        tensorrt.init_libnvinfer_plugins(_LOG, "")
        self._runtime = tensorrt.Runtime(_LOG)
        self._engine = self._load_or_compile(model_path)
        self._context = _required(self._engine.create_execution_context(), "make a context")
        self._stream = Stream()
        self._inputs: dict[str, Buffer] = {}
        self._outputs: dict[str, Buffer] = {}
        for index in range(self._engine.num_io_tensors):
            self._bind(self._engine.get_tensor_name(index))

    def run(self, inputs: Mapping[str, Floats]) -> dict[str, Floats]:
        for name, buffer in self._inputs.items():
            if inputs[name].shape != buffer.host.shape:
                raise ValueError(f"{name} has shape {inputs[name].shape}, not {buffer.host.shape}")
            np.copyto(buffer.host, inputs[name], casting="no")
            self._stream.upload(buffer)
        _required(self._context.execute_async_v3(self._stream.handle), "run the engine")
        for buffer in self._outputs.values():
            self._stream.download(buffer)
        self._stream.wait()
        return {name: buffer.host.copy() for name, buffer in self._outputs.items()}

    def _load_or_compile(self, model_path: Path) -> Any:
        model = model_path.read_bytes()
        path = plan_path(model, self.backend)
        plan = read_plan(path)
        engine = None if plan is None else self._runtime.deserialize_cuda_engine(plan)
        if engine is None:
            logger.warning("Compiling %s for this GPU, once. It can take minutes.", model_path.name)
            plan = compile_plan(model)
            write_plan(path, plan)
            engine = self._runtime.deserialize_cuda_engine(plan)
        return _required(engine, "load the engine")

    def _bind(self, name: str) -> None:
        engine = self._engine
        shape = tuple(engine.get_tensor_shape(name))
        dtype = np.dtype(tensorrt.nptype(engine.get_tensor_dtype(name)))
        buffer = self._stream.allocate(shape, dtype)
        _required(self._context.set_tensor_address(name, buffer.device_address), f"bind {name}")
        is_input = engine.get_tensor_mode(name) == tensorrt.TensorIOMode.INPUT
        (self._inputs if is_input else self._outputs)[name] = buffer


def compile_plan(model: bytes) -> bytes:
    """Strongly typed, so precision comes from the ONNX file: version 11 has no other way."""
    builder = tensorrt.Builder(_LOG)
    flags = 1 << int(tensorrt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
    network = builder.create_network(flags)
    parser = tensorrt.OnnxParser(network, _LOG)
    if not parser.parse(model):
        errors = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise RuntimeError(f"TensorRT could not parse the model: {errors}")
    config = builder.create_builder_config()
    config.set_memory_pool_limit(tensorrt.MemoryPoolType.WORKSPACE, _WORKSPACE_BYTES)
    return bytes(_required(builder.build_serialized_network(network, config), "compile the model"))


def _required(result: Any, action: str) -> Any:
    """TensorRT signals failure with None or False, and gives the reason to its logger."""
    if result is None or result is False:
        raise RuntimeError(f"TensorRT could not {action}")
    return result
