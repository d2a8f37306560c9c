"""Ultralytics' detection loss, for labels that speak for only some classes and some pixels."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from ultralytics.utils.loss import v8DetectionLoss

from ...engines.arrays import Ints
from ...engines.detector import CLASS_NAMES
from .crops import CROP_PX, Crop
from .taxonomy import BUILDING, BUILDING_KINDS, class_mask, is_building, merge_kinds

_GAINS = SimpleNamespace(box=7.5, cls=1.0, dfl=1.5)
_KIND_GAIN = 0.3


class DetectionLoss:
    def __init__(self, yolo: Any) -> None:
        yolo.args = _GAINS
        self._loss = v8DetectionLoss(yolo)
        self._loss.bce = self._masked_cross_entropy  # type: ignore[assignment]
        self._strides_px = [int(stride) for stride in yolo.stride]
        self._trusted = self._speaks_for = torch.empty(0)

    def __call__(self, outputs: dict[str, Any], crops: Sequence[Crop]) -> Tensor:
        """`outputs` are the head's raw ones for `crops`."""
        outputs = {
            **outputs,
            "boxes": outputs["boxes"].float(),
            "scores": outputs["scores"].float(),
        }
        outputs["feats"] = [level.detach().float() for level in outputs["feats"]]
        device = outputs["scores"].device
        trusted = np.stack([crop.trusted for crop in crops])
        at_anchors = [trusted[:, s // 2 :: s, s // 2 :: s] for s in self._strides_px]
        flat = np.hstack([level.reshape(len(crops), -1) for level in at_anchors])
        speaks_for = np.stack([crop.speaks_for for crop in crops]) & ~class_mask(*BUILDING_KINDS)
        self._trusted = torch.from_numpy(flat[..., None]).to(device)
        self._speaks_for = torch.from_numpy(speaks_for[:, None]).to(device)

        counts = [len(crop.classes) for crop in crops]
        classes = np.concatenate([crop.classes for crop in crops])
        targets = {
            "batch_idx": np.repeat(np.arange(len(crops)), counts),
            "cls": merge_kinds(classes),
            "bboxes": np.vstack([crop.boxes_px for crop in crops]) / CROP_PX,
        }
        (matched, box_in_crop, *_), losses, _ = self._loss.get_assigned_targets_and_loss(
            outputs, {name: torch.from_numpy(value).float() for name, value in targets.items()}
        )
        first_box = torch.tensor(np.cumsum([0, *counts[:-1]]), device=device)
        box = (box_in_crop + first_box[:, None])[matched.bool()].long().cpu().numpy()
        logits = outputs["scores"].permute(0, 2, 1)[matched.bool()]
        total: Tensor = losses.sum() + _KIND_GAIN * _kind_loss(logits, classes[box])
        return total

    def _masked_cross_entropy(self, logits: Tensor, targets: Tensor) -> Tensor:
        counted = (self._trusted & self._speaks_for) | (targets > 0)
        return functional.binary_cross_entropy_with_logits(
            logits, targets, counted.float(), reduction="none"
        )


def _kind_loss(logits: Tensor, classes: Ints) -> Tensor:
    """On a building, every other output is known: its kind if it has one, and nothing else."""
    one_hot = np.eye(len(CLASS_NAMES), dtype=np.float32)[classes]
    counted = is_building(classes)[:, None] & ~class_mask(BUILDING)
    wanted, weights = (torch.from_numpy(a).to(logits) for a in (one_hot, counted))
    total = functional.binary_cross_entropy_with_logits(logits, wanted, weights, reduction="sum")
    return total / max(len(classes), 1)
