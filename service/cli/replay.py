"""`pilotage replay`: locate every frame of a recorded flight."""

import logging
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from ..footage.mounting import Mounting
from . import footage_options as shared
from .options import MapOption, ModelsOption, progress_bars
from .values import number_option

_MAX_WARNINGS = 5
_MOST_OF = 0.9  # a video's header gives its length only roughly

_log = logging.getLogger(__name__)


class Proposer(str, Enum):
    AUTO = "auto"
    GRAPH = "graph"
    QATM = "qatm"


def replay(
    flight_path: Annotated[
        Path,
        typer.Argument(metavar="FLIGHT", help="A flight folder, a folder of photos, or a video."),
    ],
    map_path: MapOption,
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="DIR", help="Where to write the fixes and report."),
    ],
    independent: Annotated[
        bool, typer.Option("--independent", help="Forget everything between frames.")
    ] = False,
    proposer: Annotated[
        Proposer, typer.Option(help="What proposes places when lost; auto uses both.")
    ] = Proposer.AUTO,
    prior: shared.PriorOption = None,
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
    log_path: Annotated[
        Path | None,
        typer.Option(
            "--log", metavar="FILE", help="A video's .srt, .tlog or .bin; else one of its own name."
        ),
    ] = None,
    offset_s: Annotated[
        float | None,
        number_option(
            "--offset-s", -(10**6), 10**6, "From the log's start to the video's; else it is found."
        ),
    ] = None,
    mounting: Annotated[
        Mounting | None,
        typer.Option(
            "--mount",
            case_sensitive=False,
            help="With a .tlog or .bin, what carries the camera; the three angles are then its "
            "own on that. Level is a gimbal that the log does not know of. Else it is found.",
        ),
    ] = None,
    rate_hz: Annotated[
        float | None,
        number_option("--rate-hz", 0.2, 120, "How many of a video's frames a second; else 5."),
    ] = None,
    camera_path: shared.CameraOption = None,
    hfov_deg: shared.HfovOption = None,
    height_m: shared.HeightOption = None,
    roll_deg: shared.RollOption = None,
    pitch_deg: shared.PitchOption = None,
    yaw_deg: shared.YawOption = None,
    models_path: ModelsOption = None,
) -> None:
    """Locate a video, photos or a flight, and write a report. It starts with no position."""
    from ...maps.pack import MapPack
    from ..flightlog.exports import write_exports
    from ..flightlog.score import score, summary
    from ..footage.finder import Finder
    from ..footage.runs import Request, VideoOptions, start_run
    from ..localization.settings import LocalizerSettings
    from ..report.report import REPORT_NAME, Report
    from ..weights import open_models

    start = shared.read_prior(prior)
    chosen = {"proposer": proposer.value, "max_sigma_m": max_sigma_m}
    settings = LocalizerSettings.model_validate({k: v for k, v in chosen.items() if v is not None})
    problems: list[str] = []
    request = Request(
        flight_path,
        shared.read_given(camera_path, hfov_deg, height_m, roll_deg, pitch_deg, yaw_deg),
        VideoOptions(log_path, offset_s, mounting, rate_hz),
        independent,
        gnss_until_s,
        problems.append,
    )

    with MapPack.open(map_path) as pack:
        finder = Finder(pack, open_models(models_path), settings, start, shared.desk_threads())
        run = start_run(request, finder)
        shared.make_folder(output)
        for name, fact in run.facts.items():
            _log.info("%s: %s.", name, fact)
        report = Report(run.explainer)
        with progress_bars() as progress:
            for done, outcome in enumerate(run.outcomes, 1):
                report.add(outcome)
                progress("Locating", done, max(run.count, done))
        title = flight_path.resolve().name
        write_exports(output, report.outcomes, title, joined=not independent)
        facts = {"Proposer": proposer.value, "Frames": "independent" if independent else "tracked"}
        if gnss_until_s:
            facts["GNSS"] = f"for the first {gnss_until_s:g} s"
        report.write(output / REPORT_NAME, title=title, facts=facts | run.facts)

    if len(report.outcomes) < _MOST_OF * run.count - 1:
        _log.warning(
            "Only %d of about %d frames could be decoded.", len(report.outcomes), run.count
        )
    for problem in problems[:_MAX_WARNINGS]:
        _log.warning("%s.", problem.rstrip("."))
    if len(problems) > _MAX_WARNINGS:
        _log.warning("%d more frames could not be used.", len(problems) - _MAX_WARNINGS)
    shared.warn_if_off_map(pack, report.outcomes)
    print(summary(score(report.outcomes)))
    _log.info("Wrote %s, and the fixes as CSV, GeoJSON, GPX and KML.", output / REPORT_NAME)
