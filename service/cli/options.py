"""Options and terminal output that several commands share."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

ModelsOption = Annotated[
    Path | None,
    typer.Option(
        "--models", metavar="FOLDER", help="A model folder to use instead of the shipped models."
    ),
]
MapOption = Annotated[
    Path, typer.Option("--map", metavar="PACK", help="A map pack from `pilotage map build`.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]


def calm_thread_pools() -> None:
    """Call it before NumPy loads. The localizer's matrices are tiny, and these pools would spin."""
    for name in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):
        os.environ.setdefault(name, "1")


@contextmanager
def progress_bars() -> Iterator[Callable[[str, int, int], None]]:
    """Gives `report(stage, done, total)`, which draws one bar a stage on stderr."""
    from rich import progress
    from rich.console import Console

    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(elapsed_when_finished=True),
        console=Console(stderr=True),
        redirect_stdout=False,
    )
    tasks: dict[str, progress.TaskID] = {}

    def report(stage: str, done: int, total: int) -> None:
        if stage not in tasks:
            bars.start()  # not sooner, so that a refusal of the input stands alone
            tasks[stage] = bars.add_task(stage, total=total)
        bars.update(tasks[stage], completed=done, total=total)

    try:
        yield report
    finally:
        if tasks:
            bars.stop()
