"""A strict stand-in for TensorRT and the CUDA runtime.

Names and argument orders are those of the TensorRT 10.3 and 11.4 and cuda-bindings 13 modules.
Work queued on a stream happens only when that stream is waited for, and device addresses cannot
be read from the host, so a missing wait or a copy in the wrong direction fails here too.
"""

import ctypes
import enum
import gc
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace

import numpy as np
import onnxruntime
import pytest

Status = enum.IntEnum("Status", {"cudaSuccess": 0, "cudaErrorMemoryAllocation": 2})
CopyKind = enum.Enum("CopyKind", ["cudaMemcpyHostToDevice", "cudaMemcpyDeviceToHost"])
Severity = enum.IntEnum("Severity", "INTERNAL_ERROR ERROR WARNING INFO VERBOSE", start=0)
IoMode = enum.Enum("IoMode", ["INPUT", "OUTPUT"])
Pool = enum.Enum("Pool", ["WORKSPACE"])
OK = Status.cudaSuccess


class FakeStream:
    def __init__(self):
        self.queue = []

    def __int__(self):
        return id(self)


class FakeCuda:
    cudaError_t = Status
    cudaMemcpyKind = CopyKind
    cudaStreamNonBlocking = 1

    def __init__(self):
        self.gpu = SimpleNamespace(name=b"Orin", major=8, minor=7, totalGlobalMem=8 << 30)
        self.pinned, self.device, self.streams = {}, {}, {}
        self.allocations = 0
        self.most_allocations = 1000

    def cudaGetDevice(self):
        return OK, 0

    def cudaGetDeviceProperties(self, device, /):
        assert device == 0
        return OK, self.gpu

    def cudaStreamCreateWithFlags(self, flags, /):
        assert flags == self.cudaStreamNonBlocking
        stream = FakeStream()
        self.streams[int(stream)] = stream
        return OK, stream

    def cudaStreamDestroy(self, stream, /):
        del self.streams[int(stream)]
        return (OK,)

    def cudaStreamSynchronize(self, stream, /):
        while stream.queue:
            stream.queue.pop(0)()
        return (OK,)

    def cudaMallocHost(self, size, /):
        memory = np.full(size, 255, np.uint8)
        self.pinned[memory.ctypes.data] = memory
        return OK, memory.ctypes.data

    def cudaMalloc(self, size, /):
        self.allocations += 1
        if self.allocations > self.most_allocations:
            return Status.cudaErrorMemoryAllocation, None
        self.device[self.allocations] = np.full(size, 255, np.uint8)
        return OK, self.allocations

    def cudaFreeHost(self, address, /):
        del self.pinned[address]
        return (OK,)

    def cudaFree(self, address, /):
        del self.device[address]
        return (OK,)

    def cudaMemcpyAsync(self, dst, src, count, kind, stream, /):
        up = kind is CopyKind.cudaMemcpyHostToDevice
        target = (self.device if up else self.pinned)[dst]
        source = (self.pinned if up else self.device)[src]
        assert count == len(target) == len(source)
        stream.queue.append(lambda: ctypes.memmove(target.ctypes.data, source.ctypes.data, count))
        return (OK,)


