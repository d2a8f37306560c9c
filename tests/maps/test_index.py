import faiss
import numpy as np
import pytest
from pilotage.engines.graph import EMBEDDING_SIZE
from pilotage.maps import index as index_module
from pilotage.maps.index import TileIndex, build_index

COUNT = 2000
EMBEDDINGS = np.random.default_rng(0).normal(size=(COUNT, EMBEDDING_SIZE)).astype(np.float32)
EMBEDDINGS /= np.linalg.norm(EMBEDDINGS, axis=1, keepdims=True)
CENTRES_M = np.column_stack([np.arange(COUNT) * 10.0, np.full(COUNT, 7.0)])


def make_index():
    batches = [EMBEDDINGS[:0], *np.array_split(EMBEDDINGS, 20)]
    return TileIndex(build_index(lambda: batches, COUNT), CENTRES_M)


@pytest.fixture(params=["exact", "inverted lists"])
def index(request, monkeypatch):
    if request.param != "exact":
        monkeypatch.setattr(index_module, "MAX_EXACT_WINDOWS", 500)
    return make_index()


def test_a_window_finds_itself_first(index):
    scores, centres_m = index.search(EMBEDDINGS[::50], 3)
    assert len(index) == COUNT
    assert (centres_m[:, 0] == CENTRES_M[::50]).all()
    assert scores[:, 0] == pytest.approx(1, abs=0.02)
    assert (np.diff(scores) <= 0).all()


@pytest.mark.parametrize("radius_m", [100, 6000])
def test_results_stay_inside_the_circle(index, radius_m):
    scores, centres_m = index.search(EMBEDDINGS[[1005, 0]], 4, (10_000, 0, radius_m))
    assert np.isfinite(scores).all()
    assert (np.abs(centres_m[..., 0] - 10_000) <= radius_m).all()
    assert centres_m[0, 0, 0] == 10_050


@pytest.mark.parametrize(("radius_m", "found"), [(15, 3), (1, 0)])
def test_missing_results_score_minus_infinity(index, radius_m, found):
    scores, centres_m = index.search(EMBEDDINGS[:2], 5, (10_000, 0, radius_m))
    assert centres_m.shape == (2, 5, 2)
    assert np.isfinite(scores[:, :found]).all()
    assert (scores[:, found:] == -np.inf).all()


@pytest.mark.parametrize("within", [None, (0, 0, 100)])
def test_no_queries_give_no_results(index, within):
    scores, centres_m = index.search(EMBEDDINGS[:0], 5, within)
    assert (scores.shape, centres_m.shape) == ((0, 5), (0, 5, 2))


def test_a_failing_gpu_leaves_the_search_on_the_cpu(monkeypatch, caplog):
    def fail():
        raise RuntimeError("out of memory")

    monkeypatch.setattr(faiss, "get_num_gpus", lambda: 1)
    monkeypatch.setattr(faiss, "index_cpu_to_gpu", lambda *_: fail(), raising=False)
    monkeypatch.setattr(index_module, "_gpu_resources", object)
    assert make_index().search(EMBEDDINGS[3:4], 1)[1][0, 0, 0] == 30
    assert "out of memory" in caplog.text
