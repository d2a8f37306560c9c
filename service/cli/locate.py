"""`pilotage locate`: where each photo was taken from."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ...engines.errors import InputError
from . import footage_options as shared
from .options import JsonOption, MapOption, ModelsOption, progress_bars

if TYPE_CHECKING:
    from ..flightlog.score import Outcome
    from ..footage.finder import Finder

_COLUMNS = {  # the key of each, with its heading and its format
    "file": ("photo", "{}"),
    "status": ("status", "{}"),
    "lat": ("latitude", "{:.6f}"),
    "lon": ("longitude", "{:.6f}"),
    "sigma_m": ("sigma", "{:.1f} m"),
    "heading_deg": ("heading", "{:.0f}"),
    "above_ground_m": ("height", "{:.0f} m"),
    "error_m": ("from geotag", "{:.1f} m"),
    "reason": ("reason", "{}"),
    "notes": ("notes", "{}"),
}

_log = logging.getLogger(__name__)


def locate(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PHOTO...", help="Photos, or folders of them.")
    ],
    map_path: MapOption,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="DIR",
            help="Write a picture of each match there, and CSV, GeoJSON, GPX and KML.",
        ),
    ] = None,
    as_json: JsonOption = False,
    as_geojson: Annotated[bool, typer.Option("--geojson", help="Print GeoJSON.")] = False,
    camera_path: shared.CameraOption = None,
    hfov_deg: shared.HfovOption = None,
    height_m: shared.HeightOption = None,
    roll_deg: shared.RollOption = None,
    pitch_deg: shared.PitchOption = None,
    yaw_deg: shared.YawOption = None,
    prior: shared.PriorOption = None,
    models_path: ModelsOption = None,
) -> None:
    """Find where photos were taken from, each by itself. A geotag only measures the error."""
    from ...maps.pack import MapPack
    from ..flightlog.exports import geojson, properties, write_exports
    from ..footage.album import locate_album, read_album
    from ..footage.finder import Finder
    from ..footage.photos import find_photos
    from ..weights import open_models

    if as_json and as_geojson:
        raise InputError("Only one of --json and --geojson can be printed. -o writes GeoJSON too.")
    start = shared.read_prior(prior)
    given = shared.read_given(camera_path, hfov_deg, height_m, roll_deg, pitch_deg, yaw_deg)
    entries = read_album(find_photos(paths), given)

    outcomes, rows, problems, pictures = [], [], list[str](), set[str]()
    with MapPack.open(map_path) as pack, progress_bars() as progress:
        finder = Finder(pack, open_models(models_path), None, start, shared.desk_threads())
        if output:
            shared.make_folder(output)
        located = locate_album(finder, entries, problems.append, follow=False)
        for entry, outcome in zip(entries, located, strict=True):
            picture = _draw(finder, output, entry.name, pictures) if output else None
            notes = entry.photo.notes if entry.photo else []
            outcomes.append(outcome)
            rows.append(properties(outcome) | {"notes": notes, "picture": picture})
            if len(entries) > 1:
                progress("Locating", len(outcomes), len(entries))
    if len(problems) == len(entries):
        raise InputError(problems[0])
    if output:
        write_exports(output, outcomes, "Photos", joined=False)

    if as_json or as_geojson:
        print(json.dumps(rows if as_json else geojson(outcomes), indent=2))
    else:
        print(_table(rows))
    for problem in problems:
        _log.warning("%s", problem)
    shared.warn_if_off_map(pack, outcomes)
    _advise(outcomes, cropped=any(entry.photo and entry.photo.uncropped for entry in entries))
    if output:
        _log.info("Wrote the pictures and positions to %s.", output)
    elif not (as_json or as_geojson):
        _log.info("Add -o DIR for a picture of each match.")


def _draw(finder: "Finder", folder: Path, name: str, taken: set[str]) -> str | None:
    """Two cards both hold a DJI_0001.JPG, so a name that is taken gets a number."""
    import cv2

    from ..footage.photos import MATCH_SUFFIX
    from ..pictures.match import draw_match

    if (explanation := finder.explain_later()()) is None:
        return None
    stem = Path(name).stem[:50]
    stem += f"-{len(taken) + 1}" if stem.lower() in taken else ""
    taken.add(stem.lower())
    path = folder / f"{stem}{MATCH_SUFFIX}"
    path.write_bytes(cv2.imencode(".jpg", draw_match(explanation))[1].tobytes())
    return str(path)


def _table(rows: Sequence[dict[str, object]]) -> str:
    """Columns with nothing in them are left out."""
    columns = []
    for key, (heading, form) in _COLUMNS.items():
        values = [", ".join(one) if isinstance(one := row[key], list) else one for row in rows]
        cells = ["" if value is None else form.format(value) for value in values]
        if any(cells):
            width = max(map(len, [heading, *cells]))
            align = str.ljust if form == "{}" else str.rjust
            columns.append([align(cell, width) for cell in (heading, *cells)])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def _advise(outcomes: Sequence["Outcome"], cropped: bool) -> None:
    from ..localization.records import Reason

    for reason in dict.fromkeys(outcome.estimate.reason for outcome in outcomes):
        if reason is Reason.UNCERTAIN and cropped:
            _log.info(
                "uncertain: A crop hides where the lens pointed. Use the original, or give "
                "--hfov-deg if it was cut from the middle."
            )
        elif reason not in (None, Reason.BAD_FRAME):
            from ..report.advice import ADVICE

            _log.info("%s: %s %s", reason.value, *ADVICE[reason])
