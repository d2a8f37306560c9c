"""`pilotage evaluate heatmap`: a picture of what drove a match."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ...engines.errors import InputError
from .detector import DetectorName
from .options import ModelsOption

if TYPE_CHECKING:
    from ...engines.arrays import Image, Mask
    from ...engines.model_folder import ModelFolder

    Match = tuple[Image, Mask, Image, ModelFolder]  # seen in grey, where it is valid, and the map

_FRAMES_BEFORE = 10  # enough for a track to carry a frame that is too plain to be found alone
_TILE_PX = 384

_log = logging.getLogger(__name__)


def heat_map(
    seen: Annotated[
        Path,
        typer.Argument(metavar="SEEN", exists=True, help="A flight folder, or a drone's picture."),
    ],
    on_map: Annotated[
        Path,
        typer.Option(
            "--map",
            metavar="MAP",
            exists=True,
            dir_okay=False,
            help="The flight's map pack, or a satellite picture of the same place.",
        ),
    ],
    output: Annotated[
        Path, typer.Option("-o", "--output", dir_okay=False, help="The PNG or JPEG to write.")
    ],
    frame: Annotated[int, typer.Option(min=1, help="Which of the flight's frames, from 1.")] = 1,
    detector: Annotated[
        DetectorName, typer.Option(help="For two pictures; a pack names its own.")
    ] = DetectorName.YOLOV8,
    models: ModelsOption = None,
) -> None:
    """Draw which parts of a frame and of the map made the graph network match them."""
    import cv2

    from ...models.evaluation.heat import match_heat
    from ..pictures.heat import draw_heat
    from ..weights import open_models

    if output.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise InputError(f"{output} is not the name of a picture. End it with .png or .jpg.")
    if output.exists() and (output.samefile(seen) or output.samefile(on_map)):
        raise InputError(f"{output} is one of the inputs. Name another file to write.")
    grey, valid, map_bgr, used = (
        _frame_on_pack(seen, frame, on_map, open_models(models))
        if seen.is_dir()
        else _picture_on_picture(seen, on_map, open_models(models, detector.value))
    )
    map_grey = cv2.cvtColor(map_bgr, cv2.COLOR_BGR2GRAY)
    heat = match_heat(grey, valid, map_grey, used)
    picture = draw_heat(
        valid, (grey, heat.seen, heat.seen_landmarks), (map_grey, heat.on_map, heat.map_landmarks)
    )
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_bytes(cv2.imencode(output.suffix, picture)[1].tobytes())
    print(f"Mean inner product of the windows: {heat.similarity:.2f}")
    _log.info("Wrote %s.", output)


def _frame_on_pack(folder: Path, number: int, path: Path, models: "ModelFolder") -> "Match":
    from ...maps.pack import MapPack
    from ..flightlog.folder import read_flight
    from ..localization.localizer import Localizer

    flight = read_flight(folder)
    if number > len(flight.rows):
        raise InputError(f"{folder} has {len(flight.rows)} frames. Give a --frame up to that.")
    with MapPack.open(path) as pack:
        localizer = Localizer(pack, flight.camera, models)
        for row in flight.rows[max(number - 1 - _FRAMES_BEFORE, 0) : number]:
            estimate = localizer.process(row.observation())
        explanation = localizer.explain_later()()
        if explanation is None or explanation.map_bgr is None:
            reason = estimate.reason.value if estimate.reason else "no position"
            raise InputError(
                f"Frame {number} was not placed on the map ({reason}), so there is no match to "
                "draw. Give a --frame that `pilotage replay` fixes."
            )
        return explanation.grey, explanation.valid, explanation.map_bgr, pack.require_models(models)


def _picture_on_picture(seen: Path, on_map: Path, models: "ModelFolder") -> "Match":
    import cv2

    from ...models.alignment import align
    from ...models.imagery import read_picture
    from ...models.thumbnails import middle_square

    map_bgr = middle_square(read_picture(on_map), _TILE_PX)
    alignment = align(read_picture(seen), map_bgr, models.matcher())
    if not alignment.proved:
        _log.warning("The pictures may not show one place. They are drawn at their best fit.")
    return cv2.cvtColor(alignment.bgr, cv2.COLOR_BGR2GRAY), alignment.valid, map_bgr, models
