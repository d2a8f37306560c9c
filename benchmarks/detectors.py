"""Both detectors against their targets.

python -m benchmarks.detectors shipped    on xBD, and over generated farmland
python -m benchmarks.detectors speed      beside torchvision's Faster R-CNN, on an idle machine
python -m benchmarks.detectors train      trained on every labelled set; a stopped run resumes
"""

import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import cv2
import torch
from pilotage.engines.arrays import Image
from pilotage.engines.detector import TILE_PX
from pilotage.engines.model_folder import DETECTORS, ModelFolder, load_detector
from pilotage.models.detector import evaluate
from pilotage.models.detector.data import OPEN_SETS, OwnData
from pilotage.models.detector.labels import Labelled, detect_in
from pilotage.models.detector.train import Recipe, train_detector
from pilotage.models.detector.yolo_set import YoloSet
from pilotage.models.device import choose_device
from pilotage.service.cli.options import progress_bars
from pilotage.service.weights import open_models
from torchvision.models.detection import fasterrcnn_resnet50_fpn

from .command import parser_for
from .report import Figure

# Metres a pixel. NWPU VHR-10 does not say; read at half size, its running tracks fit in a tile.
_UNSEEN_SETS = {"xbd-buildings": 0.5, "nwpu-vhr10": 0.3, "epfl-roads": 0.3}
_GROUPS = {
    "buildings": ("building",),
    "tanks": ("storage tank",),
    "sports fields": ("baseball field", "basketball court", "playground", "tennis court"),
    "bridges": ("bridge",),
    "intersections": ("intersection",),
}
_STEPS = 3000
_AP, _MILLISECONDS, _TIMES = "{:.3f}", "{:.1f} ms", "{:.0f} x"


def shipped(data: Path, models: ModelFolder, name: str) -> Iterator[Figure]:
    detector = load_detector(models.path, name, min_score=evaluate.FAINTEST_SCORE)
    ap50 = evaluate.ap50_by_class(detector, _xbd(data))["building"]
    yield Figure(f"{name}: AP50 on xBD buildings, never trained on", ap50, _AP, least=0.5)
    false_boxes = evaluate.false_boxes_per_km2(detector, scenes=12)
    yield Figure(f"{name}: false boxes a km2 of generated farmland", false_boxes, "{:.1f}")


def trained_on_everything(data: Path, work: Path, start: Path, name: str) -> Iterator[Figure]:
    """The shipped weights have seen all of the open sets, so no part of those is scored."""
    train, held_back = [], []
    for set_name, (gsd_m, _) in OPEN_SETS.items():
        labels = YoloSet.open(data / "landmarks" / set_name, gsd_m)
        train.append(labels.read([*labels.train, *labels.held_back]))
    for set_name, gsd_m in _UNSEEN_SETS.items():
        labels = YoloSet.open(data / "landmarks" / set_name, gsd_m)
        train.append(labels.read(labels.train))
        held_back += labels.read(labels.held_back)
    recipe, output = Recipe(name, _STEPS, start=start), work / "detectors"
    with progress_bars() as report:
        source = OwnData(train, generated=0)
        train_detector(
            source, output, recipe, choose_device(), lambda n: report(name, n, recipe.steps)
        )
    detector = load_detector(output, name, min_score=evaluate.FAINTEST_SCORE)
    ap50 = evaluate.ap50_by_class(detector, held_back)
    for class_name, value in ap50.items():
        yield Figure(f"{name}: AP50, {class_name}", value, _AP)
    by_group = [statistics.mean(ap50[each] for each in group) for group in _GROUPS.values()]
    for over, values in (("eight classes", ap50.values()), ("five groups", by_group)):
        yield Figure(f"{name}: mAP50 over the {over}", statistics.mean(values), _AP, least=0.6)


def speed(data: Path, models: ModelFolder, threads: int) -> Iterator[Figure]:
    """From pixels to boxes, on the middle tile of xBD's six most built-up images."""
    torch.set_num_threads(threads)
    busiest = sorted(_xbd(data), key=lambda image: -len(image.classes))[:6]
    tiles = [
        cv2.getRectSubPix(image.pixels[..., :3], (TILE_PX, TILE_PX), (425.5, 425.5))
        for image in busiest
    ]
    ours_ms = {}
    for name in DETECTORS:
        detector = load_detector(models.path, name, threads)
        ours_ms[name] = _median_ms(lambda bgr, d=detector: detect_in(d, bgr), tiles * 10)
        yield Figure(f"{name}: a tile", ours_ms[name], _MILLISECONDS)
    for title, options, least in (
        ("stock R50-FPN", {}, 15),
        ("R50-FPN that does not enlarge the tile", {"min_size": TILE_PX}, None),
    ):
        stock_ms = _median_ms(stock_faster_rcnn(**options), tiles[:3])
        yield Figure(f"{title}: a tile", stock_ms, _MILLISECONDS)
        ratio = stock_ms / ours_ms["faster-rcnn"]
        yield Figure(f"faster-rcnn against {title}", ratio, _TIMES, least=least)


def stock_faster_rcnn(**options: int) -> Callable[[Image], object]:
    """Torchvision's, on a BGR picture. Its weights are random, so nothing is downloaded."""
    network = fasterrcnn_resnet50_fpn(weights=None, weights_backbone=None, **options).eval()

    @torch.inference_mode()
    def detect(bgr: Image) -> object:
        return network([torch.from_numpy(bgr).permute(2, 0, 1) / 255])

    return detect


def _median_ms(detect: Callable[[Image], object], pictures: Sequence[Image]) -> float:
    times_ms = []
    for picture in (pictures[0], *pictures):
        start_s = time.perf_counter()
        detect(picture)
        times_ms.append(1000 * (time.perf_counter() - start_s))
    return statistics.median(times_ms[1:])


def _xbd(data: Path) -> list[Labelled]:
    labels = YoloSet.open(data / "landmarks" / "xbd-buildings", _UNSEEN_SETS["xbd-buildings"])
    return labels.read([*labels.train, *labels.held_back])


def main() -> int:
    parser = parser_for(__doc__)
    parser.add_argument("part", choices=("shipped", "speed", "train"))
    parser.add_argument("--detector", choices=DETECTORS, help="default: both")
    parser.add_argument("--threads", type=int, default=2, help="for speed")
    options = parser.parse_args()
    models, names = (
        open_models(options.models),
        [options.detector] if options.detector else DETECTORS,
    )
    if options.part == "speed":
        parts = [speed(options.data, models, options.threads)]
    elif options.part == "shipped":
        parts = [shipped(options.data, models, name) for name in names]
    else:
        parts = [trained_on_everything(options.data, options.work, models.path, n) for n in names]
    missed = False
    for part in parts:
        for figure in part:
            print(figure, flush=True)
            missed |= figure.missed
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
