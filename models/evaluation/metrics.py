"""Retrieval's figures, as University-1652, SUES-200 and DenseUAV define them."""

from collections.abc import Sequence

import numpy as np

from ...engines.arrays import Floats, Ints

JUNK = "-1"  # a gallery picture of this place is passed over
RECALL_RANKS = (1, 5, 10)
SDM_RANKS = (1, 3, 5, 10)
MA_DISTANCES_M = (5, 10, 20, 50, 100)

_SDM_DECAY_PER_DEG = 5000.0
_EARTH_RADIUS_M = 6_378_137.0


def ranking_figures(
    scores: Floats, queries: Sequence[str], gallery: Sequence[str]
) -> tuple[dict[str, float], Ints]:
    """Recalls and AP from (Q, G) scores and each picture's place, and each query's first results.

    Every query counts, even one whose place is not in the gallery.
    """
    _, labels = np.unique([*queries, *gallery], return_inverse=True)
    kept = np.flatnonzero(np.asarray(gallery) != JUNK)
    first_ranks, precisions = np.full(len(queries), np.inf), np.zeros(len(queries))
    leaders = np.empty((len(queries), min(max(SDM_RANKS), len(kept))), np.intp)
    for query, row in enumerate(scores):
        order = kept[np.argsort(-row[kept], kind="stable")]
        ranks = np.flatnonzero(labels[len(queries) + order] == labels[query]) + 1
        leaders[query] = order[: leaders.shape[1]]
        if len(ranks):
            first_ranks[query], precisions[query] = ranks[0], average_precision(ranks)
    depths = {**{str(k): k for k in RECALL_RANKS}, "top1%": top_percent_rank(len(gallery))}
    figures = {f"recall@{name}": float(np.mean(first_ranks <= k)) for name, k in depths.items()}
    return {**figures, "ap": float(precisions.mean())}, leaders


def top_percent_rank(gallery_size: int) -> int:
    """One more than a hundredth, since the benchmarks use that hundredth as an index from zero."""
    return round(0.01 * gallery_size) + 1


def average_precision(ranks: Ints) -> float:
    """The trapezoidal area under precision and recall, from the true matches' ranks from one."""
    found = np.arange(1, len(ranks) + 1)
    just_before = np.where(ranks > 1, (found - 1) / np.maximum(ranks - 1, 1), 1.0)
    return float(np.mean((found / ranks + just_before) / 2))


def distance_figures(queries_deg: Floats, results_deg: Floats) -> dict[str, float]:
    """DenseUAV's SDM and MA, from (Q, 2) latitudes and longitudes and their (Q, K, 2) results."""
    # In raw degrees and single precision, which rounds to 0.7 m in China: published figures are.
    offsets_deg = results_deg.astype(np.float32) - queries_deg.astype(np.float32)[:, None]
    closeness = np.exp(-_SDM_DECAY_PER_DEG * np.linalg.norm(offsets_deg, axis=2).astype(float))
    figures = {
        f"sdm@{k}": float(np.average(closeness[:, :k], 1, np.arange(k, 0, -1)).mean())
        for k in SDM_RANKS
        if k <= closeness.shape[1]
    }
    errors_m = _haversine_m(queries_deg, results_deg[:, 0])
    return figures | {f"ma@{m}m": float(np.mean(errors_m < m)) for m in MA_DISTANCES_M}


def _haversine_m(first_deg: Floats, second_deg: Floats) -> Floats:
    """On DenseUAV's sphere, which differs from the ellipsoid by up to 0.7 %."""
    first, second = np.radians(first_deg).T, np.radians(second_deg).T
    lat_part, lon_part = np.sin((second - first) / 2) ** 2
    half_chord = np.sqrt(lat_part + np.cos(first[0]) * np.cos(second[0]) * lon_part)
    return np.asarray(2 * _EARTH_RADIUS_M * np.arcsin(half_chord))
