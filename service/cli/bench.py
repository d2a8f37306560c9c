"""`pilotage bench`"""

from pathlib import Path
from typing import Annotated

import typer

from .options import JsonOption, MapOption, ModelsOption, progress_bars
from .values import number_option, parse_size


def bench(
    pack: MapOption,
    flight: Annotated[
        Path | None,
        typer.Option(
            "--flight", metavar="FLIGHT", help="A flight folder over the map, to time real frames."
        ),
    ] = None,
    budget_ms: Annotated[
        float | None,
        number_option("--budget-ms", 0, 1e9, "Exit with 1 if a tracked frame's p99 is over this."),
    ] = None,
    seconds: Annotated[
        float, number_option("--seconds", 0.1, 3600, "How long each measurement runs.")
    ] = 1.5,
    size: Annotated[
        str, typer.Option(metavar="WxH", help="The size of the frames rendered from the map.")
    ] = "1280x720",
    backend: Annotated[
        str | None, typer.Option(metavar="NAME", help="Measure only this one, such as cpu-fp32.")
    ] = None,
    models: ModelsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Time this computer. It runs tracking, acquisition and the whole daemon on each back end."""
    size_px = parse_size(size, 120, 4096)

    from ..bench.session import run_bench
    from ..bench.table import report_lines

    with progress_bars() as progress:
        report = run_bench(
            pack,
            models,
            flight,
            size_px=size_px,
            seconds=seconds,
            only_backend=backend,
            budget_ms=budget_ms,
            progress=progress,
        )
    print(report.model_dump_json(indent=2) if as_json else "\n".join(report_lines(report)).rstrip())
    if report.failure:
        if as_json:
            typer.echo(f"error: {report.failure}", err=True)
        raise typer.Exit(1)
