"""Average precision of a detector as it is flown: tiled, suppressed, on grey images."""

from collections.abc import Iterable, Sequence

import numpy as np

from ...engines.arrays import Floats
from ...engines.detector import CLASS_NAMES, MIN_SCORE, Detector, Landmarks
from ...maps.synthetic import Landscape
from ...maps.synthetic.world import boxes_around
from .labels import GSD_M, Labelled, detect_in, generated_scene, overlaps
from .taxonomy import BUILDING, merge_kinds

FAINTEST_SCORE = 0.01  # the detectors given to this module must report scores down to it

_FIRST_HELD_BACK_WORLD = 40_000
_MATCH_IOU = 0.5


def ap50_by_class(detector: Detector, images: Iterable[Labelled]) -> dict[str, float]:
    """Each class is scored on the images that label it. Under "building", every kind counts."""
    pairs: dict[int, list[tuple[Landmarks, Floats]]] = {}
    for image in images:
        found, true_px = detect_in(detector, image.pixels), boxes_around(image.outlines_px)
        for index in np.flatnonzero(image.speaks_for).tolist():
            claimed, true = (
                (merge_kinds(classes) if index == BUILDING else classes) == index
                for classes in (found.classes, image.classes)
            )
            pairs.setdefault(index, []).append((found.select(claimed), true_px[true]))
    return {
        CLASS_NAMES[index]: average_precision(each)
        for index, each in sorted(pairs.items())
        if any(len(true_px) for _, true_px in each)
    }


def generated_ap50(detector: Detector, scenes: int) -> dict[str, float]:
    """In worlds that training never sees."""
    return ap50_by_class(detector, map(generated_scene, _held_back_worlds(scenes)))


def false_boxes_per_km2(detector: Detector, scenes: int) -> float:
    """At the score used in flight, on generated farmland that training never sees."""
    count = area_km2 = 0.0
    for seed in _held_back_worlds(scenes):
        pixels = generated_scene(seed, Landscape.FARMLAND).pixels
        count += np.count_nonzero(detect_in(detector, pixels).scores >= MIN_SCORE)
        area_km2 += pixels[..., 0].size * GSD_M**2 / 1e6
    return float(count / area_km2)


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


def _held_back_worlds(count: int) -> range:
    return range(_FIRST_HELD_BACK_WORLD, _FIRST_HELD_BACK_WORLD + count)
