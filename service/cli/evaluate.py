"""`pilotage evaluate`: how well the networks retrieve and detect, and why they match."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperGroup

from ...engines.errors import InputError
from . import graph, heat_map
from .detector import DetectorName, DetectorOption, evaluate_detector
from .options import JsonOption, ModelsOption, progress_bars

if TYPE_CHECKING:
    from ...models.evaluation.retrieval import Result

JSON_VERSION = 1


class Direction(str, Enum):
    BOTH = "both"
    FROM_DRONE = "drone-to-satellite"
    FROM_SATELLITE = "satellite-to-drone"


class _RetrievalByDefault(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if args and args[0] not in (*self.commands, *ctx.help_option_names):
            args = ["retrieval", *args]
        return super().parse_args(ctx, args)


app = typer.Typer(
    cls=_RetrievalByDefault,
    no_args_is_help=True,
    subcommand_metavar="FOLDER | COMMAND [ARGS]...",
    help="Score the networks. `pilotage evaluate FOLDER` is short for `retrieval FOLDER`.",
)


@app.command()
def retrieval(
    folder: Annotated[
        Path,
        typer.Argument(
            metavar="FOLDER",
            exists=True,
            file_okay=False,
            help="University-1652, SUES-200, DenseUAV or IR-VL328, as published.",
        ),
    ],
    direction: Annotated[Direction, typer.Option(help="Which platform asks.")] = Direction.BOTH,
    turns: Annotated[
        int,
        typer.Option(
            min=1, max=72, help="Headings to try; 1 if the drone's pictures are north-up."
        ),
    ] = 24,
    detector: DetectorOption = DetectorName.YOLOV8,
    models: ModelsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Recall, AP and DenseUAV's SDM on a benchmark's test split, in both directions."""
    from ...maps.workers import usable_cores
    from ...models.cross_view import find_tasks, read_positions
    from ...models.evaluation.retrieval import evaluate_tasks
    from ..weights import open_models

    tasks = [task for task in find_tasks(folder) if direction in (Direction.BOTH, task.direction)]
    if not tasks:
        raise InputError(f"{folder} has no {direction.value} queries. Leave out --direction.")
    chosen = open_models(models, detector.value)
    with progress_bars() as report:
        results = evaluate_tasks(
            tasks, read_positions(folder), chosen, turns, usable_cores(), report
        )
    if as_json:
        settings = {"detector": chosen.detector_name, "models": chosen.digests, "turns": turns}
        listed = [asdict(result) for result in results]
        print(json.dumps({"version": JSON_VERSION, **settings, "results": listed}, indent=2))
        return
    for part in dict.fromkeys(result.part for result in results):
        print(_table(part, [result for result in results if result.part == part]))


app.command("heatmap")(heat_map.heat_map)
app.command("detector")(evaluate_detector)
app.command("ablations")(graph.ablate)


def _table(title: str, results: Sequence["Result"]) -> str:
    rows = [
        [title, *(result.direction for result in results)],
        ["Queries", *(f"{result.queries:,}" for result in results)],
        ["Gallery", *(f"{result.gallery:,}" for result in results)],
    ]
    for key in dict.fromkeys(key for result in results for key in result.figures):
        name, at, depth = key.partition("@")
        label = (name.title() if name == "recall" else name.upper()) + at + depth
        shares = (result.figures.get(key) for result in results)
        rows.append([label, *("" if share is None else f"{share:.2%}" for share in shares)])
    return "\n".join(f"{row[0]:<14}" + "".join(f"{cell:>20}" for cell in row[1:]) for row in rows)
