"""The landmark detector: boxes, classes and a feature a box from a north-up grey image."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from .arrays import Floats, Image, Ints, Mask
from .backend import Engine
from .detector_regions import LEVEL_PREFIX, distinct_boxes, examine_regions

TILE_PX = 320
FEATURE_SIZE = 64
# The paper's Table I in its order ("saving box" is a storage tank), then any other building.
CLASS_NAMES = (
    "low-rise residential",
    "mid-rise residential",
    "high-rise residential",
    "storage tank",
    "baseball field",
    "basketball court",
    "playground",
    "bridge",
    "irregular building",
    "intersection",
    "parking lot",
    "chimney",
    "tennis court",
    "football field",
    "rugby field",
    "lighthouse",
    "building",
)
MIN_SCORE = 0.25

_OVERLAP_PX = 64  # anything this small lies whole in the tile that owns its centre
_SEAM_PX = 4  # two tiles disagree a little on a centre; without slack both could disown it
_MAX_IOU = 0.45
_MIN_VALID_SHARE = 0.5
_CONTRAST_FLOOR = 8.0  # grey levels; keeps bare fields from being stretched into shapes


@dataclass(frozen=True)
class Landmarks:
    """Detections, best first. (0, 0) is the top-left corner of the image, not a pixel's centre."""

    boxes_px: Floats  # (N, 4) centre x, centre y, width, height
    scores: Floats  # (N,)
    classes: Ints  # (N,) indices into CLASS_NAMES
    features: Floats  # (N, FEATURE_SIZE)
    # (FEATURE_SIZE,) of the whole image: the paper's r(0)
    global_feature: Floats = field(default_factory=lambda: np.zeros(FEATURE_SIZE, np.float32))

    @staticmethod
    def empty() -> Landmarks:
        return Landmarks(
            np.zeros((0, 4), np.float32),
            np.zeros(0, np.float32),
            np.zeros(0, np.int64),
            np.zeros((0, FEATURE_SIZE), np.float32),
        )

    def __len__(self) -> int:
        return len(self.scores)

    def select(self, which: Ints | Mask) -> Landmarks:
        parts = (self.boxes_px, self.scores, self.classes, self.features)
        boxes_px, scores, classes, features = (part[which] for part in parts)
        return Landmarks(boxes_px, scores, classes, features, self.global_feature)


def standardise(grey: Image, valid: Mask) -> Floats:
    """The network's input: zero mean and near unit deviation, and zero where there is no data."""
    mean, deviation = (float(v[0, 0]) for v in cv2.meanStdDev(grey, mask=valid.astype(np.uint8)))
    return np.asarray((grey.astype(np.float32) - mean) * valid / (deviation + _CONTRAST_FLOOR))


class Detector:
    """YOLOv8 is one engine. For Faster R-CNN, `engine` proposes regions to `box_head`."""

    def __init__(
        self, engine: Engine, min_score: float = MIN_SCORE, box_head: Engine | None = None
    ) -> None:
        self._engine = engine
        self._box_head = box_head
        self._min_score = min_score

    def detect(self, grey: Image, valid: Mask) -> Landmarks:
        """Find the landmarks in a uint8 image of any size, in overlapping tiles if it is large."""
        found, areas_px = [Landmarks.empty()], [1e-6]
        for rows, own_y_px in _tiles(grey.shape[0]):
            for columns, own_x_px in _tiles(grey.shape[1]):
                if not (area_px := np.count_nonzero(valid[rows, columns])):
                    continue
                areas_px.append(float(area_px))
                tile = self._detect_tile(grey[rows, columns], valid[rows, columns])
                tile.boxes_px[:, :2] += (columns.start, rows.start)
                centres_px = tile.boxes_px[:, :2]
                low_px, high_px = np.transpose([own_x_px, own_y_px])
                found.append(tile.select(((centres_px >= low_px) & (centres_px < high_px)).all(1)))
        return _suppress_overlaps(
            Landmarks(
                np.concatenate([part.boxes_px for part in found]),
                np.concatenate([part.scores for part in found]),
                np.concatenate([part.classes for part in found]),
                np.concatenate([part.features for part in found]),
                np.average([part.global_feature for part in found], 0, areas_px).astype(np.float32),
            )
        )

    def _detect_tile(self, grey: Image, valid: Mask) -> Landmarks:
        image = np.zeros((1, 1, TILE_PX, TILE_PX), np.float32)
        image[0, 0, : grey.shape[0], : grey.shape[1]] = standardise(grey, valid)
        outputs = self._engine.run({"image": image})
        if self._box_head is None:
            return self._keep_best(outputs, valid, _mean_of_anchors(outputs, valid))
        global_feature = _mean_of_levels(outputs, valid)
        if examined := examine_regions(self._box_head, outputs, self._min_score):
            return self._keep_best(examined, valid, global_feature)
        return replace(Landmarks.empty(), global_feature=global_feature)

    def _keep_best(
        self, outputs: Mapping[str, Floats], valid: Mask, global_feature: Floats
    ) -> Landmarks:
        by_class = outputs["scores"][0]
        scores = by_class.max(axis=0)
        anchors = np.flatnonzero(scores >= self._min_score)
        candidates = Landmarks(
            outputs["boxes"][0].T[anchors],
            scores[anchors],
            by_class[:, anchors].argmax(axis=0),
            outputs["features"][0].T[anchors],
            global_feature,
        )
        candidates = candidates.select(valid_share(candidates.boxes_px, valid) > _MIN_VALID_SHARE)
        return _suppress_overlaps(candidates)


