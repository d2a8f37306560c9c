import csv
import math

import numpy as np
import pytest
from pilotage.engines.errors import InputError
from pilotage.maps.geodesy import MapFrame
from pilotage.service.flightlog.folder import FlightWriter, read_flight
from pilotage.service.flightlog.replay import flight_frames, replay, write_fixes
from pilotage.service.flightlog.score import REAL, SIMULATED, Outcome, score, summary
from pilotage.service.localization.camera import Camera
from pilotage.service.localization.records import (
    Estimate,
    Observation,
    Place,
    Reason,
    Source,
    Status,
    Velocity,
)

FRAME = MapFrame(47.0, 8.0)
HERE = (47.0, 8.0)
LOST = Estimate(0.0, Status.NONE, reason=Reason.NO_MATCH)


def outcome(status, east_m, sigma_m, source=Source.TRACK, latency_ms=0.0, covariance=None):
    place = Place(*FRAME.to_geodetic(east_m, 0.0), sigma_m)
    covariance = np.eye(2) * sigma_m**2 if covariance is None else covariance
    reason = None if status is Status.FIX else Reason.NO_TEXTURE
    estimate = Estimate(1.5, status, place, covariance, Velocity(1, -2, 0.1), source, reason)
    return Outcome("a.jpg", estimate, HERE, latency_ms)


class Spy:
    def __init__(self):
        self.calls = []

    def reset(self):
        self.calls.append("reset")

    def process(self, observation):
        self.calls.append(observation)
        return LOST


def flight_with(path, times_s, gnss=()):
    with FlightWriter(path, Camera.from_hfov(64, 48, 80)) as writer:
        for index, time_s in enumerate(times_s):
            place = Place(10.0, 20.0, 1.0) if index in gnss else None
            writer.add(Observation(time_s, np.zeros((48, 64), np.uint8), None, None, place), HERE)
    return read_flight(path)


@pytest.mark.parametrize(
    ("rule", "status", "error_m", "sigma_m", "verdict"),
    [
        (REAL, Status.FIX, 34, 1, True),
        (REAL, Status.FIX, 36, 14, False),
        (REAL, Status.COASTING, 34, 1, True),
        (REAL, Status.COASTING, 36, 10, None),
        (REAL, Status.COASTING, 41, 10, False),
        (REAL, Status.COASTING, math.nan, 10, False),
        (SIMULATED, Status.FIX, 4.9, 0.1, True),
        (SIMULATED, Status.FIX, 7.9, 2, True),
        (SIMULATED, Status.FIX, 8.1, 2, False),
    ],
)
def test_right_and_wrong(rule, status, error_m, sigma_m, verdict):
    assert rule.verdict(outcome(status, error_m, sigma_m)) is verdict


def test_a_hand_worked_score():
    result = score(
        [
            Outcome("", LOST, HERE, 90),
            outcome(Status.FIX, 3, 2, Source.GRAPH, 70),
            outcome(Status.FIX, 4, 3, latency_ms=10, covariance=np.diag([1.0, 17.0])),
            outcome(Status.FIX, 40, 4, latency_ms=20),
            outcome(Status.COASTING, 10, 5, latency_ms=8),
            Outcome("", LOST, None, 80),
        ]
    )
    assert (result.frames, result.scored, result.fixes, result.coasting) == (6, 5, 3, 1)
    assert (result.first_fix_frame, result.wrong, result.median_sigma_m) == (2, 1, 3)
    assert (result.right_fix_share, result.right_position_share) == (2 / 5, 2 / 3)
    assert (result.median_error_m, result.rms_error_m) == pytest.approx((4, math.sqrt(1625 / 3)))
    assert result.inside_95_share == 1 / 3
    assert result.refusals == {"no_match": 2, "no_texture": 1}
    assert result.median_latency_ms == {"graph": 70, "no fix": 80, "track": 15}
    assert "right fixes      40.0% of frames" in summary(result)


def test_without_a_reference_nothing_is_called_right_or_wrong():
    text = summary(score([Outcome("", outcome(Status.FIX, 0, 1).estimate, None)]))
    assert "1 fix" in text
    assert "right" not in text
    assert "wrong" not in text


@pytest.mark.parametrize("independent", [False, True])
def test_the_localizer_gets_no_position_and_forgets_only_when_asked(tmp_path, independent):
    spy, flight = Spy(), flight_with(tmp_path, [0, 1], gnss=[0])
    outcomes = list(replay(spy, flight_frames(flight), independent=independent))
    seen = [call if call == "reset" else call.gnss for call in spy.calls]
    assert seen == (["reset", None] if independent else [None]) * 2
    assert [one.reference for one in outcomes] == [HERE, HERE]


@pytest.mark.parametrize(
    ("gnss", "latitudes"),
    [((), [47, 47, None, None]), ((1, 2, 3), [None, 10, None, None])],
)
def test_gnss_is_fed_for_a_time_from_the_first_frame(tmp_path, gnss, latitudes):
    frames = flight_frames(flight_with(tmp_path, [100, 101, 102, 50], gnss), gnss_until_s=2)
    assert [f.observation.gnss and f.observation.gnss.lat_deg for f in frames] == latitudes


def test_a_flight_that_cannot_serve_is_refused_before_any_work(tmp_path):
    flight = flight_with(tmp_path, [None])
    with pytest.raises(InputError, match="needs time_s"):
        flight_frames(flight, gnss_until_s=5)
    flight.rows[0].path.write_text("lost")
    with pytest.raises(InputError, match=r"No frame .* not a whole"):
        flight_frames(flight)


def test_fixes_have_the_promised_columns_and_no_formulas(tmp_path):
    path = tmp_path / "fixes.csv"
    write_fixes(path, [outcome(Status.FIX, 3, 2), Outcome('=RUN("a,b").jpg', LOST, HERE)])
    lines = path.read_text().splitlines()
    fix, lost = csv.DictReader(lines)
    assert lines[0].startswith("file,time_s,status,lat,lon,sigma_m,source,reason,latency_ms,")
    assert lines[1].startswith("a.jpg,1.5,fix,47.00000000,8.00003944,2.000,track,,0.00,")
    assert (fix["east_m_s"], fix["error_m"]) == ("-2.000", "3.00")
    assert lost["file"] == '\'=RUN("a,b").jpg'
    assert (lost["status"], lost["lat"], lost["reason"]) == ("none", "", "no_match")


def test_an_interrupted_write_leaves_the_earlier_fixes(tmp_path):
    def interrupted():
        yield outcome(Status.FIX, 3, 2)
        raise KeyboardInterrupt

    (tmp_path / "fixes.csv").write_text("earlier")
    with pytest.raises(KeyboardInterrupt):
        write_fixes(tmp_path / "fixes.csv", interrupted())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
