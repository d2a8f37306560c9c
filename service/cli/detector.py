"""`pilotage train detector`, `train adopt` and `evaluate detector`."""

import json
import logging
from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from ...engines.errors import InputError
from .options import JsonOption, ModelsOption, progress_bars
from .training import (
    DeviceOption,
    GeneratedOption,
    OutputOption,
    ScratchOption,
    SeedOption,
    StepsOption,
    require_train_extra,
    show_scores,
    training,
)

logger = logging.getLogger(__name__)

_SCORED_SCENES = 12


class DetectorName(str, Enum):
    YOLOV8 = "yolov8"
    FASTER_RCNN = "faster-rcnn"


class BackboneName(str, Enum):
    COMPACT = "compact"
    RESNET50 = "resnet50"


DetectorOption = Annotated[DetectorName, typer.Option(help="Which detector.")]
GsdOption = Annotated[
    float | None,
    typer.Option(
        "--gsd",
        metavar="METRES",
        help="The size of a pixel in the sets whose data.yaml has no gsd_m.",
        show_default="0.6",
    ),
]
ClassOption = Annotated[
    list[str] | None,
    typer.Option("--class", metavar="NAME=OURS", help="Read a class as one of ours. Repeatable."),
]


def train_detector(
    data: Annotated[
        list[Path],
        typer.Argument(
            metavar="SET...",
            exists=True,
            help="YOLO-format sets, each a data.yaml or its folder. Or, for the shipped recipe, "
            "one folder that holds landmarks/ and train/.",
        ),
    ],
    output: OutputOption,
    detector: DetectorOption = DetectorName.YOLOV8,
    backbone: Annotated[
        BackboneName,
        typer.Option(help="Of Faster R-CNN. resnet50 is the paper's, and needs a GPU."),
    ] = BackboneName.COMPACT,
    gsd_m: GsdOption = None,
    classes: ClassOption = None,
    steps: StepsOption = 3000,
    learning_rate: Annotated[float, typer.Option(min=1e-6, max=0.1, help="At its peak.")] = 3e-3,
    from_scratch: ScratchOption = False,
    generated: GeneratedOption = 80,
    seed: SeedOption = 0,
    device: DeviceOption = "auto",
    models: ModelsOption = None,
) -> None:
    """Train a landmark detector on labelled images. Train its graph network afterwards."""
    if backbone is not BackboneName.COMPACT and detector is not DetectorName.FASTER_RCNN:
        raise InputError("Only Faster R-CNN has a choice of backbone. Add --detector faster-rcnn.")
    require_train_extra()
    from ...engines.model_folder import load_detector
    from ...models.detector import evaluate, train
    from ...models.detector.data import OpenData, OwnData, TrainingData
    from ...models.detector.yolo_set import YoloSet
    from ...models.device import choose_device
    from ..weights import open_models

    chosen, base = choose_device(device), open_models(models).path
    recipe = train.Recipe(
        detector.value, steps, seed, backbone.value, None if from_scratch else base, learning_rate
    )
    source: TrainingData
    if len(data) == 1 and (data[0] / "landmarks").is_dir() and (data[0] / "train").is_dir():
        source, held_back = OpenData(data[0], generated), []
    else:
        sets = [YoloSet.open(path, gsd_m, _renames(classes)) for path in data]
        held_back = [image for each in sets for image in each.read(each.held_back)]
        source = OwnData([each.read(each.train) for each in sets], generated)
    with training(output, models) as report:
        report("Training", 0, steps)
        train.train_detector(source, output, recipe, chosen, lambda n: report("Training", n, steps))
    trained = load_detector(output, detector.value, min_score=evaluate.FAINTEST_SCORE)
    if held_back:
        logger.info("AP50 on %d held-back images:", len(held_back))
        _show(evaluate.ap50_by_class(trained, held_back))
    elif generated:
        logger.info("AP50 on generated ground:")
        _show(evaluate.generated_ap50(trained, min(generated, _SCORED_SCENES)))
    _remind_of_graph(output, detector)


def adopt_detector(
    checkpoint: Annotated[
        Path,
        typer.Argument(
            metavar="MODEL.pt", exists=True, dir_okay=False, help="From `yolo detect train`."
        ),
    ],
    output: OutputOption,
    classes: ClassOption = None,
    models: ModelsOption = None,
) -> None:
    """Make your own Ultralytics model a folder's yolov8. Train its graph network afterwards."""
    require_train_extra()
    from ...models.detector.adopt import Adopted
    from ...models.detector.network import export_detector

    adopted = Adopted(checkpoint, _renames(classes))
    with training(output, models):
        export_detector(adopted, output)
    print(f"{output / 'yolov8.onnx'} finds: {', '.join(adopted.class_names)}")
    _remind_of_graph(output, DetectorName.YOLOV8)


def evaluate_detector(
    data: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[SET]...",
            exists=True,
            help="YOLO-format sets, each a data.yaml or its folder. With none, generated ground.",
        ),
    ] = None,
    detector: DetectorOption = DetectorName.YOLOV8,
    gsd_m: GsdOption = None,
    classes: ClassOption = None,
    every_image: Annotated[
        bool, typer.Option("--all", help="Score every image, not only those training holds back.")
    ] = False,
    models: ModelsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Average precision at an overlap of 0.5 (AP50), for each class that the sets label."""
    from ...engines.model_folder import load_detector
    from ...models.detector import evaluate
    from ...models.detector.labels import Labelled
    from ...models.detector.yolo_set import YoloSet
    from ..weights import open_models

    folder = open_models(models, detector.value).path
    network = load_detector(folder, detector.value, min_score=evaluate.FAINTEST_SCORE)
    if not data:
        false_boxes = evaluate.false_boxes_per_km2(network, _SCORED_SCENES)
        scores = evaluate.generated_ap50(network, _SCORED_SCENES)
        _show(scores, as_json, false_boxes_per_km2=false_boxes)
        return
    sets = [YoloSet.open(path, gsd_m, _renames(classes)) for path in data]
    work = [(s, path) for s in sets for path in (*s.held_back, *(s.train if every_image else ()))]
    with progress_bars() as report:

        def images() -> Iterator[Labelled]:
            for done, (each, path) in enumerate(work, 1):
                yield from each.read([path])
                report("Scoring", done, len(work))

        scores = evaluate.ap50_by_class(network, images())
    if not scores:
        raise InputError(
            "The images to score hold no box of our classes. Label some, or add --all."
        )
    _show(scores, as_json)


def _renames(classes: list[str] | None) -> dict[str, str]:
    pairs = [text.rpartition("=") for text in classes or ()]
    if unpaired := [ours for theirs, _, ours in pairs if not theirs]:
        raise InputError(
            f"--class {unpaired[0]!r} needs two names, as in --class 'silo=storage tank'."
        )
    return {theirs: ours for theirs, _, ours in pairs}


def _show(ap50: dict[str, float], as_json: bool = False, **more: float) -> None:
    summary = {"mAP50": sum(ap50.values()) / len(ap50), **more} if ap50 else more
    if as_json:
        print(json.dumps({"ap50": ap50, **summary}, indent=2))
    else:
        show_scores(ap50 | summary)


def _remind_of_graph(output: Path, detector: DetectorName) -> None:
    logger.info(
        "The graph network has yet to learn this detector's features. Next: "
        "pilotage train graph IMAGERY --detector %s -o %s",
        detector.value,
        output,
    )
