"""Ultralytics' YOLOv8n on one grey channel, and its static-shape export."""

import copy
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from ultralytics.nn.tasks import DetectionModel

from ...engines.detector import CLASS_NAMES, FEATURE_SIZE, TILE_PX
from ..export import export_onnx
from .taxonomy import BUILDING, BUILDING_KINDS, class_mask

_SURE_OF_KIND = 0.8  # below this a building is reported as a plain one
_METADATA = {
    "architecture": "Ultralytics YOLOv8n, one input channel",
    "license": "AGPL-3.0 (https://ultralytics.com/license)",
    "classes": ",".join(CLASS_NAMES),
}


def build_yolov8() -> Any:
    """Random weights. The architecture is read from a file inside the package."""
    return DetectionModel("yolov8n.yaml", ch=1, nc=len(CLASS_NAMES), verbose=False)  # type: ignore[no-untyped-call]


class FlightDetector(nn.Module):
    """The network as flown: every anchor's box, scores and feature, with no suppression."""

    is_kind: Tensor
    is_building: Tensor

    def __init__(self, yolo: Any) -> None:
        super().__init__()
        self.yolo = copy.deepcopy(yolo).cpu().eval().to(memory_format=torch.contiguous_format)
        self.yolo.fuse(verbose=False)
        for name, indices in (("is_kind", BUILDING_KINDS), ("is_building", (BUILDING,))):
            self.register_buffer(name, torch.from_numpy(class_mask(*indices)).float()[:, None])

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(B, 1, H, W) to boxes (B, 4, A) in pixels, scores (B, 17, A) and features (B, 64, A)."""
        decoded, raw = self.yolo(image)
        boxes_px, chances = decoded[:, :4], decoded[:, 4:]
        # A building's score goes to its kind where that is clear, and otherwise stays where it is.
        building = chances[:, BUILDING : BUILDING + 1]
        sure = (chances > _SURE_OF_KIND).float() * self.is_kind
        plain = (1 - sure.amax(dim=1, keepdim=True)) * self.is_building
        scores = chances * (1 - self.is_kind - self.is_building) + building * (sure + plain)
        # The paper's box feature: the neck's output at the anchor, averaged down to 64 channels.
        features = [
            level.reshape(len(image), FEATURE_SIZE, level.shape[1] // FEATURE_SIZE, -1).mean(dim=2)
            for level in raw["feats"]
        ]
        return boxes_px, scores, torch.cat(features, dim=2)


def export_detector(yolo: Any, path: Path) -> None:
    example = torch.zeros(1, 1, TILE_PX, TILE_PX)
    detector = FlightDetector(yolo).eval()
    with torch.no_grad():
        detector(example)  # the head caches its anchors, which then export as constants
    export_onnx(detector, {"image": example}, ["boxes", "scores", "features"], path, _METADATA)
