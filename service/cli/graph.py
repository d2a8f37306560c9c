"""`pilotage train graph` and `pilotage evaluate ablations`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from .options import ModelsOption
from .training import (
    DeviceOption,
    GeneratedOption,
    ImageryArgument,
    OutputOption,
    ScratchOption,
    SeedOption,
    StepsOption,
    show_scores,
    training,
)

if TYPE_CHECKING:
    from ...models.graph.examples import ExampleStore

_ViewsOption = Annotated[
    int,
    typer.Option(
        min=4,
        max=10_000,
        help="Simulated camera views for the graphs to learn from. Each keeps 250 kB on disk.",
    ),
]
_VIEWS = 2500
_GENERATED = 80


def train_graph(
    imagery: ImageryArgument,
    output: OutputOption,
    detector: Annotated[
        str, typer.Option(metavar="NAME", help="Whose landmarks: yolov8 or faster-rcnn.")
    ] = "yolov8",
    steps: StepsOption = 600,
    views: _ViewsOption = _VIEWS,
    generated: GeneratedOption = _GENERATED,
    seed: SeedOption = 0,
    from_scratch: ScratchOption = False,
    device: DeviceOption = "auto",
    models: ModelsOption = None,
) -> None:
    """Train the graph network on the matcher and the detector of the output folder."""
    from ...engines.model_folder import file_names

    file_names(detector)  # refuses an unknown name before anything is written
    with training(output, models) as report:
        from ...engines.model_folder import load_detector
        from ...models.device import choose_device
        from ...models.graph import train

        chosen = choose_device(device)
        load_detector(output, detector)
        store = _store(imagery, output, views, generated, seed, report)
        scores = train.train_graph(store, detector, steps, chosen, from_scratch)
    show_scores(scores)


def ablate(
    imagery: ImageryArgument,
    output: OutputOption,
    steps: StepsOption = 200,
    seeds: Annotated[int, typer.Option(min=1, max=100, help="Runs of each variant.")] = 3,
    views: _ViewsOption = _VIEWS,
    generated: GeneratedOption = _GENERATED,
    device: DeviceOption = "auto",
    models: ModelsOption = None,
) -> None:
    """Train and score each variant of the graph network, and print the tables as Markdown."""
    with training(output, models) as report:
        from ...engines.model_folder import DETECTORS, load_detector
        from ...models.device import choose_device
        from ...models.graph.ablations import markdown_tables, run_ablations

        chosen = choose_device(device)
        for detector in DETECTORS:
            load_detector(output, detector)  # a missing one is refused now, not after the rest
        store = _store(imagery, output, views, generated, 0, report)
        results = run_ablations(store, steps, seeds, chosen)
    print(*markdown_tables(results), sep="\n")


def _store(
    imagery: list[Path],
    output: Path,
    views: int,
    generated: int,
    seed: int,
    report: Callable[[str, int, int], None],
) -> "ExampleStore":
    from ...models.graph.examples import ExampleStore, load_matcher
    from ...models.training_data import load_training_data

    data = load_training_data(imagery, load_matcher(output), report)
    return ExampleStore(output / "graph-cache", data, output, views, generated, seed, report)