def valid_share(boxes_px: Floats, valid: Mask) -> Floats:
    """How much of each box covers data. What lies beyond the image counts as none."""
    sums = cv2.integral(valid.astype(np.uint8))
    low_px = np.rint(boxes_px[:, :2] - boxes_px[:, 2:] / 2).astype(np.int64)
    high_px = np.rint(boxes_px[:, :2] + boxes_px[:, 2:] / 2).astype(np.int64)
    left, top = np.clip(low_px, 0, valid.shape[::-1]).T
    right, bottom = np.clip(high_px, 0, valid.shape[::-1]).T
    covered = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
    return np.asarray(covered / np.maximum((high_px - low_px).prod(axis=1), 1))


def _tiles(length_px: int) -> list[tuple[slice, tuple[float, float]]]:
    """Evenly spread tiles along one axis, each with the span of box centres that it answers for."""
    count = max(-(-(length_px - _OVERLAP_PX) // (TILE_PX - _OVERLAP_PX)), 1)
    starts_px = np.linspace(0, max(length_px - TILE_PX, 0), count).astype(int)
    seams_px = [0, *(starts_px[:-1] + starts_px[1:] + TILE_PX) / 2, length_px]
    return [
        (slice(start, start + TILE_PX), (seams_px[i] - _SEAM_PX, seams_px[i + 1] + _SEAM_PX))
        for i, start in enumerate(starts_px)
    ]


def _suppress_overlaps(found: Landmarks) -> Landmarks:
    """Non-maximum suppression across classes: one object must not become two nodes of a graph."""
    return found.select(distinct_boxes(found.boxes_px, found.scores, _MAX_IOU))


def _mean_of_anchors(outputs: Mapping[str, Floats], valid: Mask) -> Floats:
    """YOLOv8's global feature: the neck's outputs, over the anchors that look at data."""
    x_px, y_px = outputs["boxes"][0, :2].astype(np.int64).clip(0, TILE_PX - 1)
    counted = _whole_tile(valid)[y_px, x_px].astype(np.float32)
    return np.asarray(outputs["features"][0] @ counted / max(counted.sum(), 1))


def _mean_of_levels(outputs: Mapping[str, Floats], valid: Mask) -> Floats:
    """Faster R-CNN's global feature: the pyramid's levels, over the cells that hold data."""
    means, whole = [], _whole_tile(valid)
    for level in (value[0] for name, value in outputs.items() if name.startswith(LEVEL_PREFIX)):
        stride_px = TILE_PX // level.shape[1]
        counted = whole[stride_px // 2 :: stride_px, stride_px // 2 :: stride_px].ravel()
        total = level.reshape(len(level), -1) @ counted.astype(np.float32)
        means.append(total.reshape(FEATURE_SIZE, -1).mean(axis=1) / max(counted.sum(), 1))
    return np.asarray(np.mean(means, axis=0), np.float32)


def _whole_tile(valid: Mask) -> Mask:
    whole = np.zeros((TILE_PX, TILE_PX), bool)
    whole[: valid.shape[0], : valid.shape[1]] = valid
    return whole
