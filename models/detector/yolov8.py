"""Ultralytics' YOLOv8n on one grey channel, and its static-shape form."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from ultralytics.nn.tasks import DetectionModel

from ...engines.detector import CLASS_NAMES, TILE_PX
from .crops import Crop
from .network import Network, ReportedScores, Stage, fold_features
from .yolov8_loss import DetectionLoss


class Yolov8(Network):
    """Random weights. The architecture is read from a file inside the package."""

    name = "yolov8"
    architecture = "Ultralytics YOLOv8n, one input channel"
    licence = "AGPL-3.0 (https://ultralytics.com/license)"

    def __init__(self) -> None:
        super().__init__()
        self.yolo: Any = DetectionModel("yolov8n.yaml", ch=1, nc=len(CLASS_NAMES), verbose=False)  # type: ignore[no-untyped-call]
        self._loss: DetectionLoss | None = None

    def loss(self, images: Tensor, crops: Sequence[Crop]) -> Tensor:
        self._loss = self._loss or DetectionLoss(self.yolo)  # it notes the device, so not before
        with torch.autocast(images.device.type, torch.bfloat16):
            outputs = self.yolo(images)
        return self._loss(outputs, crops)

    def stages(self) -> dict[str, Stage]:
        return {"detector": flown_stage(self.yolo, nn.Identity(), ReportedScores())}


def flown_stage(yolo: Any, prepare: nn.Module, report: nn.Module) -> Stage:
    """`prepare` makes the model's input from a tile, and `report` our scores from its own."""
    module, example = _Flown(yolo, prepare, report).eval(), torch.zeros(1, 1, TILE_PX, TILE_PX)
    with torch.no_grad():
        module(example)  # the head caches its anchors, which then export as constants
    return Stage(module, {"image": example}, ("boxes", "scores", "features"))


class _Flown(nn.Module):
    """Every anchor's box, scores and feature, with no suppression."""

    def __init__(self, yolo: Any, prepare: nn.Module, report: nn.Module) -> None:
        super().__init__()
        self.yolo = copy.deepcopy(yolo).cpu().eval().to(memory_format=torch.contiguous_format)
        self.yolo.fuse(verbose=False)
        self.prepare, self.report = prepare, report

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(B, 1, H, W) to boxes (B, 4, A) in pixels, scores (B, 17, A) and features (B, 64, A)."""
        decoded, raw = self.yolo(self.prepare(image))
        # The paper's box feature: the neck's output at the anchor, averaged down to 64 channels.
        features = [fold_features(level.flatten(2)) for level in raw["feats"]]
        return decoded[:, :4], self.report(decoded[:, 4:]), torch.cat(features, dim=2)
