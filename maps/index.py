"""The FAISS index that finds the windows of a level which resemble a query."""

import io
import itertools
import logging
import math
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache, partial
from typing import Any

import faiss
import numpy as np

from ..engines.arrays import Floats, Ints
from ..engines.graph import EMBEDDING_SIZE
from .archive import Archive, DamagedPack
from .blocks import (
    WINDOWS,
    BlockKey,
    block_boxes_m,
    block_member,
    decode_array,
    encode_array,
    gaps_m,
    z_order,
)
from .windows import centres_m, count_windows, decode_windows

MAX_EXACT_WINDOWS = 8192  # about 7 km2 at 0.6 m/px

_PROBED_LISTS = 128
_TRAINING_PER_LIST = 40
_LEAST_TRAINING = 8192
_ADDED_BLOCKS = 128  # at a time
_PART_BYTES = 16 << 20  # stored in parts, so that loading it needs no second copy
_CACHED_BLOCKS = 128  # of embeddings, 150 kB each
_GPU_SCRATCH_BYTES = 64 << 20
_MAX_GPU_NEIGHBOURS = 2048

_log = logging.getLogger(__name__)
_unstubbed: Any = faiss  # its stubs lack what its Python wrappers add
_gpu_lock = threading.Lock()  # FAISS's GPU resources serve one thread at a time
# Newer FAISS counts this in numbers, not queries, and raised it so far that the windows of a view
# go without BLAS and take three times as long.
faiss.cvar.distance_compute_blas_threshold = 20


