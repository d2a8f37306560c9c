"""A build that is killed, or spread over a cluster, gives the same pack as any other."""

import os
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import rasterio.shutil
from pilotage.engines.errors import InputError
from pilotage.maps import features, workers
from pilotage.maps.archive import Archive
from pilotage.maps.build import build_pack
from pilotage.maps.draft import Product, drafting

KILLED_BUILD = """
import os, signal, sys
from pathlib import Path
from pilotage.maps.build import build_pack
from pilotage.service.weights import open_models

def progress(stage, done, total):
    if (stage, done) == ("Describing", 9):
        os.kill(os.getpid(), signal.SIGKILL)

imagery, dem, pack = map(Path, sys.argv[1:])
build_pack([imagery], pack, open_models(None), dem=dem, progress=progress, threads=2)
"""
STEPS = {f"step {n}": Product({f"part {n}": bytes([n + 1]) * 40}, b"note %d" % n) for n in range(3)}


def stop_at(wanted):
    def progress(stage, done, total):
        if (stage, done) == wanted:
            raise KeyboardInterrupt

    return progress


def test_a_killed_build_resumes_to_the_same_bytes(
    small_pack, shipped_models, tmp_path, monkeypatch
):
    imagery, dem, path = (
        small_pack.with_name("map.tif"),
        small_pack.with_name("dem.tif"),
        tmp_path / "a",
    )
    path.write_bytes(earlier := small_pack.read_bytes()[:5000])
    killed = subprocess.run([sys.executable, "-c", KILLED_BUILD, imagery, dem, path], check=False)
    assert killed.returncode == -signal.SIGKILL
    assert path.read_bytes() == earlier

    described, describe = [], features._describe_block
    monkeypatch.setattr(features, "_describe_block", lambda *a: described.append(a) or describe(*a))
    build_pack([imagery], path, shipped_models, dem=dem, threads=1)
    assert len(described) == 12 - 9
    assert path.read_bytes() == small_pack.read_bytes()
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("change", [None, "pixels", "source of a VRT", "terrain", "models"])
def test_only_an_unchanged_build_resumes(
    small_pack, shipped_models, other_models, tmp_path, caplog, write_raster, texture, change
):
    imagery = source = write_raster(tmp_path / "map.tif", texture(120, 120))
    if change == "source of a VRT":
        imagery = tmp_path / "map.vrt"
        rasterio.shutil.copy(source, imagery, driver="VRT")
    options = {"models": shipped_models, "progress": stop_at(("Reading imagery", 2)), "threads": 1}
    with pytest.raises(KeyboardInterrupt):
        build_pack([imagery], tmp_path / "a.pack", **options)

    if change == "models":
        options["models"] = other_models
    elif change == "terrain":
        options["dem"] = small_pack.with_name("dem.tif")
    elif change:  # as `cp -p` would leave it: the same size and date
        before = source.stat()
        write_raster(source, texture(120, 120, seed=1))
        os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(KeyboardInterrupt), caplog.at_level("INFO", "pilotage"):
        build_pack([imagery], tmp_path / "a.pack", **options)
    assert ("Resuming" in caplog.text) == (change is None)
    assert ("have changed" in caplog.text) == (change is not None)


@pytest.mark.parametrize("name", ["members", "journal"])
@pytest.mark.parametrize("tear", [lambda tail: b"", lambda tail: bytes(len(tail))])
def test_whatever_a_power_cut_tore_is_made_again(tmp_path, name, tear):
    def complete(draft):
        missing = [step for step in STEPS if step not in draft]
        for step in missing:
            draft.add(step, STEPS[step])
        assert [draft.note(step) for step in STEPS] == [each.note for each in STEPS.values()]
        return len(missing)

    with drafting(tmp_path / "whole", "recipe") as draft:
        complete(draft)
        shutil.copytree(tmp_path / "whole.partial", tmp_path / "saved")
    content, redone = (tmp_path / "saved" / name).read_bytes(), set()
    for cut in [*range(0, len(content), 11), len(content)]:
        folder = shutil.copytree(tmp_path / "saved", tmp_path / "a.partial")
        (folder / name).write_bytes(content[:cut] + tear(content[cut:]))
        with drafting(tmp_path / "a", "recipe") as draft:
            redone.add(complete(draft))
        assert (tmp_path / "a").read_bytes() == (tmp_path / "whole").read_bytes()
    assert redone == {0, 1, 2, 3}


def test_two_builds_do_not_share_a_draft(tmp_path):
    with drafting(tmp_path / "a", "recipe") as draft:
        draft.add("step 0", STEPS["step 0"])
        with pytest.raises(InputError, match="Another build"), drafting(tmp_path / "a", "other"):
            pass
    assert Archive.open(tmp_path / "a").read("part 0") == b"\x01" * 40


def test_a_full_disk_is_named(tmp_path):
    with (
        drafting(tmp_path / "a", "recipe") as draft,
        Path("/dev/full").open("wb", 0) as full,
        pytest.raises(InputError, match=r"No space left.*resume"),
    ):
        draft._append(full, b"block")


def test_a_cluster_builds_the_same_bytes(small_pack, shipped_models, tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path}
    with distributed.LocalCluster(n_workers=0, threads_per_worker=2, **local) as cluster:
        monkeypatch.setattr(workers, "_BATCHES_A_WORKER", 1)  # several blocks a task
        options = {"dem": small_pack.with_name("dem.tif"), "scheduler": cluster.scheduler_address}
        arguments = [small_pack.with_name("map.tif")], tmp_path / "a.pack", shipped_models
        with pytest.raises(InputError, match="has no workers"):
            build_pack(*arguments, **options)
        cluster.scale(1)
        cluster.wait_for_workers(1)
        with monkeypatch.context() as patch, pytest.raises(InputError, match="same version"):
            patch.setattr(workers, "_PACKAGE", tmp_path)
            build_pack(*arguments, **options)
        monkeypatch.setattr(features, "_networks", None)  # here, but not in the worker's process
        build_pack(*arguments, **options)
    assert (tmp_path / "a.pack").read_bytes() == small_pack.read_bytes()


def test_a_scheduler_that_does_not_answer_is_named(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(workers, "_CONNECT_TIMEOUT_S", 0.1)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(InputError, match="No Dask"), workers.open_workers(None, None, address):
            pass


def test_models_replaced_during_a_build_are_refused(small_pack, other_models, tmp_path):
    models = other_models.open(shutil.copytree(other_models.path, tmp_path / "models"))
    with models.files["matcher"].open("ab") as file:
        file.write(b"\x32\x05newer")
    with pytest.raises(InputError, match="not those that the build began with"):
        build_pack([small_pack.with_name("map.tif")], tmp_path / "a.pack", models)


def test_an_empty_member_outlasts_a_kill_straight_after_it(tmp_path):
    """Such as the mask of a block with no gaps."""
    with suppress(KeyboardInterrupt), drafting(tmp_path / "a.pack", "recipe") as draft:
        draft.add("block", Product({"colour": b"pixels", "valid": b""}))
        raise KeyboardInterrupt
    with drafting(tmp_path / "a.pack", "recipe") as draft:
        assert "block" in draft
        assert draft.archive.read("valid") == b""
