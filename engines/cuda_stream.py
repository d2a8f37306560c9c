"""A CUDA stream and its buffers, through the runtime API, which CUDA 12 and 13 share."""

import ctypes
import math
import weakref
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

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Buffer:
        size = math.prod(shape) * dtype.itemsize
        host_address = _call(runtime.cudaMallocHost, size)
        self._release.callback(runtime.cudaFreeHost, host_address)
        device_address = _call(runtime.cudaMalloc, size)
        self._release.callback(runtime.cudaFree, device_address)
        memory = (ctypes.c_byte * size).from_address(host_address)
        return Buffer(np.ndarray(shape, dtype, memoryview(memory)), host_address, device_address)

    def upload(self, buffer: Buffer) -> None:
        kind = runtime.cudaMemcpyKind.cudaMemcpyHostToDevice
        self._copy(buffer.device_address, buffer.host_address, buffer.host.nbytes, kind)

    def download(self, buffer: Buffer) -> None:
        kind = runtime.cudaMemcpyKind.cudaMemcpyDeviceToHost
        self._copy(buffer.host_address, buffer.device_address, buffer.host.nbytes, kind)

    def wait(self) -> None:
        _call(runtime.cudaStreamSynchronize, self._stream)

    def _copy(self, target: int, source: int, size: int, kind: object) -> None:
        _call(runtime.cudaMemcpyAsync, target, source, size, kind, self._stream)


def describe_gpu() -> str:
    """All that an engine is tied to: even two memory sizes of one board cannot share one."""
    gpu = _call(runtime.cudaGetDeviceProperties, _call(runtime.cudaGetDevice))
    memory_gib = round(gpu.totalGlobalMem / 2**30)
    return f"{gpu.name.decode()}, sm_{gpu.major}{gpu.minor}, {memory_gib} GiB"


def _call(function: Any, *arguments: object) -> Any:
    """The bindings return a status, followed by the result if there is one."""
    status, *results = function(*arguments)
    if status != runtime.cudaError_t.cudaSuccess:
        raise RuntimeError(f"{function.__name__} failed with {status.name}")
    return results[0] if results else None