def build_index(
    archive: Archive, level: int, keys: Collection[BlockKey], advance: Callable[[int], None]
) -> dict[str, bytes]:
    """The members that index a level's stored windows. One that is searched exactly needs none."""
    ordered = sorted(keys, key=z_order)
    count = int(_counts(archive, level, ordered).sum())
    if count <= MAX_EXACT_WINDOWS:
        advance(len(ordered))
        return {}
    read = partial(_read_block, archive, level)
    lists = round(2 * math.sqrt(count))
    # Four bits a number, compared 32 windows at a time in the CPU's registers ("fast scan").
    # Two bits lose several points of recall on real frames.
    layout = f"IVF{lists},PQ{EMBEDDING_SIZE}x4fs"
    index: Any = faiss.index_factory(EMBEDDING_SIZE, layout, faiss.METRIC_INNER_PRODUCT)
    index.cp.min_points_per_centroid = index.pq.cp.min_points_per_centroid = 1  # or FAISS advises
    step = max(count // max(lists * _TRAINING_PER_LIST, _LEAST_TRAINING), 1)
    index.train(np.concatenate([read(key)[1][::step].copy() for key in ordered]))
    corners = []
    for first in range(0, len(ordered), _ADDED_BLOCKS):
        batch = ordered[first : first + _ADDED_BLOCKS]
        corners_cell, embeddings = _join(map(read, batch))
        corners.append(corners_cell)
        index.add(embeddings)
        advance(len(batch))
    return {**_encode(index, level), _corners_member(level): encode_array(np.concatenate(corners))}


@contextmanager
def _one_thread() -> Iterator[None]:
    """On busy cores, OpenMP's threads spin waiting for each other far longer than they work."""
    before = faiss.omp_get_max_threads()  # a setting of the calling thread alone
    faiss.omp_set_num_threads(1)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(before)


class TileIndex:
    """Thread-safe. A large level keeps only short codes in memory."""

    def __init__(
        self, archive: Archive, level: int, keys: Collection[BlockKey], gsd_m: float
    ) -> None:
        self._archive, self._gsd_m = archive, gsd_m
        self._keys = sorted(keys, key=z_order)
        self._boxes_m = block_boxes_m(self._keys, gsd_m)
        self._counts = _counts(archive, level, self._keys)
        self._block = lru_cache(_CACHED_BLOCKS)(partial(_read_block, archive, level))
        self._index: Any
        self._on_gpu = None
        self._exact = _corners_member(level) not in archive.entries
        if self._exact:
            corners_cell, embeddings = _join(_read_block(archive, level, key) for key in self._keys)
            self._index = faiss.IndexFlatIP(EMBEDDING_SIZE)
            self._index.add(embeddings)
            self._on_gpu = _copy_to_gpu(self._index)
        else:
            self._index = _decode(archive, level)
            self._index.nprobe = _PROBED_LISTS
            corners_cell = decode_array(archive.read(_corners_member(level)))
        self.centres_m = centres_m(corners_cell, gsd_m)  # (windows, 2) east, north

    def __len__(self) -> int:
        return len(self.centres_m)

    @_one_thread()
    def search(
        self, embeddings: Floats, k: int, within: tuple[float, float, float] | None = None
    ) -> tuple[Floats, Floats]:
        """(N, D) queries to (N, k) inner products, best first, and (N, k, 2) window centres.

        `within` is a circle (east_m, north_m, radius_m) that the centres must lie in. Where there
        are fewer than k results, the rest score -inf.
        """
        self._archive.require_intact()
        queries = np.ascontiguousarray(embeddings, np.float32)
        if within is not None:
            scores, ids = self._search_within(queries, k, *within)
        elif self._on_gpu is not None and k <= _MAX_GPU_NEIGHBOURS:
            with _gpu_lock:
                scores, ids = self._on_gpu.search(queries, k)
        else:
            scores, ids = self._index.search(queries, k)
        scores[ids < 0] = -np.inf
        return scores, self.centres_m[np.maximum(ids, 0)]

    def _search_within(
        self, queries: Floats, k: int, east_m: float, north_m: float, radius_m: float
    ) -> tuple[Floats, Ints]:
        near = gaps_m(self._boxes_m, east_m, north_m) <= radius_m
        ids = np.flatnonzero(np.repeat(near, self._counts))
        offsets_m = self.centres_m[ids] - (east_m, north_m)
        inside = np.einsum("ij,ij->i", offsets_m, offsets_m) <= radius_m**2
        allowed = ids[inside]
        if not len(allowed) or not len(queries):
            return np.zeros((len(queries), k), np.float32), np.full((len(queries), k), -1)
        if self._exact or len(ids) <= MAX_EXACT_WINDOWS:
            # The lists that a search probes might hold nothing from a small circle.
            vectors = _join(self._block(self._keys[i]) for i in np.flatnonzero(near))[1][inside]
            scores, places = faiss.knn(queries, vectors, k, faiss.METRIC_INNER_PRODUCT)
            return scores, np.where(places < 0, -1, allowed[places])
        chosen = np.zeros(len(self), bool)
        chosen[allowed] = True
        selector = _unstubbed.IDSelectorBitmap(np.packbits(chosen, bitorder="little"))
        options = _unstubbed.SearchParametersIVF(sel=selector, nprobe=self._index.nprobe)
        scores, ids = self._index.search(queries, k, params=options)
        return scores, ids


def _corners_member(level: int) -> str:
    return f"{level}/corners.npy"


def _encode(index: Any, level: int) -> dict[str, bytes]:
    parts = [io.BytesIO()]

    def write(content: bytes) -> int:
        if parts[-1].tell() >= _PART_BYTES:
            parts.append(io.BytesIO())
        return parts[-1].write(content)

    faiss.write_index(index, _unstubbed.PyCallbackIOWriter(write))
    return {f"{level}/index/{number}": part.getvalue() for number, part in enumerate(parts)}


def _decode(archive: Archive, level: int) -> Any:
    """FAISS trusts what it parses, and sees only parts that have passed their checksums."""
    names, part = (f"{level}/index/{number}" for number in itertools.count()), io.BytesIO()

    def read(size: int) -> bytes:
        nonlocal part
        if not (content := part.read(size)):
            with suppress(DamagedPack):  # raised below, not through FAISS
                part = io.BytesIO(archive.read(next(names)))
        return content or part.read(size)

    try:
        return faiss.read_index(_unstubbed.PyCallbackIOReader(read))
    except RuntimeError as error:
        raise archive.damage or archive.condemn("FAISS cannot read its index") from error


def _counts(archive: Archive, level: int, keys: list[BlockKey]) -> Ints:
    sizes = (archive.entries[block_member(level, key, WINDOWS)].size for key in keys)
    return np.fromiter(map(count_windows, sizes), np.int64)


def _read_block(archive: Archive, level: int, key: BlockKey) -> tuple[Ints, Floats]:
    return decode_windows(archive.read(block_member(level, key, WINDOWS)))


def _join(blocks: Iterable[tuple[Ints, Floats]]) -> tuple[Ints, Floats]:
    corners_cell, embeddings = map(np.concatenate, zip(*blocks, strict=True))
    return corners_cell, embeddings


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
