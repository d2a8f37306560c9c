"""QATM against its formulas, written out one number at a time in double precision."""

import math
import statistics
import tracemalloc
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from pilotage.service.localization.qatm import quality, rank_areas, window_scores
from pilotage.service.localization.retrieval import Candidate


def softmax(values):
    powers = [math.exp(25 * value) for value in values]
    return [power / sum(powers) for power in powers]


def direct_quality(search, template):
    """Steps 2 to 6: standardise together, cosines, both softmaxes, their mean, the best part."""
    places, parts = search.reshape(-1, search.shape[-1]).tolist(), template.tolist()
    channels = [
        (statistics.fmean(c), statistics.pstdev(c)) for c in zip(*places, *parts, strict=True)
    ]

    def unit(feature):
        standard = [(x - mean) / sigma for x, (mean, sigma) in zip(feature, channels, strict=True)]
        return [x / math.hypot(*standard) for x in standard]

    rho = [[float(np.dot(unit(s), unit(t))) for t in parts] for s in places]
    t_given_s = [softmax(row) for row in rho]
    s_given_t = [softmax(column) for column in zip(*rho, strict=True)]
    best = [
        max(math.sqrt(s_given_t[t][s] * t_given_s[s][t]) for t in range(len(parts)))
        for s in range(len(places))
    ]
    return np.reshape(best, search.shape[:2])


def direct_window_scores(qualities, seen):
    """Step 7: the geometric mean over each window that does not cross the border."""
    rows, columns = np.subtract(qualities.shape, seen.shape) + 1
    means = [
        statistics.geometric_mean(qualities[top + r, left + c] for r, c in np.argwhere(seen))
        for top, left in product(range(rows), range(columns))
    ]
    return np.reshape(means, (rows, columns))


@pytest.mark.parametrize("noise", [0.0, 0.5, 30.0], ids=["copied", "changed", "absent"])
@pytest.mark.parametrize("channels", [3, 24])
def test_qualities_and_window_scores_follow_the_formulas(noise, channels):
    rng = np.random.default_rng(channels)
    gains, offsets = rng.uniform(0.2, 5, channels), rng.normal(0, 3, channels)
    plain = rng.normal(size=(7, 9, channels))
    seen = np.ones((3, 4), bool)
    seen[0, :2] = False
    copied = (plain[2:5, 4:8][seen] + rng.normal(0, noise, (10, channels))) / math.hypot(1, noise)
    search, template = ((part * gains + offsets).astype(np.float32) for part in (plain, copied))

    expected = direct_quality(search, template)
    assert quality(search, template) == pytest.approx(expected, rel=1e-3)
    scores = window_scores(quality(search, template), seen)
    assert scores == pytest.approx(direct_window_scores(expected, seen), rel=1e-3)
    if noise < 1 and channels > 3:
        assert np.unravel_index(scores.argmax(), scores.shape) == (2, 4)


def test_it_reads_the_same_small_area_of_any_map():
    """The map here has no end, so whatever scaled with its size could not finish."""
    pattern, read_cells = np.random.default_rng(0).normal(size=(97, 97, 16)).astype(np.float32), []

    def descriptors(row, column, rows, columns):
        read_cells.append(rows * columns)
        return pattern[
            np.ix_(*((at + np.arange(n)) % 97 for at, n in ((row, rows), (column, columns))))
        ]

    view = SimpleNamespace(
        cells=descriptors(-40, -40, 80, 80),
        valid=np.ones((320, 320), bool),
        cell_m=2.4,
        canvas=SimpleNamespace(centre_m=np.zeros(2)),
        level=SimpleNamespace(descriptors=descriptors),
    )
    true_m = 2.4 * 97 * np.array([(0, 0), (3, -5), (1000, 1000)])
    areas = [Candidate(view, place_m, 0.0) for place_m in np.add(true_m, (9.6, -4.8))]
    read_cells.clear()
    tracemalloc.start()
    ranked = rank_areas(areas)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert np.array([area.centre_m for area in ranked]) == pytest.approx(true_m, abs=1e-6)
    assert read_cells == [60 * 60] * 3
    assert peak_bytes < 20e6
