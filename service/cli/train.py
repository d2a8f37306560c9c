"""`pilotage train`: the commands that need the `train` extra."""

import importlib.util
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from ...engines.errors import InputError
from .options import ModelsOption, progress_bars

app = typer.Typer(no_args_is_help=True, help="Train one of the three networks.")

_TRAIN_EXTRA = ("torch", "torchvision", "torch_geometric", "ultralytics", "onnx", "onnxscript")

DataArgument = Annotated[
    Path,
    typer.Argument(
        metavar="DATA",
        exists=True,
        file_okay=False,
        help="A folder that holds train/ (imagery) and, for the detector, landmarks/.",
    ),
]
OutputOption = Annotated[
    Path,
    typer.Option("-o", "--output", help="The model folder to write. A stopped run resumes in it."),
]
StepsOption = Annotated[int, typer.Option(min=1, help="Optimiser steps.")]
SeedOption = Annotated[int, typer.Option(min=0, help="The same seed gives the same run.")]
GeneratedOption = Annotated[int, typer.Option(min=0, help="Generated scenes to add to DATA.")]


@app.command()
def matcher(
    data: DataArgument,
    output: OutputOption,
    steps: StepsOption = 16_000,
    seed: SeedOption = 0,
    generated: GeneratedOption = 160,
    models: ModelsOption = None,
) -> None:
    """Train the dense matcher. Train the graph network again afterwards."""
    with _training(output, models, steps) as on_step:
        from ...models.matcher.train import train_matcher

        _show(train_matcher(data / "train", output, steps, seed, generated, on_step))


@app.command()
def detector(
    data: DataArgument,
    output: OutputOption,
    steps: StepsOption = 6600,
    seed: SeedOption = 0,
    generated: GeneratedOption = 80,
    models: ModelsOption = None,
) -> None:
    """Train the YOLOv8 landmark detector. Train the graph network again afterwards."""
    with _training(output, models, steps) as on_step:
        from ...models.detector.train import train_detector

        _show(train_detector(data, output, steps, seed, generated, on_step))


@app.command()
def graph(
    data: DataArgument,
    output: OutputOption,
    steps: StepsOption = 400,
    seed: SeedOption = 0,
    generated: GeneratedOption = 80,
    views: Annotated[int, typer.Option(min=16, help="Map and camera pairs to draw.")] = 4000,
    models: ModelsOption = None,
) -> None:
    """Train the graph network on the matcher and the detector of the output folder."""
    with _training(output, models, steps) as on_step:
        from ...models.graph.train import train_graph

        _show(train_graph(data / "train", output, output, steps, seed, views, generated, on_step))


@contextmanager
def _training(output: Path, models: Path | None, steps: int) -> Iterator[Callable[[int], None]]:
    """Fills in what `output` lacks from `models`, so that it is always a whole model folder."""
    import shutil

    from ..weights import open_models

    if missing := [name for name in _TRAIN_EXTRA if importlib.util.find_spec(name) is None]:
        raise InputError(
            f"Training needs {', '.join(missing)}. In the checkout, run: pip install '.[train]'"
        )
    base = open_models(models).path
    output.mkdir(parents=True, exist_ok=True)
    for path in (*base.glob("*.onnx"), *base.glob("*.json")):
        if not (output / path.name).exists():
            shutil.copyfile(path, output / path.name)
    with progress_bars() as report:
        yield lambda step: report("Training", step, steps)


def _show(scores: dict[str, float]) -> None:
    for name, value in scores.items():
        print(f"{name}: {value:.3f}")
