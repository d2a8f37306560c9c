"""`pilotage train`: the commands that need the `train` extra."""

import logging
from typing import TYPE_CHECKING, Annotated

import typer

from . import detector, graph
from .options import ModelsOption, progress_bars
from .training import (
    DeviceOption,
    ImageryArgument,
    OutputOption,
    ScratchOption,
    SeedOption,
    require_train_extra,
    training,
)

if TYPE_CHECKING:
    from ...models.matcher.train import Comparison

app = typer.Typer(no_args_is_help=True, help="Train the networks, on your own area or a benchmark.")

_STEPS, _SCRATCH_STEPS = 600, 16_000
_GENERATED, _SCRATCH_GENERATED = 24, 160

_log = logging.getLogger(__name__)


@app.command()
def matcher(
    imagery: ImageryArgument,
    output: OutputOption,
    steps: Annotated[
        int | None,
        typer.Option(min=1, help=f"Optimiser steps: {_STEPS}, or {_SCRATCH_STEPS} from scratch."),
    ] = None,
    seed: SeedOption = 0,
    generated: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=2000,
            help=f"Generated scenes to add: {_GENERATED}, or {_SCRATCH_GENERATED} from scratch.",
        ),
    ] = None,
    device: DeviceOption = "auto",
    from_scratch: ScratchOption = False,
    keep_worse: Annotated[
        bool, typer.Option("--keep-worse", help="Write the result even if it tests no better.")
    ] = False,
    models: ModelsOption = None,
) -> None:
    """Teach the dense matcher your imagery, which needs no labels."""
    require_train_extra()
    from ...models.device import choose_device
    from ...models.matcher.train import Recipe, train_matcher
    from ...models.training_data import load_training_data
    from ..weights import open_models

    if generated is None:
        generated = _SCRATCH_GENERATED if from_scratch else _GENERATED
    steps = steps or (_SCRATCH_STEPS if from_scratch else _STEPS)
    recipe = Recipe(steps, seed, generated, from_scratch, keep_worse)
    chosen, base = choose_device(device), open_models(models)
    with progress_bars() as report:
        data = load_training_data(imagery, base.matcher(), report)
    start = base.files["matcher"]
    with training(output, models) as report:
        comparison, written = train_matcher(
            data, start, output / start.name, recipe, chosen, report
        )

    _show(comparison)
    if not written:
        _log.warning(
            "The new matcher is no better, so %s keeps the one it had. Give more imagery or more "
            "--steps; --keep-worse writes it anyway.",
            output,
        )
        return
    if not comparison.is_better:
        _log.warning("The new matcher tests no better than %s.", start)
    _log.info(
        "Wrote %s. Next, `pilotage train graph` with the same imagery and -o.", output / start.name
    )


app.command("graph")(graph.train_graph)
app.command("detector")(detector.train_detector)
app.command("adopt")(detector.adopt_detector)


def _show(comparison: "Comparison") -> None:
    title = "Patches placed on held-back ground"
    width = max(map(len, (title, *comparison.before)))
    print(f"{title:<{width}}  before   after")
    for name, before in comparison.before.items():
        print(f"{name:<{width}}  {before:6.1%}  {comparison.after[name]:6.1%}")
