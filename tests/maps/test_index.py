import faiss
import numpy as np
import pytest
from pilotage.engines.graph import EMBEDDING_SIZE
from pilotage.maps import index as index_module
from pilotage.maps.archive import Archive, DamagedPack
from pilotage.maps.blocks import BLOCK_CELLS, WINDOWS, block_member
from pilotage.maps.draft import Product, drafting
from pilotage.maps.index import TileIndex, build_index
from pilotage.maps.windows import encode_windows

COUNT = 1280
EMBEDDINGS = np.random.default_rng(0).normal(size=(COUNT, EMBEDDING_SIZE)).astype(np.float32)
EMBEDDINGS /= np.linalg.norm(EMBEDDINGS, axis=1, keepdims=True)
# One row of windows, 10 m apart, from 3,200 m west of the origin.
GSD_M = 0.625
CENTRES_CELL = np.column_stack([np.zeros(COUNT, int), np.arange(COUNT) * 4 - 2560])
EAST_M = CENTRES_CELL[:, 1] * 2.5
KEYS = [(0, col) for col in range(-21, 20)]  # the first has no window


def make_index(path):
    with drafting(path, "recipe") as draft:
        for key in KEYS:
            own = CENTRES_CELL[:, 1] // BLOCK_CELLS == key[1]
            content = encode_windows(CENTRES_CELL[own] - 12, EMBEDDINGS[own])
            draft.add(str(key), Product({block_member(0, key, WINDOWS): content}))
        draft.add("index", Product(build_index(draft.archive, 0, KEYS, lambda _: None)))
    return TileIndex(Archive.open(path), 0, KEYS, GSD_M)


@pytest.fixture(scope="module", params=[COUNT, 300], ids=["exact", "compressed"])
def index(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(index_module, "MAX_EXACT_WINDOWS", request.param)
        patch.setattr(index_module, "_PART_BYTES", 50_000)
        yield make_index(tmp_path_factory.mktemp("index") / "a.pack")


def test_a_window_finds_itself_first(index):
    scores, centres_m = index.search(EMBEDDINGS[::50], 3)
    assert len(index) == COUNT
    assert (centres_m[:, 0, 0] == EAST_M[::50]).all()
    assert scores[:, 0] == pytest.approx(1, abs=1e-3 if index._exact else 0.05)
    assert (np.diff(scores) <= 0).all()


@pytest.mark.parametrize("radius_m", [100, 3000])
def test_results_stay_inside_the_circle(index, radius_m):
    scores, centres_m = index.search(EMBEDDINGS[[745, 0]], 4, (1000, 0, radius_m))
    assert np.isfinite(scores).all()
    assert (np.abs(centres_m[..., 0] - 1000) <= radius_m).all()
    assert centres_m[0, 0, 0] == 1050


@pytest.mark.parametrize(("north_m", "radius_m", "found"), [(7, 15, 3), (7, 1, 0), (1e5, 9, 0)])
def test_missing_results_score_minus_infinity(index, north_m, radius_m, found):
    scores, centres_m = index.search(EMBEDDINGS[:2], 5, (0, north_m, radius_m))
    assert centres_m.shape == (2, 5, 2)
    assert np.isfinite(scores[:, :found]).all()
    assert (scores[:, found:] == -np.inf).all()


@pytest.mark.parametrize("within", [None, (0, 0, 100)])
def test_no_queries_give_no_results(index, within):
    scores, centres_m = index.search(EMBEDDINGS[:0], 5, within)
    assert (scores.shape, centres_m.shape) == ((0, 5), (0, 5, 2))


@pytest.mark.parametrize("index", [300], indirect=True)
def test_a_damaged_part_of_the_index_is_named(index, tmp_path):
    content = bytearray(index._archive.path.read_bytes())
    content[index._archive.entries["0/index/2"].offset + 9] ^= 1
    (tmp_path / "a.pack").write_bytes(content)
    with pytest.raises(DamagedPack, match="0/index/2"):
        TileIndex(Archive.open(tmp_path / "a.pack"), 0, KEYS, GSD_M)


def test_a_failing_gpu_leaves_the_search_on_the_cpu(monkeypatch, caplog, tmp_path):
    def fail():
        raise RuntimeError("out of memory")

    monkeypatch.setattr(faiss, "get_num_gpus", lambda: 1)
    monkeypatch.setattr(faiss, "index_cpu_to_gpu", lambda *_: fail(), raising=False)
    monkeypatch.setattr(index_module, "_gpu_resources", object)
    monkeypatch.setattr(index_module, "MAX_EXACT_WINDOWS", COUNT)
    assert make_index(tmp_path / "a.pack").search(EMBEDDINGS[3:4], 1)[1][0, 0, 0] == EAST_M[3]
    assert "out of memory" in caplog.text
