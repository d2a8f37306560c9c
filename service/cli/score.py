"""`pilotage score`"""

import math
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ...engines.errors import InputError


def score(
    recording: Annotated[
        Path, typer.Argument(metavar="RECORDING", help="A folder that the flight recorder wrote.")
    ],
) -> None:
    """Compare a recording's live positions with its GNSS track."""
    from ..flightlog import flown
    from ..flightlog import score as scoring

    if flown.read_note(recording) is None:
        raise InputError(
            f"{recording} is not a recording. Name one of the numbered folders that the recorder "
            "wrote; `pilotage replay` scores any other flight."
        )
    outcomes = flown.flown_outcomes(recording)
    print(scoring.summary(replace(scoring.score(outcomes), median_latency_ms={})))
    # The daemon learns this offset from GNSS, so the errors above do not show it.
    agreements = [outcome.estimate.gnss for outcome in outcomes]
    offsets_m = [math.hypot(one.offset_east_m, one.offset_north_m) for one in agreements]
    print(f"{'map offset':<17}up to {max(offsets_m, default=0):.1f} m, learned from GNSS")
    print(f"{'GNSS alarm':<17}{sum(one.alarm for one in agreements)} frames")
