"""The matcher network, and its export."""

import copy
from pathlib import Path

import torch
from torch import Tensor, nn

from ...engines.matcher import CHANNELS, TILE_PX
from ..export import export_onnx


def _layer(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    # An even kernel keeps a strided output centred on the pixels that it stands for.
    kernel = 4 if stride == 2 else 3
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class MatcherNetwork(nn.Module):
    """(B, 1, H, W) contrast-normalised grey to (B, 16, H/4, W/4) descriptors."""

    def __init__(self) -> None:
        super().__init__()
        self.fine = nn.Sequential(_layer(1, 16, 2), _layer(16, 32, 2), _layer(32, 32))
        self.down = _layer(32, 64, 2)
        self.coarse = nn.Sequential(_layer(64, 64), _layer(64, 64))
        self.up = nn.Sequential(nn.Conv2d(64, 32, 1), nn.Upsample(scale_factor=2.0))
        self.merge = _layer(32, 32)
        self.head = nn.Conv2d(32, CHANNELS, 1)

    def forward(self, image: Tensor) -> Tensor:
        fine = self.fine(image)
        down = self.down(fine)
        raw: Tensor = self.head(self.merge(fine + self.up(down + self.coarse(down)))).float()
        # Shorter than one rather than exactly one, so that blank ground can say nothing.
        return raw / torch.sqrt(1.0 + (raw * raw).sum(dim=1, keepdim=True))


class _ChannelsLast(nn.Module):
    def __init__(self, network: MatcherNetwork) -> None:
        super().__init__()
        self.network = network

    def forward(self, image: Tensor) -> Tensor:
        descriptors: Tensor = self.network(image)
        return descriptors.permute(0, 2, 3, 1)


def export_matcher(network: MatcherNetwork, path: Path) -> None:
    module = _ChannelsLast(copy.deepcopy(network).cpu())
    example = {"image": torch.zeros(1, 1, TILE_PX, TILE_PX)}
    export_onnx(module, example, ["descriptors"], path, {"license": "Apache-2.0"})
