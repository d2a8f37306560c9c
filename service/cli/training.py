"""What the commands that train have in common."""

import importlib.util
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from ...engines.errors import InputError
from .options import progress_bars

_TRAIN_EXTRA = ("torch", "torchvision", "torch_geometric", "ultralytics", "onnx", "onnxscript")

ImageryArgument = Annotated[
    list[Path],
    typer.Argument(
        metavar="IMAGERY...",
        exists=True,
        help="Georeferenced rasters, a folder of them, a map pack, or a folder of "
        "University-1652, SUES-200, DenseUAV or IR-VL328.",
    ),
]
OutputOption = Annotated[
    Path,
    typer.Option(
        "-o",
        "--output",
        metavar="FOLDER",
        file_okay=False,
        help="The model folder to write. A stopped run resumes in it.",
    ),
]
StepsOption = Annotated[int, typer.Option(min=1, help="Optimiser steps.")]
SeedOption = Annotated[
    int, typer.Option(min=0, max=2**32 - 1, help="The same seed gives the same run.")
]
GeneratedOption = Annotated[int, typer.Option(min=0, help="Generated scenes to add.")]
DeviceOption = Annotated[
    str,
    typer.Option(
        "--device", metavar="DEVICE", help="cpu, cuda, cuda:N, or auto for CUDA if there is one."
    ),
]
ScratchOption = Annotated[
    bool, typer.Option("--from-scratch", help="Start from random weights, not from the models'.")
]


def require_train_extra() -> None:
    if missing := [name for name in _TRAIN_EXTRA if importlib.util.find_spec(name) is None]:
        raise InputError(
            f"Training needs {', '.join(missing)}. In the checkout, run: pip install '.[train]'"
        )


@contextmanager
def training(output: Path, models: Path | None) -> Iterator[Callable[[str, int, int], None]]:
    """Fills in what `output` lacks from `models`, so that it is always a whole model folder.

    Gives `report(stage, done, total)`, which draws the progress.
    """
    from ..weights import open_models

    require_train_extra()
    base = open_models(models).path
    output.mkdir(parents=True, exist_ok=True)
    for path in (*base.glob("*.onnx"), *base.glob("*.json")):
        if not (output / path.name).exists():
            partial = (output / path.name).with_suffix(".partial")
            shutil.copyfile(path, partial)
            partial.replace(output / path.name)
    with progress_bars() as report:
        yield report


def show_scores(scores: Mapping[str, float]) -> None:
    for name, value in scores.items():
        print(f"{name}: {value:.3f}")
