"""What the detectors share: how they are trained, what they report and how they are exported."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from ...engines.arrays import Floats
from ...engines.detector import CLASS_NAMES, FEATURE_SIZE, Detector
from ...engines.model_folder import file_names
from ..export import export_onnx
from .crops import Crop
from .taxonomy import BUILDING, BUILDING_KINDS, class_mask

_SURE_OF_KIND = 0.8  # below this a building is reported as a plain one


@dataclass(frozen=True)
class Stage:
    """One static graph. Its weights keep the names that they have in training."""

    module: nn.Module
    example_inputs: Mapping[str, Tensor]
    output_names: Sequence[str]


class Flown(ABC):
    name: str  # one of DETECTORS
    architecture: str
    licence: str

    @abstractmethod
    def stages(self) -> dict[str, Stage]:
        """A copy on the CPU as it is flown, by its roles in a model folder."""


class Network(nn.Module, Flown):
    @abstractmethod
    def loss(self, images: Tensor, crops: Sequence[Crop]) -> Tensor:
        """`images` (B, 1, H, W) are those of `crops`."""


class ReportedScores(nn.Module):
    """A building's score goes to its kind where that is clear, and otherwise stays where it is.

    The best score and the best class say so without a step, which a GPU's rounding could cross.
    """

    is_kind: Tensor
    is_plain: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name, indices in (("is_kind", BUILDING_KINDS), ("is_plain", (BUILDING,))):
            self.register_buffer(name, torch.from_numpy(class_mask(*indices)).float()[:, None])

    def forward(self, chances: Tensor) -> Tensor:
        """(B, 17, N) in and out."""
        votes = chances * self.is_kind + _SURE_OF_KIND * self.is_plain
        shares = votes / votes.amax(dim=1, keepdim=True)
        others = chances * (1 - self.is_kind - self.is_plain)
        return others + chances[:, BUILDING : BUILDING + 1] * shares


def fold_features(features: Tensor) -> Tensor:
    """(B, C, N) to (B, 64, N), by averaging neighbouring channels."""
    batch, channels, count = features.shape
    if channels % FEATURE_SIZE:  # only in models from elsewhere: some channels count twice
        features = features[:, torch.arange(channels + -channels % FEATURE_SIZE) % channels]
    return features.reshape(batch, FEATURE_SIZE, -1, count).mean(dim=2)


def export_detector(network: Flown, folder: Path) -> None:
    metadata = {
        "architecture": network.architecture,
        "license": network.licence,
        "classes": ",".join(CLASS_NAMES),
    }
    for role, stage in network.stages().items():
        path = folder / file_names(network.name)[role]
        export_onnx(stage.module, stage.example_inputs, stage.output_names, path, metadata)


def as_detector(network: Flown, device: torch.device, min_score: float) -> Detector:
    """A network in training behind the flight's own Detector, without exporting it."""
    engines = {role: _TorchEngine(stage, device) for role, stage in network.stages().items()}
    return Detector(engines["detector"], min_score, engines.get("box-head"))


class _TorchEngine:
    backend = "PyTorch"
    any_size = False

    def __init__(self, stage: Stage, device: torch.device) -> None:
        self._stage, self._device = stage, device
        stage.module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    @torch.no_grad()
    def run(self, inputs: Mapping[str, Floats]) -> dict[str, Floats]:
        stage = self._stage
        outputs = stage.module(
            *(torch.from_numpy(inputs[name]).to(self._device) for name in stage.example_inputs)
        )
        return {
            n: value.cpu().numpy() for n, value in zip(stage.output_names, outputs, strict=True)
        }
