"""A strict stand-in for TensorRT and the CUDA runtime.

Names and argument orders are those of the TensorRT 10.3 and 11.4 and cuda-bindings 13 modules.
Work queued on a stream happens only when it is waited for, and device addresses cannot be read
from the host, so a missing wait or a copy in the wrong direction fails here too. A capture
tolerates no waiting and no allocation, and FP16 models are really rounded to FP16.
"""

import ctypes
import enum
import gc
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
from pilotage.engines.half_simulation import simulate_half

Status = enum.IntEnum(
    "Status",
    {"cudaSuccess": 0, "cudaErrorMemoryAllocation": 2, "cudaErrorStreamCaptureInvalidated": 901},
)
CaptureMode = enum.Enum("CaptureMode", ["cudaStreamCaptureModeThreadLocal"])
CopyKind = enum.Enum("CopyKind", ["cudaMemcpyHostToDevice", "cudaMemcpyDeviceToHost"])
Severity = enum.IntEnum("Severity", "INTERNAL_ERROR ERROR WARNING INFO VERBOSE", start=0)
IoMode = enum.Enum("IoMode", ["INPUT", "OUTPUT"])
Pool = enum.Enum("Pool", ["WORKSPACE"])
OK = Status.cudaSuccess


class FakeStream:
    def __init__(self):
        self.queue = []
        self.set_aside = None  # the real queue, during a capture
        self.spoilt = False

    def __int__(self):
        return id(self)


class FakeCuda:
    cudaError_t = Status
    cudaMemcpyKind = CopyKind
    cudaStreamCaptureMode = CaptureMode
    cudaStreamNonBlocking = 1
    cudaEventBlockingSync, cudaEventDisableTiming = 1, 2

    def __init__(self):
        self.gpu = SimpleNamespace(name=b"Orin", major=8, minor=7, totalGlobalMem=7.4 * 2**30)
        self.gpu.multiProcessorCount = 8
        self.handles = []  # of events and graphs
        self.launches = 0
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

    def cudaGetLastError(self):
        return (OK,)

    def cudaEventCreateWithFlags(self, flags, /):
        assert flags & self.cudaEventBlockingSync
        return self._make("event", stream=None, ahead=0)

    def cudaEventRecord(self, event, stream, /):
        assert stream.set_aside is None
        event.stream, event.ahead = stream, len(stream.queue)
        return (OK,)

    def cudaEventSynchronize(self, event, /):
        while event.ahead:
            event.stream.queue.pop(0)()
            event.ahead -= 1
        return (OK,)

    def cudaEventDestroy(self, event, /):
        return self._destroy("event", event)

    def cudaStreamBeginCapture(self, stream, mode, /):
        assert CaptureMode(mode) and stream.set_aside is None
        stream.set_aside, stream.queue, stream.spoilt = stream.queue, [], False
        return (OK,)

    def cudaStreamEndCapture(self, stream, /):
        work, stream.queue, stream.set_aside = stream.queue, stream.set_aside, None
        if stream.spoilt:
            return Status.cudaErrorStreamCaptureInvalidated, None
        return self._make("graph", work=work)

    def cudaGraphInstantiate(self, graph, flags, /):
        assert graph.kind == "graph" and flags == 0
        return self._make("executable", work=graph.work)

    def cudaGraphLaunch(self, executable, stream, /):
        assert executable.kind == "executable"
        self.launches += 1
        stream.queue += executable.work
        return (OK,)

    def cudaGraphDestroy(self, graph, /):
        return self._destroy("graph", graph)

    def cudaGraphExecDestroy(self, executable, /):
        return self._destroy("executable", executable)

    def _make(self, kind, **fields):
        self.handles.append(SimpleNamespace(kind=kind, **fields))
        return OK, self.handles[-1]

    def _destroy(self, kind, handle):
        assert handle.kind == kind
        self.handles = [other for other in self.handles if other is not handle]
        return (OK,)

    def cudaMallocHost(self, size, /):
        memory = np.full(size, 255, np.uint8)
        self.pinned[memory.ctypes.data] = memory
        return OK, memory.ctypes.data

    def cudaMalloc(self, size, /):
        assert all(stream.set_aside is None for stream in self.streams.values())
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
        self._gpu, self._is_half, self._is_warm = gpu, b":rounded" in model, False
        self._inputs = {put.name: put.shape for put in self._session.get_inputs()}
        self._outputs = {put.name: put.shape for put in self._session.get_outputs()}
        self._shapes = self._outputs | self._inputs  # nothing promises that inputs come first
        self._addresses = {}
        self.num_io_tensors = len(self._shapes)

    def get_tensor_name(self, index, /):
        return list(self._shapes)[index]

    def get_tensor_shape(self, name, /):
        return self._shapes[name]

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
        stream = self._gpu.cuda.streams[stream_handle]
        if stream.set_aside is not None and (self._gpu.fails == "capture" or not self._is_warm):
            stream.spoilt = True
            return False
        self._is_warm = True
        self._gpu.enqueues += 1
        stream.queue.append(self._execute)
        return True

    def _execute(self):
        tensors = {
            name: self._gpu.cuda.device[address].view(np.float32).reshape(self._shapes[name])
            for name, address in self._addresses.items()
        }
        outputs = self._session.run(None, {name: tensors[name] for name in self._inputs})
        for name, output in zip(self._outputs, outputs, strict=True):
            tensors[name][...] = self._gpu.distort(output, self._is_half)


