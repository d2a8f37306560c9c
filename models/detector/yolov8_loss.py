"""Ultralytics' detection loss, for labels that speak for only some classes and some pixels."""

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from ultralytics.utils.loss import v8DetectionLoss

from .crops import Crop
from .masked_loss import counted_classes, kind_loss, masked_cross_entropy
from .taxonomy import merge_kinds

_GAINS = SimpleNamespace(box=7.5, cls=1.0, dfl=1.5)


class DetectionLoss:
    def __init__(self, yolo: Any) -> None:
        yolo.args = _GAINS
        self._loss = v8DetectionLoss(yolo)
        self._loss.bce = self._masked_cross_entropy  # type: ignore[assignment]
        self._strides_px = [int(stride) for stride in yolo.stride]
        self._known = torch.empty(0)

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
        self._known = torch.from_numpy(flat[..., None] & counted_classes(crops)).to(device)

        counts = [len(crop.classes) for crop in crops]
        classes = np.concatenate([crop.classes for crop in crops])
        targets = {
            "batch_idx": np.repeat(np.arange(len(crops)), counts),
            "cls": merge_kinds(classes),
            "bboxes": np.vstack([crop.boxes_px for crop in crops]) / len(crops[0].image),
        }
        (matched, box_in_crop, *_), losses, _ = self._loss.get_assigned_targets_and_loss(
            outputs, {name: torch.from_numpy(value).float() for name, value in targets.items()}
        )
        first_box = torch.tensor(np.cumsum([0, *counts[:-1]]), device=device)
        box = (box_in_crop + first_box[:, None])[matched.bool()].long().cpu().numpy()
        logits = outputs["scores"].permute(0, 2, 1)[matched.bool()]
        total: Tensor = losses.sum() + kind_loss(logits, classes[box])
        return total

    def _masked_cross_entropy(self, logits: Tensor, targets: Tensor) -> Tensor:
        return masked_cross_entropy(logits, targets, self._known)
