"""Lets a half-trained detector label imagery that has no labels, for it to go on learning from.

A box counts only if it is found with the image turned and mirrored, and on both dates where there
are two. That is what localization needs of a landmark: that it is found again.
"""

from dataclasses import replace

import numpy as np

from ...engines.arrays import Floats, Image
from ...engines.detector import CLASS_NAMES, Detector, Landmarks
from ..imagery import Ground
from .labels import (
    EVERY_CLASS,
    Labelled,
    at_map_scale,
    detect_in,
    mark_doubtful,
    overlaps,
    with_boxes,
)
from .taxonomy import BUILDING, merge_kinds

_SURE, POSSIBLE = 0.3, 0.1  # mean score over the views
_SURE_WITHOUT_REAL_LABELS = 0.5  # in each view; these classes get no benefit of the doubt
_SAME_OBJECT_IOU = 0.4
_MOST_MISTAKES = 12  # a scene; one misread orchard would otherwise crowd out all the rest


def label_ground(detector: Detector, ground: Ground) -> list[Labelled]:
    """One labelled image for each date. `detector` must report scores down to POSSIBLE."""
    first, second = (at_map_scale(bgr, ground.gsd_m) for bgr in (ground.map_bgr, ground.camera_bgr))
    found = _detect(detector, first)
    # Mirrored about the rising diagonal, which moves every pixel and turns the shadows.
    other = _detect(detector, second[::-1, ::-1].transpose(1, 0, 2))
    other.boxes_px[:] = other.boxes_px[:, [1, 0, 3, 2]]
    other.boxes_px[:, :2] = np.array(first.shape[1::-1]) - other.boxes_px[:, :2]
    sure, doubtful = [], []
    for index in range(len(CLASS_NAMES)):
        least = POSSIBLE if index == BUILDING else _SURE_WITHOUT_REAL_LABELS
        a, b = (v.select((v.classes == index) & (v.scores >= least)) for v in (found, other))
        sure_px, doubtful_px = agree(a.boxes_px, a.scores, b.boxes_px, b.scores)
        sure.append(sure_px)
        doubtful.append(doubtful_px)
    classes = np.repeat(np.arange(len(sure)), [len(boxes_px) for boxes_px in sure])
    # Speaking for every class is what silences, on real ground, those known only from drawings.
    dates = (first, second) if ground.has_two_dates else (first,)
    images = [with_boxes(bgr, np.vstack(sure), classes, EVERY_CLASS) for bgr in dates]
    for image in images:
        mark_doubtful(image.pixels[..., 3], doubtful[BUILDING])
    return images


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


def mistakes(detector: Detector, bare: Labelled) -> list[Labelled]:
    """Ground that holds nothing, once for each place where the detector is surest of something."""
    centres_px = _detect(detector, bare.pixels).boxes_px[:_MOST_MISTAKES, :2]
    return [replace(bare, focus_px=centre_px) for centre_px in centres_px]


def _detect(detector: Detector, bgr: Image) -> Landmarks:
    found = detect_in(detector, bgr)
    return replace(found, classes=merge_kinds(found.classes))
