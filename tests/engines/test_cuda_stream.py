"""The CUDA code against the real bindings: their arguments anywhere, and their work on a GPU."""

import importlib
import re
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

runtime = pytest.importorskip("cuda.bindings.runtime")


def has_gpu():
    try:
        return bool(runtime.cudaGetDeviceCount()[1])
    except RuntimeError:  # some versions raise where there is no driver
        return False


def round_trip(cuda_stream):
    """A graph that copies from one pinned buffer, through the device, into another."""
    stream = cuda_stream.Stream()
    source, target = (stream.allocate((2, 3), np.dtype(np.float32)) for _ in range(2))

    def enqueue():
        stream.upload(source)
        stream.download(cuda_stream.Buffer(target.host, target.host_address, source.device_address))

    return stream, source.host, target.host, stream.capture(enqueue)


@pytest.mark.skipif(has_gpu(), reason="a real GPU must not be given made-up handles")
def test_the_bindings_take_every_call(monkeypatch):
    """They convert the arguments, raising TypeError, before they find that there is no driver."""
    cuda_stream, memory = importlib.import_module("pilotage.engines.cuda_stream"), np.empty(64)
    results = {
        "cudaStreamCreateWithFlags": runtime.cudaStream_t(1),
        "cudaEventCreateWithFlags": runtime.cudaEvent_t(2),
        "cudaStreamEndCapture": runtime.cudaGraph_t(3),
        "cudaGraphInstantiate": runtime.cudaGraphExec_t(4),
        "cudaMallocHost": memory.ctypes.data,
        "cudaMalloc": 5,
        "cudaGetDevice": 0,
        "cudaGetDeviceProperties": runtime.cudaDeviceProp(),
    }
    called = set()

    def call(name, *arguments):
        _, *real_results = getattr(runtime, name)(*arguments)
        assert len(real_results) == (name in results)
        called.add(name)
        return runtime.cudaError_t.cudaSuccess, *([results[name]] if name in results else [])

    used = set(re.findall(r"runtime\.(cuda\w+)", Path(cuda_stream.__file__).read_text()))
    functions = {name for name in used if not isinstance(getattr(runtime, name), int | type)}
    with pytest.raises(RuntimeError, match="cudaGetDevice failed with cudaError"):
        cuda_stream.describe_gpu()
    members = {n: partial(call, n) if n in functions else getattr(runtime, n) for n in used}
    monkeypatch.setattr(cuda_stream, "runtime", SimpleNamespace(**members))
    assert "sm_00" in cuda_stream.describe_gpu()
    stream, _, _, graph = round_trip(cuda_stream)
    stream.launch(graph)
    stream.wait()
    assert stream.handle == 1
    del stream
    assert functions - called == {"cudaGetLastError"}  # which the failure above has called


@pytest.mark.gpu
@pytest.mark.skipif(not has_gpu(), reason="there is no NVIDIA GPU")
def test_a_real_graph_copies_what_the_buffer_holds_at_each_launch():
    stream, source, target, graph = round_trip(
        importlib.import_module("pilotage.engines.cuda_stream")
    )
    for value in (1.5, -2.0):
        source[:] = value
        assert not np.array_equal(source, target)
        stream.launch(graph)
        stream.wait()
        np.testing.assert_array_equal(target, source)
