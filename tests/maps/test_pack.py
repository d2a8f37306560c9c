import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import faiss
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pilotage.engines.errors import InputError
from pilotage.engines.matcher import MARGIN_PX, TILE_PX, Matcher
from pilotage.engines.onnx_runtime import OnnxRuntimeEngine
from pilotage.maps import pack as pack_module
from pilotage.maps.archive import Archive
from pilotage.maps.draft import Product, drafting
from pilotage.maps.imagery import open_imagery
from pilotage.maps.pack import DamagedPack, MapPack, PackHeader


@pytest.fixture(scope="module")
def pack(small_pack):
    with MapPack.open(small_pack) as opened:
        yield opened


@pytest.fixture
def refusal(tmp_path, monkeypatch):
    """The message that opening some content gives. FAISS must not have seen any of it."""
    monkeypatch.setattr(faiss, "IndexFlatIP", lambda _: pytest.fail("parsed unverified"))

    def refusal(content):
        (tmp_path / "bad.pack").write_bytes(content)
        with pytest.raises(InputError) as caught:
            MapPack.open(tmp_path / "bad.pack")
        return str(caught.value)

    return refusal


def repacked(source, target, changes):
    """A copy with a valid checksum and some members changed, or left out for None."""
    old = Archive.open(source)
    members = {name: changes.get(name, old.read(name)) for name in old.entries}
    with drafting(target, "recipe") as new:
        new.add("all", Product({name: part for name, part in members.items() if part is not None}))
    return target.read_bytes()


def test_a_pack_says_what_it_holds(pack):
    assert [level.gsd_m for level in pack.levels] == [0.6, 1.2, 2.4]
    assert pack.bounds_m == pytest.approx((-96, -96, 96, 96), abs=0.1)
    assert pack.accuracy_m == 3
    assert pack.terrain.heights_m(10.0, -20.0) == pytest.approx(321)
    assert pack.manifest.sources == ("map.tif",)


def test_the_imagery_lies_on_the_lattice(pack, small_pack):
    bgr, valid = pack.levels[0].imagery(-200, -180, 300, 400)
    source = open_imagery([small_pack.with_name("map.tif")])
    expected_bgr, expected_valid = source.read(-180 * 0.6, 200 * 0.6, 400, 300, 0.6)
    assert (valid == expected_valid).all()
    assert np.abs(bgr - expected_bgr.astype(float))[valid].mean() < 4
    assert not bgr[~valid].any()


