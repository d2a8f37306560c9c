from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pilotage.engines.errors import InputError
from pilotage.service.footage.subtitles import Cue, read_subtitles
from pilotage.service.localization.records import Attitude, Datum, Height, Observation

from ..localization.conftest import CAMERA
from .writers import SUBTITLES, equivalent_mm, subtitles, write_video

HERE = (-29.397885, -51.940347)
SEEN = Observation(3661.5, None, Attitude(0, 30, 250), Height(85.5, Datum.TAKEOFF))
PLAIN = Cue(3661.5, HERE, 85.5, None, None, None, None, 1.0)
EXPECTED = {
    "phantom": PLAIN,
    "matrice": PLAIN,
    "mini": PLAIN,
    "rtk": replace(PLAIN, gimbal=(0, -60, -110), heading_deg=-110),
    "air": replace(PLAIN, above_takeoff_m=None, altitude_m=497.5, equivalent_mm=24),
    "enterprise": replace(PLAIN, altitude_m=497.5, gimbal=(0, -60, -110), equivalent_mm=24),
}


def film(folder, dialect, frames):
    pairs = [(truth.reference, seen) for truth, seen in frames]
    (folder / "DJI_0001.SRT").write_text(subtitles(dialect, pairs, equivalent_mm(CAMERA)))
    return write_video(folder / "DJI_0001.mp4", [seen.image for _, seen in frames], 1)


@pytest.mark.parametrize("dialect", SUBTITLES)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_each_dialect(tmp_path, dialect, encoding):
    path = tmp_path / "a.srt"
    path.write_text(subtitles(dialect, [(HERE, SEEN)], 24), encoding, newline="\r\n")
    assert read_subtitles(path, (-29.0, -52.0)) == [EXPECTED[dialect]]


def test_hemispheres_zoom_and_no_fix(tmp_path):
    path = tmp_path / "a.srt"
    path.write_text(
        "1\n00:00:00,000 --> 00:00:01,000\nGPS(W: 97.1095, N: 32.5937, 174.21m)\n\n"
        "2\n00:00:01,000 --> 00:00:02,000\n[focal_len: 162.00] [dzoom_ratio: 20000, delta:0] "
        "[latitude: 0.000000] [longitude: 0.000000]\n\n"
        "3\n00:00:02,000 --> 00:00:03,000\n[rel_alt: 1"
    )
    sided, zoomed = read_subtitles(path, (30.0, -100.0))
    assert sided.position == (32.5937, -97.1095)
    assert (zoomed.position, zoomed.equivalent_mm, zoomed.zoom) == (None, 162, 2)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    st.sampled_from(list(SUBTITLES)), st.integers(0, 400), st.text("()[]:,.-+ 09e\n", max_size=6)
)
def test_damage_is_read_past_or_refused(tmp_path_factory, dialect, at, junk):
    path, text = tmp_path_factory.getbasetemp() / "a.srt", subtitles(dialect, [(HERE, SEEN)], 24)
    path.write_text(text[:at] + junk + text[at + 3 :])
    try:
        assert len(read_subtitles(path, HERE)) == 1
    except InputError as error:
        assert "neither heights nor positions" in str(error)


def test_a_video_with_its_gimbal_s_angles(replayed, gimbal_flight, tmp_path):
    result = replayed(film(tmp_path, "enterprise", gimbal_flight))
    assert len(result.rows) == len(gimbal_flight)
    assert result.fix_share > 0.9
    assert max(result.errors_m) < 5


def test_a_gimbal_that_nothing_records_is_followed_as_it_moves(replayed, town, tmp_path):
    leg, pitches_deg = [(-120.0, -20.0), (-10.0, -10.0)], [0] * 5 + [12, 24] + [36] * 3
    flights = {p: town.frames(leg, plan={"camera_pitch_deg": p}) for p in set(pitches_deg)}
    frames = [flights[pitch_deg][index] for index, pitch_deg in enumerate(pitches_deg)]
    result = replayed(film(tmp_path, "air", frames))
    assert "Height: not recorded" in result.log
    assert result.fix_share > 0.8
    assert max(result.errors_m) < 15
    assert result.rows[4]["source"] == "track"
    assert float(result.rows[-1]["mount_pitch_deg"]) == pytest.approx(36, abs=4)


def test_a_false_pitch_gives_no_positions(replayed, oblique_flight, tmp_path):
    result = replayed(
        film(tmp_path, "rtk", oblique_flight[:3]), "--hfov-deg", 80, "--pitch-deg", 13
    )
    assert "degrees from what is stated" in result.log
    assert [row["lat"] for row in result.rows] == [""] * 3


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("DJI_0001.SRT", [], "Name the video"),
        ("DJI_0001.mp4", ["--mount", "fixed"], "autopilot's log"),
        ("DJI_0001.mp4", ["--log", "missing.srt"], "Cannot read"),
        ("bare.avi", [], "has no .srt"),
        ("cut.mp4", [], "cannot be read as a video"),
    ],
)
def test_a_bad_video_or_option_writes_nothing(
    replayed, gimbal_flight, tmp_path, name, options, message
):
    video = film(tmp_path, "mini", gimbal_flight[:2])
    (tmp_path / "cut.mp4").write_bytes(video.read_bytes()[:5000])
    write_video(tmp_path / "bare.avi", [gimbal_flight[0][1].image], 1)
    assert message in replayed(tmp_path / name, *options).log
    assert not (tmp_path / "out").exists()
