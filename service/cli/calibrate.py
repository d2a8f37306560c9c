"""`pilotage calibrate`: the lens from a printed board, the mount and the delay from a flight."""

import logging
from enum import Enum
from pathlib import Path
from typing import Annotated, Literal

import typer

from ...engines.errors import InputError
from .options import progress_bars
from .values import number_option, parse_size

app = typer.Typer(no_args_is_help=True, help="Measure the lens, the mount and the camera's delay.")

_log = logging.getLogger(__name__)

_TILT_CURE = "Record full yaw turns, one each way; on a gimbal, looking straight down."
_CURES = {
    "roll_deg": _TILT_CURE,
    "pitch_deg": _TILT_CURE,
    "yaw_deg": "Record brisk rocking in roll and pitch. On a gimbal, leave it as it is.",
    "delay_ms": "Record turns that start and stop sharply.",
}


class LensModel(str, Enum):
    PINHOLE = "pinhole"
    FISHEYE = "fisheye"


_MODELS: dict[LensModel | None, Literal["pinhole", "fisheye"]] = {
    LensModel.PINHOLE: "pinhole",
    LensModel.FISHEYE: "fisheye",
}


@app.command()
def board(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="A new PNG file.")
    ] = Path("board.png"),
) -> None:
    """Write the board to print, or to show on a flat screen."""
    import cv2

    from ..calibration.board import draw_board

    if output.suffix.lower() != ".png":
        raise InputError(f"The board is a PNG picture. Write -o {output.stem or 'board'}.png.")
    _require_new(output)
    output.write_bytes(cv2.imencode(".png", draw_board())[1].tobytes())
    print(f"Wrote {output}. Print it at any size, keeping its shape, and glue it to a flat plate.")


@app.command()
def lens(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[PICTURE|FOLDER|VIDEO]...", help="Of the board."),
    ] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="A new camera file.")
    ] = Path("camera.json"),
    source: Annotated[
        str | None, typer.Option("--source", metavar="SOURCE", help="Film it with this camera.")
    ] = None,
    size: Annotated[
        str, typer.Option(metavar="WxH", help="The picture size to ask of --source.")
    ] = "1280x720",
    seconds: Annotated[float, number_option("--seconds", 1, 600, "How long to film.")] = 45,
    model: Annotated[
        LensModel | None, typer.Option(case_sensitive=False, help="Else whichever fits.")
    ] = None,
) -> None:
    """Measure the lens from the board. Give pictures, a video or the camera itself."""
    from ..calibration.board import find_board
    from ..calibration.lens import calibrate_lens
    from ..calibration.pictures import live_pictures, stored_pictures
    from ..flightlog.camera_file import write_camera

    if bool(paths) == bool(source):
        raise InputError("Name either pictures or a video of the board, or a camera with --source.")
    asked_px = parse_size(size, 10, 9999)
    _require_new(output)
    pictures = stored_pictures(paths or [])
    if source:
        _log.info("For %.0f s, move the board slowly into every corner, tilting it.", seconds)
        pictures = live_pictures(source, asked_px, seconds)

    sightings, size_px = [], None
    with progress_bars() as report:
        for count, (name, image) in enumerate(pictures, 1):
            its_px = image.shape[1], image.shape[0]
            if its_px != (size_px := size_px or its_px):
                raise InputError(
                    f"{name} is {its_px[0]}x{its_px[1]}, and the pictures before it "
                    f"{size_px[0]}x{size_px[1]}. Use only those of the size that you fly with."
                )
            if sighting := find_board(image):
                sightings.append(sighting)
            report("Pictures that show the board", len(sightings), count)
    if size_px is None:
        raise InputError(
            "There was no picture to read. Name JPEG or PNG files, or mend the camera."
        )
    result = calibrate_lens(sightings, size_px, _MODELS.get(model))
    camera = result.camera
    write_camera(output, camera)
    print(f"lens        {camera.model}, {size_px[0]}x{size_px[1]}, focal {camera.fx_px:.1f} px")
    print(f"fit         {result.error_px:.2f} px over {result.views} views")
    print(f"certainty   {result.sigma_deg:.2f} degrees at the worst pixel, one sigma")
    _log.info("Wrote %s.", output)


@app.command()
def mount(
    recording: Annotated[
        Path, typer.Argument(metavar="RECORDING", help="A flight with yaw turns and rocking.")
    ],
) -> None:
    """Measure the mount's angles and the camera's delay. It prints them as settings."""
    from ..calibration.mount import calibrate_mount
    from ..flightlog.flown import NOTE_NAME, Setup, read_note
    from ..flightlog.folder import read_flight

    flight, note = read_flight(recording), read_note(recording)
    with progress_bars() as report:
        result = calibrate_mount(flight, note.setup if note else Setup(), report)
    if note is None:
        _log.warning("With no %s, these values assume that the flight had zeros.", NOTE_NAME)
    print(f"# From {result.pairs} pairs of frames. Change these settings in the configuration.")
    for section, keys in ("camera", ["delay_ms"]), ("mount", ["roll_deg", "pitch_deg", "yaw_deg"]):
        print(f"[{section}]")
        for key in keys:
            measured = getattr(result, key)
            if not measured.is_known:
                print(f"# This flight does not show {key}. {_CURES[key]}")
                continue
            value, remark = measured.value, f"sigma {measured.sigma:.2f}"
            if key == "delay_ms" and value < 0:  # the autopilot's attitude is the later of the two
                value, remark = 0.0, f"measured {value:.1f}, {remark}"
            print(f"{key} = {value:.2f}  # {remark}")


def _require_new(path: Path) -> None:
    if path.exists():
        raise InputError(f"{path} already exists. Remove it, or name another file with -o.")
    path.parent.mkdir(parents=True, exist_ok=True)