class FakeConfig:
    def __init__(self, gpu):
        self._gpu, self.flags, self.timings, self.max_aux_streams = gpu, {"TF32"}, None, -1

    def set_memory_pool_limit(self, pool, pool_size):
        Pool(pool)

    def clear_flag(self, flag):
        self.flags.remove(flag)

    def create_timing_cache(self, serialized_timing_cache):
        return SimpleNamespace(content=serialized_timing_cache)

    def set_timing_cache(self, cache, ignore_mismatch):
        if cache.content and not cache.content.startswith(self._gpu.plan_header):
            return False
        self.timings = cache.content
        return True

    def get_timing_cache(self):
        return SimpleNamespace(serialize=lambda: memoryview(self.timings))


class FakeGpu:
    """The two modules, and the switches that make them misbehave."""

    def __init__(self):
        self.cuda = FakeCuda()
        self.builds = self.enqueues = 0
        self.timings_given = []  # to each build
        self.fails = None  # "parse", "build", "run" or "capture"
        self.plan_header = b"plan"
        self.distort = lambda output, is_half: output
        self.tensorrt = module(
            "tensorrt",
            __version__="10.3.0",
            ILogger=type("ILogger", (), {"Severity": Severity}),
            BuilderFlag=SimpleNamespace(TF32="TF32"),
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
            model = onnx.load_from_string(network.model)
            if any(t.data_type == onnx.TensorProto.FLOAT16 for t in model.graph.initializer):
                assert network.flags == 1 << typed
                model = simulate_half(model)
            assert config.max_aux_streams == 0 and not config.flags
            self.timings_given.append(config.timings)
            config.timings = (config.timings or self.plan_header) + b"+"
            self.builds += 1
            logger.log(Severity.VERBOSE, "timing tactics")
            if self.fails == "build":
                return logger.log(Severity.ERROR, "no tactic fits")
            return memoryview(self.plan_header + model.SerializeToString())

        return SimpleNamespace(
            create_network=lambda flags=0: SimpleNamespace(flags=flags),
            create_builder_config=lambda: FakeConfig(self),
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
    monkeypatch.setenv("PILOTAGE_ENGINES", str(tmp_path / "engines"))
    monkeypatch.setattr("pilotage.engines.backend.has_cuda_provider", lambda: False)
    monkeypatch.setitem(sys.modules, "tensorrt", gpu.tensorrt)
    monkeypatch.setitem(sys.modules, "cuda.bindings", module("cuda.bindings", runtime=gpu.cuda))
    bound = [f"pilotage.engines.{n}" for n in ("tensorrt_build", "tensorrt_engine", "cuda_stream")]
    for name in bound:
        monkeypatch.delitem(sys.modules, name, raising=False)
    yield gpu
    gc.collect()
    for name in bound:
        sys.modules.pop(name, None)


@pytest.fixture
def small_model(tmp_path):
    """Writes two convolutions and a softmax. `gain` scales what passes between the two."""

    def write(name="small.onnx", gain=1.0, seed=0):
        model = onnx.parser.parse_model("""
            <ir_version: 10, opset_import: ["": 18]>
            small (float[1, 1, 16, 16] image) => (float[1, 8, 12, 12] descriptors) {
                wide = Conv(image, first)
                lit = Relu(wide)
                logits = Conv(lit, second)
                descriptors = Softmax<axis = 1>(logits)
            }""")
        rng = np.random.default_rng(seed)
        for key, inputs, scale in (("first", 1, gain / 3), ("second", 8, 0.125 / gain)):
            weights = (scale * rng.normal(size=(8, inputs, 3, 3))).astype(np.float32)
            model.graph.initializer.append(onnx.numpy_helper.from_array(weights, key))
        onnx.save(model, tmp_path / name)
        return tmp_path / name

    return write


@pytest.fixture(scope="session")
def weights_dir():
    from importlib.resources import files

    return files("pilotage.models") / "weights"
