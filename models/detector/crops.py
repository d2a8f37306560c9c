"""Training crops: turned, scaled, seen by another sensor, and cut off as a levelled frame is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from ...engines.arrays import Floats, Ints, Mask
from ...engines.detector import standardise, valid_share
from ...maps.synthetic.world import boxes_around
from .. import augment
from ..augment import Rng
from .labels import DOUBTFUL, LABELLED, Labelled, mark_doubtful, overlaps

CROP_PX = 160

_SMALLEST_PX = 5.0
_WHOLE_ENOUGH = 0.6  # of a box that must show for it to be a target; it keeps its full size
_LARGEST_PASTED_PX = 64
_PASTE_FRINGE_PX = 3  # takes the eaves and some shadow along


@dataclass(frozen=True)
class Crop:
    image: Floats  # square, the network's input
    trusted: Mask  # where a detection that matches no box is a mistake
    boxes_px: Floats
    classes: Ints
    speaks_for: Mask


def cut(rng: Rng, source: Labelled, crop_px: int = CROP_PX) -> Labelled:
    """A square at any rotation, most often near a landmark, and more so near a rare one."""
    size_px = np.array(source.pixels.shape[1::-1])
    centre_px = rng.uniform(0, 1, 2) * size_px
    if source.focus_px is not None:
        centre_px = source.focus_px + rng.uniform(-0.3, 0.3, 2) * crop_px
    elif len(source.classes) and rng.random() < 0.8:
        odds = np.bincount(source.classes)[source.classes] ** -0.7
        centre_px = rng.choice(source.outlines_px, p=odds / odds.sum()).mean(axis=0)
        centre_px = centre_px + rng.uniform(-0.35, 0.35, 2) * crop_px
    inset_px = np.minimum(0.4 * crop_px, size_px / 2)
    return _warp(source, _random_view(rng), centre_px.clip(inset_px, size_px - inset_px), crop_px)


def paste_roofs(rng: Rng, ground: Labelled, donors: Sequence[Labelled]) -> Labelled:
    """Move real roofs onto other ground, and bare patches too, so that a seam is no clue."""
    pixels, outlines_px = ground.pixels.copy(), ground.outlines_px
    classes = ground.classes
    for _ in range(rng.integers(4, 16)):
        donor = donors[int(rng.integers(len(donors)))]
        index = int(rng.integers(len(donor.classes)))
        centre_px = donor.outlines_px[index].mean(axis=0)
        is_roof = rng.random() < 0.7
        if not is_roof:
            moved_px = rng.uniform(0, 1, 2) * donor.pixels.shape[1::-1]
            bare_px = donor.outlines_px[index : index + 1] - centre_px + moved_px
            if overlaps(boxes_around(bare_px), boxes_around(donor.outlines_px)).any():
                continue
            donor, index, centre_px = replace(donor, outlines_px=bare_px), 0, moved_px
        one = replace(donor, outlines_px=donor.outlines_px[index : index + 1])
        patch = _warp(one, _random_view(rng), centre_px, _LARGEST_PASTED_PX)
        left, top = rng.integers(0, len(pixels) - _LARGEST_PASTED_PX, 2)
        placed_px = patch.outlines_px + np.array([left, top])
        box_px = boxes_around(placed_px)
        too_large = box_px[0, 2:].max() > _LARGEST_PASTED_PX - 4 * _PASTE_FRINGE_PX
        if too_large or overlaps(box_px, boxes_around(outlines_px)).any():
            continue
        region = pixels[top : top + _LARGEST_PASTED_PX, left : left + _LARGEST_PASTED_PX]
        share = _stencil(patch)
        region[:] = cv2.blendLinear(patch.pixels, region, share, 1 - share)
        if is_roof:
            outlines_px = np.vstack([outlines_px, placed_px])
            classes = np.append(classes, donor.classes[index])
    return Labelled(pixels, outlines_px, classes, ground.speaks_for)


def photograph(rng: Rng, square: Labelled) -> Crop:
    strength = rng.uniform(0, 0.6) if rng.random() < 0.4 else 0.0
    grey = augment.to_grey(rng, square.pixels[..., :3], strength)
    if rng.random() < 0.6:
        grey = augment.retone(rng, grey, monotonic=rng.random() < 0.9)
    if rng.random() < 0.1:  # thermal cameras come in either polarity
        grey = grey.max() - grey
    if rng.random() < 0.15:
        grey = augment.cloud_shadow(rng, grey)
    grey = augment.degrade(rng, grey, most_blur_px=1.3)
    state = square.pixels[..., 3] * augment.frame_edge(rng, len(grey))
    valid = state >= DOUBTFUL
    # In flight the statistics are those of a whole tile, of which this may be a quarter.
    image = standardise(grey, valid) * rng.uniform(0.7, 1.4) + valid * rng.normal(0, 0.25)

    boxes_px = boxes_around(square.outlines_px)
    shown = valid_share(boxes_px, valid)
    target = (shown >= _WHOLE_ENOUGH) & (boxes_px[:, 2:].min(axis=1) >= _SMALLEST_PX)
    mark_doubtful(state, boxes_px[~target & (shown > 0)])
    return Crop(
        image.astype(np.float32),
        (state == LABELLED) | ~valid,
        boxes_px[target],
        square.classes[target],
        square.speaks_for,
    )


def _random_view(rng: Rng) -> Floats:
    """A 2x2 matrix. Quarter turns are favoured, because they keep a real box exact."""
    angle_rad = rng.integers(4) * np.pi / 2 if rng.random() < 0.35 else rng.uniform(0, 2 * np.pi)
    cos, sin = np.cos(angle_rad), np.sin(angle_rad)
    scales = np.exp(rng.uniform(-0.35, 0.3) + rng.uniform(-0.12, 0.12, 2))
    return np.asarray(np.array([[cos, -sin], [sin, cos]]) * scales * (rng.choice([-1, 1]), 1))


def _warp(source: Labelled, view: Floats, centre_px: Floats, size_px: int) -> Labelled:
    shift_px = size_px / 2 - view @ centre_px
    # OpenCV counts from a pixel's centre, and the labels from its corner.
    matrix = np.column_stack([view, shift_px + view.sum(axis=1) / 2 - 0.5])
    pixels = cv2.warpAffine(source.pixels, matrix, (size_px, size_px))
    return replace(source, pixels=pixels, outlines_px=source.outlines_px @ view.T + shift_px)


def _stencil(patch: Labelled) -> Floats:
    outline_px = np.rint(patch.outlines_px[0, :4] - 0.5).astype(np.int32)
    share = np.zeros(patch.pixels.shape[:2], np.float32)
    cv2.fillConvexPoly(share, outline_px, (1.0,))
    cv2.polylines(share, [outline_px], True, (1.0,), 2 * _PASTE_FRINGE_PX)
    return np.asarray(cv2.GaussianBlur(share, (0, 0), 1.2) * (patch.pixels[..., 3] == LABELLED))
