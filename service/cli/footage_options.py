"""The options and remarks that `locate` and `replay` share."""

import logging
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ...engines.errors import InputError
from .values import number_option, parse_position

if TYPE_CHECKING:
    from ...maps.pack import PackHeader
    from ..flightlog.score import Outcome
    from ..footage.given import Given
    from ..localization.records import Prior

_MAX_THREADS = 2

_log = logging.getLogger(__name__)

CameraOption = Annotated[
    Path | None,
    typer.Option(
        "--camera", metavar="FILE", help="A camera.json, or an OpenCV or ROS calibration."
    ),
]
HfovOption = Annotated[
    float | None, number_option("--hfov-deg", 4, 160, "The field of view across the picture.")
]
HeightOption = Annotated[
    float | None, number_option("--height-m", 2, 15_000, "The height above the ground, roughly.")
]
RollOption = Annotated[
    float | None, number_option("--roll-deg", -85, 85, "The view's tilt toward the picture's left.")
]
PitchOption = Annotated[
    float | None,
    number_option(
        "--pitch-deg",
        -90,
        90,
        "The view's tilt toward the picture's top. 0 is straight down: add 90 to a DJI gimbal's.",
    ),
]
YawOption = Annotated[
    float | None, number_option("--yaw-deg", -360, 360, "The true bearing of the picture's top.")
]
PriorOption = Annotated[
    str | None, typer.Option("--prior", metavar="LAT,LON,RADIUS_M", help="Where to look first.")
]


def read_given(
    camera_path: Path | None,
    hfov_deg: float | None,
    height_m: float | None,
    roll_deg: float | None,
    pitch_deg: float | None,
    yaw_deg: float | None,
) -> "Given":
    from ..flightlog.camera_file import read_camera
    from ..footage.given import Given

    camera = read_camera(camera_path) if camera_path else None
    return Given(camera, hfov_deg, height_m, roll_deg, pitch_deg, yaw_deg)


def read_prior(text: str | None) -> "Prior | None":
    from ..localization.records import Prior

    return None if text is None else Prior(*parse_position("--prior", text, "47.3977,8.5456,200"))


def make_folder(output: Path) -> None:
    if output.exists() and not output.is_dir():
        raise InputError(f"{output} is a file. Name a folder for the results with -o.")
    output.mkdir(parents=True, exist_ok=True)


def warn_if_off_map(pack: "PackHeader", outcomes: Iterable["Outcome"]) -> None:
    """The localizer never sees the reference, so it cannot tell the wrong map from a poor match."""
    unplaced = (one.reference for one in outcomes if one.reference and not one.estimate.place)
    if outside := [place for place in unplaced if not pack.covers(*pack.frame.to_grid(*place))]:
        _log.warning(
            "The footage's own GNSS puts %d of the refused pictures outside this map, the first "
            "at %.5f, %.5f. Build a map that covers the flight.",
            len(outside),
            *outside[0],
        )


def desk_threads() -> int:
    from ...maps.workers import usable_cores

    return min(usable_cores(), _MAX_THREADS)