class FakeEngine:
    """An engine and its execution context in one, computed by ONNX Runtime."""

    def __init__(self, model, gpu):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self._gpu = gpu
        self._inputs = {put.name: put.shape for put in self._session.get_inputs()}
        self._outputs = {put.name: put.shape for put in self._session.get_outputs()}
        self._shapes = self._outputs | self._inputs  # nothing promises that inputs come first
        self._addresses = {}
        self.num_io_tensors = len(self._shapes)

    def get_tensor_name(self, index, /):
        return list(self._shapes)[index]

    def get_tensor_shape(self, name, /):
        return iter(self._shapes[name])

    def get_tensor_dtype(self, name, /):
        return "FLOAT"

    def get_tensor_mode(self, name, /):
        return IoMode.INPUT if name in self._inputs else IoMode.OUTPUT

    def create_execution_context(self):
        return SimpleNamespace(set_tensor_address=self._bind, execute_async_v3=self._enqueue)

    def _bind(self, name, memory):
        self._addresses[name] = memory
        return True

    def _enqueue(self, stream_handle):
        if self._gpu.fails == "run" or self._addresses.keys() != self._shapes.keys():
            return False
        self._gpu.cuda.streams[stream_handle].queue.append(self._execute)
        return True

    def _execute(self):
        tensors = {
            name: self._gpu.cuda.device[address].view(np.float32).reshape(self._shapes[name])
            for name, address in self._addresses.items()
        }
        outputs = self._session.run(None, {name: tensors[name] for name in self._inputs})
        for name, output in zip(self._outputs, outputs, strict=True):
            tensors[name][...] = self._gpu.distort(output)


class FakeGpu:
    """The two modules, and the switches that make them misbehave."""

    def __init__(self):
        self.cuda = FakeCuda()
        self.builds = 0
        self.fails = None  # "parse", "build" or "run"
        self.plan_header = b"plan"
        self.distort = lambda output: output
        self.tensorrt = module(
            "tensorrt",
            __version__="10.3.0",
            ILogger=type("ILogger", (), {"Severity": Severity}),
            NetworkDefinitionCreationFlag=SimpleNamespace(STRONGLY_TYPED=1),
            MemoryPoolType=Pool,
            TensorIOMode=IoMode,
            nptype={"FLOAT": np.float32}.__getitem__,
            init_libnvinfer_plugins=lambda logger, namespace: True,
            Builder=self._builder,
            OnnxParser=self._parser,
            Runtime=lambda logger: SimpleNamespace(deserialize_cuda_engine=self._deserialise),
        )

    def _builder(self, logger):
        def build(network, config):
            typed = self.tensorrt.NetworkDefinitionCreationFlag.STRONGLY_TYPED
            assert network.flags == 1 << typed
            self.builds += 1
            logger.log(Severity.VERBOSE, "timing tactics")
            if self.fails == "build":
                return logger.log(Severity.ERROR, "no tactic fits")
            return memoryview(self.plan_header + network.model)

        config = SimpleNamespace(set_memory_pool_limit=lambda pool, pool_size: Pool(pool))
        return SimpleNamespace(
            create_network=lambda flags=0: SimpleNamespace(flags=flags),
            create_builder_config=lambda: config,
            build_serialized_network=build,
        )

    def _parser(self, network, logger):
        def parse(model):
            network.model = bytes(model)
            return not errors

        errors = ["no importer for Unique"] if self.fails == "parse" else []
        return SimpleNamespace(parse=parse, num_errors=len(errors), get_error=errors.__getitem__)

    def _deserialise(self, plan):
        if not plan.startswith(self.plan_header):
            return None
        return FakeEngine(plan.removeprefix(self.plan_header), self)


def module(name, **members):
    made = ModuleType(name)
    vars(made).update(members, __spec__=ModuleSpec(name, None))
    return made


@pytest.fixture
def fake_gpu(monkeypatch, tmp_path):
    gpu = FakeGpu()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("pilotage.engines.backend.has_cuda_provider", lambda: False)
    monkeypatch.setitem(sys.modules, "tensorrt", gpu.tensorrt)
    monkeypatch.setitem(sys.modules, "cuda.bindings", module("cuda.bindings", runtime=gpu.cuda))
    bound = ["pilotage.engines.tensorrt_engine", "pilotage.engines.cuda_stream"]
    for name in bound:
        monkeypatch.delitem(sys.modules, name, raising=False)
    yield gpu
    gc.collect()
    for name in bound:
        sys.modules.pop(name, None)


@pytest.fixture(scope="session")
def weights_dir():
    from importlib.resources import files

    return files("pilotage.models") / "weights"
