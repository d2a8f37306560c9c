"""Lets a half-trained detector label imagery that has no labels, for it to go on learning from.

A box counts only if it is found with the image turned and mirrored, and on both dates where there
are two. That is what localization needs of a landmark: that it is found again.
"""

from collections.abc import Mapping
from dataclasses import replace

import cv2
import numpy as np
import torch

from ...engines.arrays import Floats, Image
from ...engines.detector import CLASS_NAMES, Detector, Landmarks
from ..imagery import Ground
from .labels import EVERY_CLASS, Labelled, at_map_scale, overlaps, with_buildings
from .network import FlightDetector
from .taxonomy import BUILDING, merge_kinds

_SURE, _POSSIBLE = 0.3, 0.1  # mean score over the views
_SURE_WITHOUT_REAL_LABELS = 0.5  # in each view; these classes get no benefit of the doubt
_SAME_OBJECT_IOU = 0.4


class TorchEngine:
    """Runs a network in training behind the flight's own Detector, without exporting it."""

    backend = "PyTorch"

    def __init__(self, network: FlightDetector, device: torch.device) -> None:
        self._network, self._device = network.to(device), device

    @torch.no_grad()
    def run(self, inputs: Mapping[str, Floats]) -> dict[str, Floats]:
        outputs = self._network(torch.from_numpy(inputs["image"]).to(self._device))
        names = ("boxes", "scores", "features")
        return {name: value.cpu().numpy() for name, value in zip(names, outputs, strict=True)}


def label_ground(engine: TorchEngine, ground: Ground) -> list[Labelled]:
    """One labelled image for each date."""
    first, second = (at_map_scale(bgr, ground.gsd_m) for bgr in (ground.map_bgr, ground.camera_bgr))
    detector = Detector(engine, min_score=_POSSIBLE)
    found = _detect(detector, first)
    # Mirrored about the rising diagonal, which moves every pixel and turns the shadows.
    other = _detect(detector, second[::-1, ::-1].transpose(1, 0, 2))
    other.boxes_px[:] = other.boxes_px[:, [1, 0, 3, 2]]
    other.boxes_px[:, :2] = np.array(first.shape[1::-1]) - other.boxes_px[:, :2]
    sure, doubtful = [], []
    for index in range(len(CLASS_NAMES)):
        least = _POSSIBLE if index == BUILDING else _SURE_WITHOUT_REAL_LABELS
        a, b = (v.select((v.classes == index) & (v.scores >= least)) for v in (found, other))
        sure_px, doubtful_px = agree(a.boxes_px, a.scores, b.boxes_px, b.scores)
        sure.append(sure_px)
        doubtful.append(doubtful_px)
    classes = np.repeat(np.arange(len(sure)), [len(boxes_px) for boxes_px in sure])
    # Speaking for every class is what silences, on real ground, those known only from drawings.
    return [
        replace(
            with_buildings(bgr, np.vstack(sure), doubtful[BUILDING]),
            classes=classes,
            speaks_for=EVERY_CLASS,
        )
        for bgr in ((first, second) if ground.has_two_dates else (first,))
    ]


def agree(
    boxes_px: Floats, scores: Floats, other_px: Floats, other_scores: Floats
) -> tuple[Floats, Floats]:
    """The boxes that two views share, averaged, and then those that may or may not be real."""
    first, second = np.nonzero(overlaps(boxes_px, other_px) > _SAME_OBJECT_IOU)
    _, once = np.unique(first, return_index=True)
    first, second = first[once], second[once]
    sure = (scores[first] + other_scores[second]) / 2 >= _SURE
    first, second = first[sure], second[sure]
    # A faint box that only one view shows is most likely nothing, and is left to count as that.
    shared = overlaps(boxes_px, other_px) > _SAME_OBJECT_IOU / 2
    doubtful = shared.any(axis=1) | (scores >= _SURE)
    other_doubtful = shared.any(axis=0) | (other_scores >= _SURE)
    doubtful[first] = other_doubtful[second] = False
    return (
        (boxes_px[first] + other_px[second]) / 2,
        np.vstack([boxes_px[doubtful], other_px[other_doubtful]]),
    )


def _detect(detector: Detector, bgr: Image) -> Landmarks:
    grey = cv2.cvtColor(np.ascontiguousarray(bgr), cv2.COLOR_BGR2GRAY)
    found = detector.detect(grey, np.ones(grey.shape, bool))
    return replace(found, classes=merge_kinds(found.classes))
