import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from pilotage.engines.errors import InputError
from pilotage.maps.synthetic import World, write_geotiff
from pilotage.service.cli.demo import demo
from pilotage.service.demo import flight
from pilotage.service.demo.scenery import read_scenery
from pilotage.service.demo.score import Score


def score(errors_m, sigmas_m):
    arrivals_s = 1 + 0.1 * np.arange(len(errors_m))
    return Score(arrivals_s, np.zeros((len(errors_m), 2)), *np.array([errors_m, sigmas_m]), 3.0)


def test_wrong_is_beyond_both_five_metres_and_four_sigma():
    assert score([4.9, 11, 13, np.nan], [0.1, 3, 3, 3]).wrong == 2


def test_a_feed_that_stops_early_shows_as_a_gap():
    assert score([1, 1, 1], [3, 3, 3]).figures()["Longest gap"] == "1800 ms"


@pytest.mark.parametrize(
    ("outcome", "message"),
    [
        (None, "no position"),
        (flight.Outcome(score([40], [3]), Path("demo.png"), Path("report.html")), "wrong"),
    ],
)
def test_the_demo_fails_without_a_right_position(monkeypatch, outcome, message):
    monkeypatch.setattr(flight, "fly_demo", lambda *_: outcome)
    with pytest.raises(SystemExit, match=message):
        demo()


def test_imagery_too_small_to_fly_over_is_refused(tmp_path):
    with pytest.raises(InputError, match="too little to fly over"):
        read_scenery(write_geotiff(World(1), tmp_path / "small.tif", 100))


def test_the_whole_demo_runs_without_pytorch(tmp_path):
    program = "import sys; sys.modules['torch'] = None; "
    program += "from pilotage.service.cli.main import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", program, "demo"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "Wrong positions     0" in done.stdout
    assert cv2.imread(str(tmp_path / "pilotage-demo/demo.png")).std() > 10
    report = (tmp_path / "pilotage-demo/report.html").read_text()
    assert "No position was wrong" in report
    assert "patches agree" in report
