"""A CUDA stream, its buffers and its graph, through the runtime API that CUDA 12 and 13 share."""

import ctypes
import math
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
from cuda.bindings import runtime

from .arrays import Floats


@dataclass(frozen=True)
class Buffer:
    """Pinned host memory and its twin on the device. Valid only while its stream lives."""

    host: Floats
    host_address: int
    device_address: int


class Stream:
    def __init__(self) -> None:
        self._release = ExitStack()
        # At exit the driver frees everything itself, and may be gone before we are.
        weakref.finalize(self, self._release.close).atexit = False
        # Non-blocking, so that tracking never waits for a search or for the user's own GPU work.
        self._stream = _call(runtime.cudaStreamCreateWithFlags, runtime.cudaStreamNonBlocking)
        self._release.callback(runtime.cudaStreamDestroy, self._stream)
        self.handle = int(self._stream)
        # Waiting on this puts the thread to sleep, where waiting on the stream may spin a core.
        flags = runtime.cudaEventBlockingSync | runtime.cudaEventDisableTiming
        self._done = _call(runtime.cudaEventCreateWithFlags, flags)
        self._release.callback(runtime.cudaEventDestroy, self._done)

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Buffer:
        size = math.prod(shape) * dtype.itemsize
        host_address = _call(runtime.cudaMallocHost, size)
        self._release.callback(runtime.cudaFreeHost, host_address)
        device_address = _call(runtime.cudaMalloc, size)
        self._release.callback(runtime.cudaFree, device_address)
        memory = (ctypes.c_byte * size).from_address(host_address)
        host = np.ndarray(shape, dtype, memoryview(memory))
        host.fill(0)
        return Buffer(host, host_address, device_address)

    def upload(self, buffer: Buffer) -> None:
        kind = runtime.cudaMemcpyKind.cudaMemcpyHostToDevice
        self._copy(buffer.device_address, buffer.host_address, buffer.host.nbytes, kind)

    def download(self, buffer: Buffer) -> None:
        kind = runtime.cudaMemcpyKind.cudaMemcpyDeviceToHost
        self._copy(buffer.host_address, buffer.device_address, buffer.host.nbytes, kind)

    def capture(self, enqueue: Callable[[], None]) -> object:
        """Records, without running it, what `enqueue` queues. Gives the graph for `launch`."""
        # In the global mode, another thread that loads an engine meanwhile would spoil it.
        mode = runtime.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        _call(runtime.cudaStreamBeginCapture, self._stream, mode)
        try:
            enqueue()
        finally:  # or the stream would stay in capture, and run nothing ever again
            graph = _call(runtime.cudaStreamEndCapture, self._stream)
            self._release.callback(runtime.cudaGraphDestroy, graph)
        executable = _call(runtime.cudaGraphInstantiate, graph, 0)
        self._release.callback(runtime.cudaGraphExecDestroy, executable)
        return executable

    def launch(self, graph: object) -> None:
        _call(runtime.cudaGraphLaunch, graph, self._stream)

    def wait(self) -> None:
        _call(runtime.cudaEventRecord, self._done, self._stream)
        _call(runtime.cudaEventSynchronize, self._done)

    def _copy(self, target: int, source: int, size: int, kind: object) -> None:
        _call(runtime.cudaMemcpyAsync, target, source, size, kind, self._stream)


def describe_gpu() -> str:
    """All that an engine is tied to.

    Every Orin has one name, and a power mode can switch off some of its multiprocessors. The
    memory is rounded up to the size that is sold, as what the system reserves of it varies.
    """
    gpu = _call(runtime.cudaGetDeviceProperties, _call(runtime.cudaGetDevice))
    size = f"{gpu.multiProcessorCount} SMs, {math.ceil(gpu.totalGlobalMem / 2**30)} GiB"
    return f"{gpu.name.decode()}, sm_{gpu.major}{gpu.minor}, {size}"


def _call(function: Any, *arguments: object) -> Any:
    """The bindings return a status, followed by the result if there is one."""
    status, *results = function(*arguments)
    if status != runtime.cudaError_t.cudaSuccess:
        runtime.cudaGetLastError()  # clears it, or a later check would take it for its own
        raise RuntimeError(f"{function.__name__} failed with {status.name}")
    return results[0] if results else None
