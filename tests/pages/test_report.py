import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from pilotage.maps.geodesy import Bounds, MapFrame
from pilotage.maps.synthetic import Season, World
from pilotage.service.flightlog.ground import Ground
from pilotage.service.flightlog.replay import Frame, replay
from pilotage.service.flightlog.score import REAL, Outcome
from pilotage.service.flightlog.simulation import simulate_flight
from pilotage.service.flightlog.trajectory import Plan
from pilotage.service.localization.camera import Camera
from pilotage.service.localization.localizer import Localizer
from pilotage.service.localization.records import Estimate, Place, Reason, Source, Status
from pilotage.service.pictures.drawing import INK
from pilotage.service.pictures.map_view import MapView
from pilotage.service.pictures.match import draw_match, draw_panels
from pilotage.service.report.advice import ADVICE
from pilotage.service.report.charts import Timeline
from pilotage.service.report.columns import Columns
from pilotage.service.report.report import Report
from pilotage.service.report.track import draw_track
from pilotage.service.weights import open_models

CAMERA = Camera.from_hfov(320, 240, 75)


@pytest.fixture(scope="module")
def frames(pack, markup):
    """Eastward over the map, with the lens covered for the sixth frame."""
    seen = World(1).render(-170, 130, 570, 430, 0.6, Season.AUTUMN).bgr
    ground, plan = Ground(seen, 0.6, -170, 130, pack.frame), Plan([(-60, 0), (60, 0)], 100.0)
    flown = [
        Frame(observation, truth.reference, f"</script>{markup}\udcff.jpg")
        for truth, observation in simulate_flight(ground, CAMERA, plan, rate_hz=1.0)
    ]
    covered = replace(flown[5].observation, image=np.zeros((240, 320), np.uint8))
    flown[5] = replace(flown[5], observation=covered)
    return flown


@pytest.fixture(scope="module")
def localizer(pack):
    return Localizer(pack, CAMERA, open_models(None))


def gathered(localizer, outcomes):
    report = Report(localizer)
    for outcome in outcomes:
        report.add(outcome)
    return report


def written(pack, outcomes, path):
    """Of made-up outcomes, with no frame to look at."""
    blind = SimpleNamespace(pack=pack, explain_later=lambda: lambda: None)
    gathered(blind, outcomes).write(path / "report.html", title="made up")
    return path / "report.html"


def fix(pack, time_s, east_m, north_m, miss_m=1.0):
    place = Place(*pack.frame.to_geodetic(east_m + miss_m, north_m), 3.0)
    return Outcome(
        "",
        Estimate(time_s, Status.FIX, place, source=Source.TRACK),
        pack.frame.to_geodetic(east_m, north_m),
    )


def numbers(path):
    return np.array(re.findall(r"-?[\d.]+", path), float)


def test_a_flights_report_in_a_browser(localizer, frames, browser, markup, tmp_path):
    localizer.reset()
    report = gathered(localizer, replay(localizer, frames))
    report.write(tmp_path / "report.html", title=markup, facts={"Remark": markup})
    browser.open((tmp_path / "report.html").as_uri())

    assert browser.text("h1") == markup
    assert browser.text(".credit") == f"© {markup}"
    assert f"{len(frames) - 1} of {len(frames)} frames were proved" in browser.text(".verdict")
    assert ADVICE[Reason.NO_TEXTURE].cure in browser.text("#refusals")
    for words in ("The first fix", "landmarks and their graph", "no. 1 is", "patches agree"):
        assert words in browser.text("article")
    assert "Mount pitch" in browser.text(".biases")
    assert browser.ask("performance.getEntriesByType('resource').length") == 0

    middle = browser.ask(
        "(p => (p.scrollIntoView(), p.getBoundingClientRect()))(document.querySelector('.plot'))"
    )
    pointing = {"type": "mouseMoved", "x": middle["x"] + 5, "y": middle["y"] + 50}
    browser.driver.execute_cdp_cmd("Input.dispatchMouseEvent", pointing)
    assert "frame 1 · " in browser.text("#reading")
    assert markup[-30:] in browser.text("#reading")
    browser.assert_sound()


def test_the_report_changes_no_fix_and_explains_nothing_in_flight(localizer, frames, monkeypatch):
    localizer.reset()
    alone = [outcome.estimate.place for outcome in replay(localizer, frames[:4])]
    localizer.reset()
    monkeypatch.setattr("pilotage.service.localization.localizer.explain", lambda *_, **__: 1 / 0)
    report = gathered(localizer, replay(localizer, frames[:4]))
    assert [outcome.estimate.place for outcome in report.outcomes] == alone
    assert all(alone)


def test_a_match_is_drawn_with_or_without_a_position(localizer, frames):
    localizer.locate(frames[0].observation)
    explanation = localizer.explain_later()()
    one, marked = explanation.landmarks.select([0]), np.zeros_like(explanation.map_bgr)
    x_px, y_px = one.boxes_px[0, :2].astype(int)
    marked[y_px, x_px, 1] = 255
    view, _, ground, _ = draw_panels(replace(explanation, landmarks=one, map_bgr=marked))
    centre_px = np.argwhere((view.picture == 255).all(axis=2)).mean(axis=0)
    mark_px = np.argwhere(ground.picture[..., 1] > ground.picture[..., 0]).mean(axis=0)
    assert centre_px == pytest.approx(mark_px, abs=1.5)

    lost = replace(explanation, centre_m=None, map_bgr=None)
    assert 2 * len(draw_match(lost)) == len(draw_match(explanation))


