"""`pilotage replay`: locate every frame of a recorded flight."""

import logging
import os
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from .options import MapOption, ModelsOption, progress_bars
from .values import number_option, parse_position

_MAX_THREADS = 2
_MAX_WARNINGS = 5

_log = logging.getLogger(__name__)


class Proposer(str, Enum):
    AUTO = "auto"
    GRAPH = "graph"
    QATM = "qatm"


def replay(
    flight_path: Annotated[
        Path,
        typer.Argument(metavar="FLIGHT", help="A folder with frames.csv, camera.json and images."),
    ],
    map_path: MapOption,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Where to write fixes.csv.")
    ],
    independent: Annotated[
        bool, typer.Option("--independent", help="Forget everything between frames.")
    ] = False,
    proposer: Annotated[
        Proposer, typer.Option(help="What proposes places when lost; auto uses both.")
    ] = Proposer.AUTO,
    prior: Annotated[
        str | None, typer.Option(metavar="LAT,LON,RADIUS_M", help="Where to look first.")
    ] = None,
    gnss_until_s: Annotated[
        float | None,
        number_option(
            "--gnss-until",
            0,
            10**9,
            "Feed gnss_lat and gnss_lon, or else the reference, as a healthy GNSS for this many "
            "seconds from the first frame.",
        ),
    ] = None,
    max_sigma_m: Annotated[
        float | None,
        number_option("--max-sigma-m", 1, 100, "Claim no position with a larger sigma."),
    ] = None,
    models_path: ModelsOption = None,
) -> None:
    """Locate a recorded flight on a map, starting with no position, and score the result."""
    from ...maps.pack import MapPack
    from ..flightlog import replay as replaying
    from ..flightlog.folder import read_flight
    from ..flightlog.score import score, summary
    from ..localization.localizer import Localizer
    from ..localization.records import Prior
    from ..localization.settings import LocalizerSettings
    from ..weights import open_models

    start = None
    if prior is not None:
        start = Prior(*parse_position("--prior", prior, "47.3977,8.5456,200"))
    chosen = {"proposer": proposer.value, "max_sigma_m": max_sigma_m}
    settings = LocalizerSettings.model_validate({k: v for k, v in chosen.items() if v is not None})
    flight = read_flight(flight_path)
    problems: list[str] = []
    frames = replaying.flight_frames(flight, gnss_until_s, problems.append)
    models = open_models(models_path)

    outcomes = []
    with MapPack.open(map_path) as pack, progress_bars() as report:
        pack.require_models(models)
        output.mkdir(parents=True, exist_ok=True)
        localizer = Localizer(pack, flight.camera, models, settings, start, _threads())
        for outcome in replaying.replay(localizer, frames, independent=independent):
            outcomes.append(outcome)
            report("Locating", len(outcomes), len(flight.rows))
    replaying.write_fixes(output / replaying.FIXES_NAME, outcomes)

    for problem in problems[:_MAX_WARNINGS]:
        _log.warning("%s.", problem)
    if len(problems) > _MAX_WARNINGS:
        _log.warning("%d more frames could not be used.", len(problems) - _MAX_WARNINGS)
    print(summary(score(outcomes)))
    _log.info("Wrote %s.", output / replaying.FIXES_NAME)


def _threads() -> int:
    # Only the affinity knows of taskset, and only Linux has it.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MAX_THREADS)
