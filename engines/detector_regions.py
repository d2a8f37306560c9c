"""Faster R-CNN's second stage. Choosing regions depends on the data, so it is done here, between
two static graphs."""

from collections.abc import Mapping

import cv2
import numpy as np

from .arrays import Floats, Ints
from .backend import Engine

REGIONS_PER_RUN = 64
LEVEL_PREFIX = "level"  # of the feature maps that the first graph hands to the second

_MOST_REGIONS = 4 * REGIONS_PER_RUN
_MOST_PROPOSALS = 1000
_SAME_REGION_IOU = 0.55


def distinct_boxes(boxes_px: Floats, scores: Floats, max_iou: float) -> Ints:
    """Non-maximum suppression of (N, 4) centres and sizes: the indices kept, best first."""
    sizes_px = boxes_px[:, 2:]
    rectangles_px = np.hstack([boxes_px[:, :2] - sizes_px / 2, sizes_px])
    kept = cv2.dnn.NMSBoxes(rectangles_px.tolist(), scores.tolist(), 0.0, max_iou)
    return np.asarray(kept, np.int64)


def choose_regions(boxes_px: Floats, objectness: Floats, least: float, most: int) -> Ints:
    """Of the `most` best proposals that reach `least`, those that differ from each other."""
    best = np.flatnonzero(objectness >= least)
    best = best[np.argsort(-objectness[best], kind="stable")[:most]]
    return best[distinct_boxes(boxes_px[best], objectness[best], _SAME_REGION_IOU)]


def examine_regions(
    box_head: Engine, proposed: Mapping[str, Floats], min_score: float
) -> dict[str, Floats] | None:
    """The best proposals' boxes, scores and features, laid out as a one-stage network's are.

    A score is the geometric mean of both stages', so a proposal under `min_score` squared cannot
    reach it. Over bare ground none does, and the head is not run.
    """
    boxes_px, objectness = proposed["boxes"][0].T, proposed["objectness"][0]
    chosen = choose_regions(boxes_px, objectness, min_score**2, _MOST_PROPOSALS)[:_MOST_REGIONS]
    if not len(chosen):
        return None
    levels = {name: value for name, value in proposed.items() if name.startswith(LEVEL_PREFIX)}
    runs = -(-len(chosen) // REGIONS_PER_RUN)
    padded_px = boxes_px[np.resize(chosen, (runs, 1, REGIONS_PER_RUN))]
    parts = [box_head.run({**levels, "regions": regions_px}) for regions_px in padded_px]
    outputs = {
        name: np.concatenate([part[name] for part in parts], axis=2)[..., : len(chosen)]
        for name in parts[0]
    }
    outputs["scores"] = np.sqrt(outputs["scores"] * objectness[chosen])
    return outputs