@pytest.mark.parametrize("gsd_m", [0.3, 0.6, 2.0])
@pytest.mark.parametrize("origin_shift_deg", [0.0, 0.05])
def test_the_maps_picture_lies_where_its_pixels_say(pack, gsd_m, origin_shift_deg):
    frame = MapFrame(pack.frame.origin_lat_deg + origin_shift_deg, pack.frame.origin_lon_deg)
    east_m, north_m = frame.to_grid(pack.frame.origin_lat_deg, pack.frame.origin_lon_deg)
    side_px = round(240 / gsd_m)
    bounds = Bounds(east_m - 120, north_m - 120, east_m + 120, north_m + 120)
    picture = MapView.showing(frame, bounds, side_px, side_px).draw([pack])
    truth = pack.levels[0].imagery(-200, -200, 400, 400)[0]
    drawn, wanted = (
        cv2.resize(image, (120, 120), interpolation=cv2.INTER_AREA) for image in (picture, truth)
    )
    greens = (image[..., 1].astype(float) for image in (drawn, wanted))
    shift_px, likeness = cv2.phaseCorrelate(*greens)
    assert np.hypot(*shift_px) < 0.2 < likeness
    assert cv2.absdiff(drawn, wanted).mean() < 6
    assert (picture == INK).all(axis=2).sum() < side_px / 10  # no seam between blocks


def test_with_no_fix_it_says_why_and_notices_the_wrong_map(pack, browser, tmp_path):
    refused = Estimate(None, Status.NONE, reason=Reason.NO_MATCH)
    swapped = pack.frame.origin_lon_deg, pack.frame.origin_lat_deg
    browser.open(written(pack, [Outcome("a.jpg", refused, swapped)], tmp_path).as_uri())
    assert re.search(
        r"No frame was proved.* lies [\d,]+ km from this map", browser.text(".verdict")
    )
    assert ADVICE[Reason.NO_MATCH].cure in browser.text("#refusals")
    browser.assert_sound()


def test_with_no_reference_it_claims_no_accuracy(pack, tmp_path):
    outcomes = [replace(fix(pack, second, second, 0), reference=None) for second in range(5)]
    page = written(pack, outcomes, tmp_path).read_text()
    assert "no reference to check them by" in page
    assert not re.search(r"Median error|Wrong positions|No position was wrong|\bnan\b ", page)


def test_the_track_is_drawn_where_it_was_flown_despite_a_wild_reference(pack):
    outcomes = [fix(pack, 0, -50, 20), fix(pack, 1, 50, -20), fix(pack, 2, 0, 0, miss_m=0)]
    outcomes[2] = replace(outcomes[2], reference=(0.0, 0.0))
    track = draw_track(Columns(outcomes, REAL), [pack])
    view = track.view
    assert view.gsd_m < 1
    drawn_m = numbers(track.reference)[:4].reshape(2, 2) * (view.gsd_m, -view.gsd_m)
    corner_m = view.west_m, view.north_m
    assert drawn_m + corner_m == pytest.approx(np.array([(-50, 20), (50, -20)]), abs=0.05)


def test_a_long_flight_stays_small_and_still_shows_its_one_wrong_fix(pack, tmp_path):
    points_m = np.random.default_rng(0).uniform(-150, 150, (12_000, 2)).tolist()
    outcomes = [fix(pack, index / 30, *point_m) for index, point_m in enumerate(points_m)]
    outcomes[7001] = fix(pack, 7001 / 30, 0, 0, miss_m=140)
    page = written(pack, outcomes, tmp_path).read_text()
    assert len(re.sub(r"base64,[^\"]+", "", page)) < 220_000
    for sign in ("1 position is wrong", 'id="path-wrong"', '<path class="wrong"', "up to 140"):
        assert sign in page


def test_a_chart_keeps_each_extreme_and_each_gap():
    timeline, values = Timeline(np.arange(100_000) / 30), np.full(100_000, 2.0)
    values[[123, 77_777]], values[40_000:60_000] = (0.0, 4.0), np.nan
    line = timeline.chart({"error": values}, 1).lines["error"]
    assert line.spread == "M0.0 50V100M776.0 0V50"
    assert line.path.count("M") == 2
    assert len(line.path) < 6000


@pytest.mark.parametrize("times_s", [[5], [0, np.nan, 2], [0, 1, 1], [9, 10, 3], [0, 1, 5000]])
def test_frames_go_by_number_when_the_clock_will_not_do(times_s):
    timeline = Timeline(np.array(times_s, float))
    assert timeline.label(0) == "frame 1"
    assert len(set(timeline.x)) == len(times_s)


def test_the_manual_gives_every_reasons_advice_word_for_word():
    manual = (Path(__file__).parents[2] / "docs/troubleshooting.md").read_text()
    for reason in Reason:
        assert f"| `{reason.value}` | {' | '.join(ADVICE[reason])} |" in manual
