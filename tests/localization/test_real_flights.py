"""Real frames through the command. The benchmarks hold the full figures; these guard them."""

import csv
import subprocess
import sys
from functools import cache

import pytest


def pilotage(*arguments):
    command = "from pilotage.service.cli.main import main; main()"
    subprocess.run([sys.executable, "-c", command, *map(str, arguments)], check=True)


@pytest.fixture(scope="module")
def replay(data_dir, tmp_path_factory):
    flights, folder = data_dir / "flights", tmp_path_factory.mktemp("real")

    @cache
    def pack(name):
        dem = flights / name / "dem.tif"
        terrain = ["--dem", dem] if dem.exists() else []
        pilotage(
            "map", "build", flights / name / "map.tif", "-o", folder / f"{name}.pack", *terrain
        )
        return folder / f"{name}.pack"

    def run(name, *options, on=None, every=1):
        """The errors of the fixes in metres, and the number of frames."""
        flight = tmp_path_factory.mktemp(name)
        for entry in ("frames", "camera.json"):
            (flight / entry).symlink_to(flights / name / entry)
        header, *lines = (flights / name / "frames.csv").read_text().splitlines()
        (flight / "frames.csv").write_text("\n".join([header, *lines[::every]]))
        pilotage("replay", flight, "--map", pack(on or name), "-o", flight / "out", *options)
        with (flight / "out/fixes.csv").open() as file:
            rows = list(csv.DictReader(file))
        return [float(row["error_m"]) for row in rows if row["status"] == "fix"], len(rows)

    return run


@pytest.mark.parametrize(
    ("name", "options", "every", "share", "within_m"),
    [
        ("arroio", [], 1, 0.95, 35),
        ("arroio", ["--independent"], 5, 0.7, 35),
        ("arroio", ["--independent", "--proposer", "graph"], 5, 0.65, 35),
        ("arroio", ["--independent", "--proposer", "qatm"], 5, 0.5, 35),
        ("ariel", [], 1, 0.9, 35),
        ("baviaanskloof", [], 1, 1.0, 35),
        ("ortholoc", [], 1, 1.0, 2),
    ],
)
def test_right_fixes_and_no_wrong_one(replay, name, options, every, share, within_m):
    errors_m, frames = replay(name, *options, every=every)
    assert len(errors_m) >= share * frames
    assert max(errors_m) < within_m


def test_another_places_map_gives_no_fix(replay):
    assert replay("arroio", on="ariel", every=3) == ([], 120)