def test_blocks_join_as_well_as_the_matchers_own_tiles(pack, shipped_models):
    matcher = Matcher(OnnxRuntimeEngine(shipped_models.files["matcher"], 1))

    def describe_middle(half_px):
        bgr, valid = pack.levels[0].imagery(-half_px, -half_px, 2 * half_px, 2 * half_px)
        valid[0, 0] = valid[-1, -1] = True  # or the matcher would crop to one tile
        cells = matcher.describe(cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY), valid)
        middle = slice(half_px // 4 - 10, half_px // 4 + 10)
        return cells[middle, middle]

    def worst_row(cells):
        return np.linalg.norm(cells - seamless, axis=2).mean(axis=1).max()

    seamless = describe_middle(TILE_PX // 2)
    tiled = describe_middle(TILE_PX - MARGIN_PX)  # changes tile where the four blocks meet
    stored = pack.levels[0].descriptors(-40, -40, 80, 80)
    assert worst_row(stored[30:50, 30:50]) < worst_row(tiled) + 0.03
    assert not stored[5:20, 5:20].any()


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(-200, 140), st.integers(-200, 140), st.integers(0, 60), st.integers(0, 60))
def test_any_rectangle_is_a_cut_of_the_whole(pack, row, col, rows, cols):
    whole = pack.levels[0].descriptors(-200, -200, 400, 400)
    expected = whole[row + 200 : row + 200 + rows, col + 200 : col + 200 + cols]
    assert np.array_equal(pack.levels[0].descriptors(row, col, rows, cols), expected)


def test_the_index_holds_the_half_covered_windows(pack):
    for level in pack.levels:
        expected = {
            (round((col + 48) * level.gsd_m, 3), round(-(row + 48) * level.gsd_m, 3))
            for row in range(-288, 288, 48)
            for col in range(-288, 288, 48)
            if level.valid(row, col, 96, 96).mean() >= 0.5
        }
        assert sorted(map(tuple, level.index.centres_m.round(3))) == sorted(expected)


def test_a_window_across_blocks_is_found_at_its_place(pack, shipped_models):
    level = pack.levels[0]
    corners_cell = np.array([[0, 0], [12, 24]])
    queries = shipped_models.graph().embed_global(level.descriptors(-12, -12, 48, 48), corners_cell)
    scores, centres_m = level.index.search(queries, 1)
    assert centres_m[:, 0] == pytest.approx(np.array([[0, 0], [57.6, -28.8]]))
    assert scores == pytest.approx(1, abs=1e-3)


def test_threads_read_at_once_while_the_file_is_replaced(pack, small_pack, tmp_path):
    path = shutil.copy(small_pack, tmp_path / "copy.pack")
    with MapPack.open(path) as fresh, ThreadPoolExecutor(4) as pool:
        path.unlink()
        results = pool.map(lambda _: fresh.levels[0].descriptors(-40, -40, 80, 80), range(16))
        expected = pack.levels[0].descriptors(-40, -40, 80, 80)
        assert all(np.array_equal(result, expected) for result in results)


def test_other_models_are_refused(pack, shipped_models, other_models):
    assert pack.require_models(shipped_models).digests == shipped_models.digests
    with pytest.raises(InputError, match="pilotage map upgrade"):
        pack.require_models(other_models)


def test_a_flipped_bit_anywhere_is_caught(small_pack, refusal):
    content = small_pack.read_bytes()
    directory = content.rindex(b'[["terrain')
    headers = [*range(20), *range(directory, directory + 120), *range(-32, 0)]
    rng = np.random.default_rng(0)
    for place in [*headers, *rng.integers(len(content), size=40)]:
        broken = bytearray(content)
        broken[place] ^= 1 << int(rng.integers(8))
        assert "damaged" in refusal(broken)


@pytest.mark.parametrize("stop", [0, 10, 50, 100_000, -30, -1])
def test_truncation_is_caught(small_pack, refusal, stop):
    assert "damaged" in refusal(small_pack.read_bytes()[:stop])


def test_another_kind_of_file_is_not_a_pack(small_pack, refusal):
    assert "not a map pack" in refusal(small_pack.with_name("map.tif").read_bytes())


@pytest.mark.parametrize("member", ["manifest.json", "terrain/tiles.npy", "1/0_0/descriptors.int8"])
def test_a_missing_member_is_named(small_pack, refusal, tmp_path, member):
    assert f"{member} is missing" in refusal(repacked(small_pack, tmp_path / "a", {member: None}))


@pytest.mark.parametrize(
    ("change", "message"), [({"version": 9}, "format version 9"), ({"levels": []}, "not valid")]
)
def test_a_strange_manifest_is_refused(pack, refusal, tmp_path, change, message):
    manifest = json.dumps(pack.manifest.model_dump() | change).encode()
    assert message in refusal(repacked(pack.path, tmp_path / "a", {"manifest.json": manifest}))


@pytest.mark.parametrize("found_by", ["reading", "verifying"])
def test_a_large_pack_gives_nothing_once_damage_shows(small_pack, tmp_path, monkeypatch, found_by):
    monkeypatch.setattr(pack_module, "VERIFIED_ON_OPENING_BYTES", 0)
    content = bytearray(small_pack.read_bytes())
    content[Archive.open(small_pack).entries["0/0_0/descriptors.int8"].offset + 1000] ^= 1
    (tmp_path / "a.pack").write_bytes(content)
    with MapPack.open(tmp_path / "a.pack") as opened:
        level = opened.levels[0]
        assert level.descriptors(-10, -10, 10, 10).any()
        assert opened.damage is None
        with pytest.raises(DamagedPack, match="0/0_0/descriptors"):
            opened.verify() if found_by == "verifying" else level.descriptors(0, 0, 10, 10)
        assert opened.damage
        assert not opened.verified
        with pytest.raises(DamagedPack):
            level.descriptors(-10, -10, 10, 10)
        with pytest.raises(DamagedPack):
            level.index.search(np.zeros((1, 1)), 1)


def test_a_pack_overwritten_in_place_is_damaged(small_pack, tmp_path):
    path = shutil.copy(small_pack, tmp_path / "a.pack")
    name = "0/0_0/descriptors.int8"
    other = repacked(path, tmp_path / "b.pack", {name: Archive.open(path).read(name)[::-1]})
    with MapPack.open(path) as opened:
        path.write_bytes(other)
        with pytest.raises(DamagedPack):
            opened.levels[0].descriptors(0, 0, 10, 10)


def test_verifying_goes_in_steps_and_once(small_pack, monkeypatch):
    monkeypatch.setattr(pack_module, "VERIFIED_ON_OPENING_BYTES", 0)
    monkeypatch.setattr("pilotage.maps.archive._STEP_BYTES", 10_000)
    with MapPack.open(small_pack) as opened:
        shares = list(opened.verifying())
        assert len(shares) > 10
        assert shares == sorted(set(shares))
        assert shares[-1] == 1
        assert opened.verified
        assert not list(opened.verifying())


def test_a_header_says_where_a_pack_lies(pack):
    header = PackHeader.read(pack.path)
    assert (header.frame, header.detector) == (pack.frame, "yolov8")
    assert header.covers(90, -90)
    assert not header.covers(100, 0)
    assert header.covers(100, 0, margin_m=5)
    assert header.distance_m(-126, 136) == pytest.approx(50, abs=0.1)
    assert not header.covers(float("nan"), 0, margin_m=1e9)


def test_opening_a_pack_loads_nothing_that_only_building_needs():
    script = "import sys, pilotage.maps.pack; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"dask", "rasterio", "shapely"} & set(loaded)
