"""The FAISS index that finds the windows of a level which resemble a query."""

import logging
import math
import threading
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import faiss
import numpy as np

from ..engines.arrays import Floats, Ints
from ..engines.graph import EMBEDDING_SIZE

MAX_EXACT_WINDOWS = 32_768  # about 27 km2 at 0.6 m/px

_PROBED_LISTS = 64
_TRAINING_PER_LIST = 40
_GPU_SCRATCH_BYTES = 64 << 20
_MAX_GPU_NEIGHBOURS = 2048

_log = logging.getLogger(__name__)
_gpu_lock = threading.Lock()  # FAISS's GPU resources serve one thread at a time


def build_index(batches: Callable[[], Iterable[Floats]], count: int) -> bytes:
    """Index `count` embeddings. `batches` gives all of them, in the same order at every call."""
    index: Any
    if count <= MAX_EXACT_WINDOWS:
        index = faiss.IndexFlatIP(EMBEDDING_SIZE)
    else:
        lists = round(2 * math.sqrt(count))
        index = faiss.index_factory(EMBEDDING_SIZE, f"IVF{lists},SQ8", faiss.METRIC_INNER_PRODUCT)
        index.cp.min_points_per_centroid = 1  # or FAISS prints advice
        index.nprobe = _PROBED_LISTS
        step = max(count // (lists * _TRAINING_PER_LIST), 1)
        index.train(np.concatenate([batch[::step].copy() for batch in batches()]))
    for batch in batches():
        index.add(batch)
    return bytes(faiss.serialize_index(index))


class TileIndex:
    """Thread-safe. FAISS trusts what it parses, so `content` must have been verified."""

    def __init__(self, content: bytes, centres_m: Floats) -> None:
        self.centres_m = centres_m  # (windows, 2) east, north
        self._index: Any = faiss.deserialize_index(np.frombuffer(content, np.uint8))
        self._on_gpu = _copy_to_gpu(self._index)
        if isinstance(self._index, faiss.IndexIVF):
            self._index.make_direct_map()

    def __len__(self) -> int:
        return len(self.centres_m)

    def search(
        self, embeddings: Floats, k: int, within: tuple[float, float, float] | None = None
    ) -> tuple[Floats, Floats]:
        """(N, D) queries to (N, k) inner products, best first, and (N, k, 2) window centres.

        `within` is a circle (east_m, north_m, radius_m) that the centres must lie in. Where there
        are fewer than k results, the rest score -inf.
        """
        queries = np.ascontiguousarray(embeddings, np.float32)
        if within is not None:
            scores, ids = self._search_among(queries, k, self._ids_within(*within))
        elif self._on_gpu is not None and k <= _MAX_GPU_NEIGHBOURS:
            with _gpu_lock:
                scores, ids = self._on_gpu.search(queries, k)
        else:
            scores, ids = self._index.search(queries, k)
        scores[ids < 0] = -np.inf
        return scores, self.centres_m[np.maximum(ids, 0)]

    def _ids_within(self, east_m: float, north_m: float, radius_m: float) -> Ints:
        offsets_m = self.centres_m - (east_m, north_m)
        return np.flatnonzero(np.einsum("ij,ij->i", offsets_m, offsets_m) <= radius_m**2)

    def _search_among(self, queries: Floats, k: int, allowed: Ints) -> tuple[Floats, Ints]:
        if len(allowed) == 0:
            return np.zeros((len(queries), k), np.float32), np.full((len(queries), k), -1)
        if len(allowed) <= MAX_EXACT_WINDOWS:
            # The few lists that an IVF search probes might hold nothing from a small circle.
            vectors = self._index.reconstruct_batch(allowed)
            scores, places = faiss.knn(queries, vectors, k, faiss.METRIC_INNER_PRODUCT)
            return scores, np.where(places < 0, -1, allowed[places])
        selector = faiss.IDSelectorBatch(allowed)
        options = faiss.SearchParametersIVF()
        options.sel, options.nprobe = selector, self._index.nprobe
        scores, ids = self._index.search(queries, k, params=options)
        return scores, ids


def _copy_to_gpu(index: Any) -> Any:
    if not faiss.get_num_gpus():
        return None
    try:
        with _gpu_lock:
            return faiss.index_cpu_to_gpu(_gpu_resources(), 0, index)
    except RuntimeError as error:
        _log.warning("The map's index stays on the CPU, as FAISS cannot use the GPU: %s", error)
        return None


@cache
def _gpu_resources() -> Any:
    resources = faiss.StandardGpuResources()
    resources.setTempMemory(_GPU_SCRATCH_BYTES)  # the default would take much of a Jetson's memory
    _log.info("The map's index runs on FAISS (GPU)")
    return resources
