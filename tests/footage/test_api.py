import math
import re
from pathlib import Path

import pytest
from pilotage.maps.geodesy import distance_m
from pilotage.service import api
from pilotage.service.flightlog.folder import FlightWriter
from pilotage.service.footage.ahead import ahead

from ..localization.conftest import CAMERA
from .writers import dji_xmp, write_photo

PAGE = (Path(__file__).parents[2] / "docs/api.md").read_text(encoding="utf-8")


def test_the_examples_run_as_written(town, gimbal_flight, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("area.pack").symlink_to(town.pack.path)
    with FlightWriter(Path("flight"), CAMERA) as writer:
        for _, seen in gimbal_flight[:4]:
            writer.add(seen)
    truth, seen = gimbal_flight[3]
    write_photo(Path("DJI_0042.JPG"), seen.image, dji_xmp(seen), FocalLengthIn35mmFilm=21)

    printed = []
    for example in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL):
        exec(example, {})
        printed.append(capsys.readouterr().out.splitlines()[-1])
    frames, photo, error = printed
    assert frames.startswith("fix ")
    for numbers in frames.split()[1:3], photo.split()[:2]:
        assert distance_m(*map(float, numbers), *truth.reference) < 5
    assert "does not say what lens took it" in error


def test_missing_readings_are_refusals_and_a_bad_map_an_error(town, gimbal_flight, tmp_path):
    image, level = gimbal_flight[0][1].image, {"roll_deg": 0, "pitch_deg": 0}
    with api.Map(str(town.pack.path)) as area:
        update = area.tracker(CAMERA).update
        reasons = [
            update(image, time_s=0, height_m=float("nan"), **level).reason,
            update(image[1:], time_s=1, height_m=100, datum="takeoff", **level).reason,
            update(image, time_s=2, height_m=100, roll_deg=None, pitch_deg=0).reason,
        ]
        for wrong in {"hfov_deg": 0}, {"hfov_deg": 1.4}, {"hfov_deg": 200}, {"roll_deg": math.inf}:
            with pytest.raises(api.InputError, match=r"out of range|not a number"):
                area.locate("any.jpg", **wrong)
    assert reasons == [api.Reason.NO_HEIGHT, api.Reason.BAD_FRAME, api.Reason.NO_ATTITUDE]
    (tmp_path / "text.pack").write_text("no map")
    with pytest.raises(api.InputError):
        api.Map(tmp_path / "text.pack")


def test_decoding_ahead_keeps_the_order_and_the_errors():
    def failing():
        yield from range(9)
        raise OSError("gone")

    items = ahead(failing())
    assert [next(items) for _ in range(9)] == list(range(9))
    with pytest.raises(OSError, match="gone"):
        next(items)
