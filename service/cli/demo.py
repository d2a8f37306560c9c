"""`pilotage demo`"""

import sys
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from .options import ModelsOption, progress_bars


class Autopilot(str, Enum):
    ARDUPILOT = "ardupilot"
    PX4 = "px4"


def demo(
    imagery: Annotated[
        Path | None,
        typer.Option(metavar="RASTER", help="Fly over this instead of a generated world."),
    ] = None,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="DIR", help="Where the map and report go.")
    ] = Path("pilotage-demo"),
    autopilot: Annotated[
        Autopilot, typer.Option(case_sensitive=False, help="Whose rules the simulation follows.")
    ] = Autopilot.ARDUPILOT,
    models: ModelsOption = None,
) -> None:
    """Fly a simulated aircraft without GNSS, and write a report."""
    from ..demo.flight import fly_demo
    from ..link.wire import Firmware

    with progress_bars() as progress:
        outcome = fly_demo(output, imagery, models, Firmware[autopilot.name], progress)
    if outcome is None:
        sys.exit("error: the autopilot received no position. The log above says what was missing.")
    files = {"Plot": outcome.plot, "Report": outcome.report}
    for name, value in {**outcome.score.figures(), **files}.items():
        print(f"{name:<20}{value}")
    if outcome.score.wrong:
        sys.exit(
            "error: the autopilot received wrong positions. Do not fly with this installation."
        )
