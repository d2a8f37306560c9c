"""Average precision of a detector as it is flown: tiled, suppressed, on grey images."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from ...engines.arrays import Floats, Image
from ...engines.backend import Engine
from ...engines.detector import CLASS_NAMES, Detector, Landmarks
from ...maps.synthetic.world import boxes_around
from .labels import generated_scene, overlaps, read_yolo_set
from .taxonomy import is_building

_FIRST_HELD_BACK_WORLD = 40_000
_FAINTEST_SCORE = 0.01
_MATCH_IOU = 0.5


def building_ap50(engine: Engine, folder: Path, gsd_m: float) -> float:
    """On a YOLO-format set of buildings. Every kind of building counts as one."""
    pairs = []
    for bgr, boxes_px in read_yolo_set(folder, gsd_m):
        found = _detect(engine, bgr)
        pairs.append((found.select(is_building(found.classes)), boxes_px))
    return average_precision(pairs)


def generated_ap50(engine: Engine, scenes: int) -> dict[str, float]:
    """For each class that occurs in worlds that training never sees, and for any building."""
    pairs: dict[str, list[tuple[Landmarks, Floats]]] = {}
    for seed in range(_FIRST_HELD_BACK_WORLD, _FIRST_HELD_BACK_WORLD + scenes):
        scene = generated_scene(seed)
        found, boxes_px = _detect(engine, scene.pixels[..., :3]), boxes_around(scene.outlines_px)
        groups = {"any building": (is_building(found.classes), is_building(scene.classes))}
        for index, name in enumerate(CLASS_NAMES):
            groups[name] = (found.classes == index, scene.classes == index)
        for name, (claimed, true) in groups.items():
            pairs.setdefault(name, []).append((found.select(claimed), boxes_px[true]))
    return {
        name: round(average_precision(each), 3)
        for name, each in pairs.items()
        if any(len(boxes_px) for _, boxes_px in each)
    }


def average_precision(pairs: Sequence[tuple[Landmarks, Floats]]) -> float:
    """The area under the interpolated precision-recall curve, given each image's true boxes."""
    hits = []
    for found, truth_px in pairs:
        free = np.ones(len(truth_px), bool)
        for iou in overlaps(found.boxes_px, truth_px):
            hits.append(bool((iou * free >= _MATCH_IOU).any()))
            if hits[-1]:
                free[np.argmax(iou * free)] = False
    order = np.argsort(-np.concatenate([found.scores for found, _ in pairs]), kind="stable")
    ranked = np.array(hits, bool)[order]
    precision = np.cumsum(ranked) / np.arange(1, len(ranked) + 1)
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    return float(envelope[ranked].sum() / max(sum(len(truth_px) for _, truth_px in pairs), 1))


def _detect(engine: Engine, bgr: Image) -> Landmarks:
    grey = cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY)
    return Detector(engine, _FAINTEST_SCORE).detect(grey, np.ones(grey.shape, bool))
