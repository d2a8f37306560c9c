"""Every expected value is worked out by hand from the benchmarks' definitions."""

import math

import numpy as np
import pytest
from pilotage.models.evaluation.metrics import (
    average_precision,
    distance_figures,
    ranking_figures,
    top_percent_rank,
)


def in_order(queries, gallery):
    """The figures when every query ranks the gallery as it is listed."""
    scores = np.tile(-np.arange(len(gallery), dtype=np.float32), (len(queries), 1))
    return ranking_figures(scores, queries, gallery)[0]


@pytest.mark.parametrize(
    ("ranks", "expected"),
    [
        ([1], 1.0),
        ([2], 1 / 4),
        ([7], 1 / 14),
        ([1, 2, 3], 1.0),
        ([1, 3], (1 + (2 / 3 + 1 / 2) / 2) / 2),
        ([2, 3, 6], (1 / 4 + (2 / 3 + 1 / 2) / 2 + (3 / 6 + 2 / 5) / 2) / 3),
    ],
)
def test_average_precision_is_trapezoidal(ranks, expected):
    assert average_precision(np.array(ranks)) == pytest.approx(expected)


@pytest.mark.parametrize(("size", "rank"), [(951, 11), (200, 3), (18_198, 183), (128, 2), (40, 1)])
def test_the_top_percent_reaches_one_rank_further(size, rank):
    assert top_percent_rank(size) == rank


def test_recalls_count_every_query_even_one_with_no_match():
    gallery = [f"place {rank}" for rank in range(1, 201)]
    queries = [f"place {rank}" for rank in (1, 3, 4, 5, 6, 10, 11)] + ["elsewhere"]
    assert in_order(queries, gallery) == pytest.approx(
        {
            "recall@1": 1 / 8,
            "recall@5": 4 / 8,
            "recall@10": 6 / 8,
            "recall@top1%": 2 / 8,
            "ap": (1 + 1 / 6 + 1 / 8 + 1 / 10 + 1 / 12 + 1 / 20 + 1 / 22) / 8,
        }
    )


def test_junk_takes_no_rank():
    figures = in_order(["a"], ["-1", "a", "-1", "b", "a"])
    assert figures["recall@1"] == 1
    assert figures["ap"] == pytest.approx((1 + (2 / 3 + 1 / 2) / 2) / 2)


def test_the_leaders_are_the_best_scores_without_junk():
    scores = np.array([[0.1, 0.9, 0.5, 0.7], [0.8, 0.9, -0.2, 0.3]])
    _, leaders = ranking_figures(scores, ["a", "b"], ["a", "-1", "b", "c"])
    assert leaders.tolist() == [[3, 2, 0], [0, 3, 2]]


def test_sdm_weighs_early_results_most_and_measures_in_degrees():
    # Multiples of 2**-12 degrees, which single precision holds exactly.
    step, query = 2.0**-12, np.array([[30.0, 120.0]])
    results = query + step * np.array([[[0, 0], [0, 1], [3, 4]]])
    figures = distance_figures(query, results)
    near, far = math.exp(-5000 * step), math.exp(-5000 * 5 * step)
    assert figures["sdm@1"] == 1
    assert figures["sdm@3"] == pytest.approx((3 + 2 * near + far) / 6)
    assert "sdm@5" not in figures


def test_ma_measures_the_first_result_in_metres():
    # At 60 degrees north, 0.0001 degrees are 11.13 m northward and 5.57 m eastward.
    queries = np.tile([60.0, 10.0], (4, 1))
    offsets = 1e-4 * np.array([[0, 0.8], [0, 1], [1, 0], [8.99, 0]])
    figures = distance_figures(queries, (queries + offsets)[:, None])
    assert [figures[f"ma@{m}m"] for m in (5, 10, 20, 100)] == [1 / 4, 2 / 4, 3 / 4, 3 / 4]
