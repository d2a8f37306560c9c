"""Faster R-CNN's two losses, for labels that speak for only some classes and some pixels."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import box_convert, complete_box_iou_loss

from ...engines.arrays import Floats, Ints, Mask
from ...engines.detector_regions import choose_regions
from .crops import CROP_PX, Crop
from .labels import overlaps
from .masked_loss import counted_classes, kind_loss, masked_cross_entropy
from .taxonomy import BUILDING_KINDS, class_mask, merge_kinds

_ANCHORS_PER_BOX = 6
_LEAST_REACH_PX = 6.0  # so that a box smaller than a cell still has anchors
_PER_CROP = np.array([120, 40, 12])  # proposals looked at; regions; most regions made from labels
_JITTER = 0.13  # of a label's size
_ON_OBJECT_IOU, _CLEARLY_ON_IOU = 0.3, 0.75  # a region's target rises from 0 to 1 between them
_PROPOSAL_BOX_GAIN, _REGION_BOX_GAIN = 5.0, 4.0


def proposal_loss(
    anchors_px: Tensor, boxes_px: Tensor, logits: Tensor, crops: Sequence[Crop]
) -> Tensor:
    """Anchors (4, A), and the boxes (B, 4, A) and logits (B, 17, A) proposed from them."""
    centres_px = _rows(anchors_px)[:, :2]
    proposed = zip(crops, _rows(boxes_px), _rows(logits.sigmoid()), strict=True)
    owners, quality = zip(*(_assign_anchors(centres_px, *each) for each in proposed), strict=True)
    known = np.stack([_trusted(crop, centres_px) for crop in crops])[..., None]
    # Kinds are the second stage's business: here they are taught to be silent.
    known = known & (counted_classes(crops) | class_mask(*BUILDING_KINDS))
    weights = np.stack(quality)
    labels = _number_through(owners, crops)
    scores, boxes = _losses(boxes_px, logits, crops, labels, weights, weights, known)
    return scores + _PROPOSAL_BOX_GAIN * boxes


def sample_regions(boxes_px: Tensor, logits: Tensor, crops: Sequence[Crop]) -> Tensor:
    """(B, R, 4): shaken labels, which the head can learn from at once, then the best proposals."""
    regions_px = []
    proposals, regions, from_labels = _PER_CROP * len(crops[0].image) ** 2 // CROP_PX**2
    objectness = logits.detach().amax(dim=1).sigmoid().cpu().numpy()
    for crop, proposed_px, scores in zip(crops, _rows(boxes_px), objectness, strict=True):
        rng = np.random.default_rng(crop.image[::16, ::16].view(np.uint32).sum())  # reproducible
        true_px = rng.permutation(crop.boxes_px)[:from_labels]
        shake = rng.normal(0, _JITTER, true_px.shape)
        centres_px = true_px[:, :2] + shake[:, :2] * true_px[:, 2:]
        shaken_px = np.hstack([centres_px, true_px[:, 2:] * np.exp(1.5 * shake[:, 2:])])
        best_px = proposed_px[choose_regions(proposed_px, scores, 0.0, proposals)]
        regions_px.append(np.resize(np.vstack([shaken_px, best_px]), (regions, 4)))
    return torch.from_numpy(np.stack(regions_px)).to(boxes_px)


def region_loss(
    regions_px: Tensor, boxes_px: Tensor, logits: Tensor, crops: Sequence[Crop]
) -> Tensor:
    """Regions (B, R, 4), and the boxes (B, 4, R) and logits (B, 17, R) that the head made of them.

    A score is taught to say how well the refined box fits, which is what ranks detections.
    """
    owners, fits, trusted = [], [], []
    for crop, given_px, made_px in zip(
        crops, regions_px.cpu().numpy(), _rows(boxes_px), strict=True
    ):
        true_px = np.vstack([crop.boxes_px, np.zeros(4)])  # never empty
        iou = overlaps(given_px, true_px)
        owner = np.where(iou.max(axis=1) >= _ON_OBJECT_IOU, iou.argmax(axis=1), -1)
        owners.append(owner)
        fits.append(overlaps(made_px, true_px)[np.arange(len(owner)), owner])
        trusted.append(_trusted(crop, given_px[:, :2]))
    labels = _number_through(owners, crops)
    quality = np.interp(np.stack(fits), (_ON_OBJECT_IOU, _CLEARLY_ON_IOU), (0, 1))
    known = np.stack(trusted)[..., None] & counted_classes(crops)
    scores, boxes = _losses(boxes_px, logits, crops, labels, quality, 1.0 * (labels >= 0), known)
    classes = np.concatenate([crop.classes for crop in crops])[labels[quality > 0.5]]
    kinds = kind_loss(logits.transpose(1, 2)[torch.from_numpy(quality > 0.5)], classes)
    return scores + _REGION_BOX_GAIN * boxes + kinds


def _assign_anchors(
    centres_px: Floats, crop: Crop, boxes_px: Floats, chances: Floats
) -> tuple[Ints, Floats]:
    """Each anchor's label, or -1, and its target score.

    A label takes the anchors inside it that already fit and score it best (Feng et al., 2021). At
    first a proposal is its anchor, so this begins as the usual matching by overlap.
    """
    if not len(crop.classes):
        return np.full(len(centres_px), -1), np.zeros(len(centres_px))
    true_px = crop.boxes_px
    reach_px = np.maximum(true_px[:, None, 2:] / 2, _LEAST_REACH_PX)
    inside = (np.abs(centres_px - true_px[:, None, :2]) <= reach_px).all(axis=2)
    iou = overlaps(true_px, boxes_px) * inside
    affinity = iou**4 * np.sqrt(chances.T[merge_kinds(crop.classes)])
    least = np.partition(affinity, -_ANCHORS_PER_BOX, axis=1)[:, -_ANCHORS_PER_BOX, None]
    iou *= affinity >= least
    owner = iou.argmax(axis=0)
    affinity *= (iou > 0) & (owner == np.arange(len(true_px))[:, None])
    best = np.maximum(affinity.max(axis=1, keepdims=True), 1e-20)
    quality = (affinity / best * iou.max(axis=1, keepdims=True)).max(axis=0)
    return np.where(quality > 0, owner, -1), quality


def _losses(
    boxes_px: Tensor,
    logits: Tensor,
    crops: Sequence[Crop],
    labels: Ints,
    quality: Floats,
    box_weights: Floats,
    known: Mask,
) -> tuple[Tensor, Tensor]:
    """The loss of the scores and that of the boxes. `labels` (B, N) count through the batch."""
    matched = labels >= 0
    classes = merge_kinds(np.concatenate([crop.classes for crop in crops]))[labels[matched]]
    true_px = np.vstack([crop.boxes_px for crop in crops])[labels[matched]]
    targets = np.zeros(known.shape, np.float32)
    targets[matched, classes] = quality[matched]
    wanted, wanted_px, weights = (
        torch.from_numpy(each).to(logits) for each in (targets, true_px, box_weights[matched])
    )
    counted = torch.from_numpy(known).to(logits.device)
    scores = masked_cross_entropy(logits.transpose(1, 2), wanted, counted).sum()
    pair = (boxes_px.transpose(1, 2)[torch.from_numpy(matched)], wanted_px)
    misfit = complete_box_iou_loss(*(box_convert(each, "cxcywh", "xyxy") for each in pair))
    boxes = (misfit * weights).sum() / weights.sum().clamp(min=1)
    return scores / wanted.sum().clamp(min=len(crops)), boxes


def _number_through(owners: Sequence[Ints], crops: Sequence[Crop]) -> Ints:
    firsts = np.cumsum([0, *(len(crop.classes) for crop in crops[:-1])])
    stacked = np.stack(owners)
    return np.where(stacked >= 0, stacked + firsts[:, None], -1)


def _trusted(crop: Crop, points_px: Floats) -> Mask:
    x_px, y_px = points_px.astype(int).clip(0, len(crop.trusted) - 1).T
    return np.asarray(crop.trusted[y_px, x_px])


def _rows(columns: Tensor) -> Floats:
    return columns.detach().transpose(-1, -2).cpu().numpy()
