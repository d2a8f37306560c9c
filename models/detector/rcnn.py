"""Faster R-CNN (Ren et al., 2015) with a feature pyramid, as two static graphs.

Boxes are centre x, centre y, width and height, in pixels.
"""

import copy
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from ...engines.detector import CLASS_NAMES, TILE_PX
from ...engines.detector_regions import LEVEL_PREFIX, REGIONS_PER_RUN
from .backbones import BACKBONES, Backbone, Block
from .crops import Crop
from .network import Network, ReportedScores, Stage, fold_features
from .rcnn_loss import proposal_loss, region_loss, sample_regions

_ANCHOR_STRIDES = 3  # an anchor's side
_MOST_GROWTH = 3.0  # of a box's logarithm in one refinement; FP16 holds the result
_PROPOSAL_STEP, _REGION_STEP = 0.5, 0.2  # box sizes for each unit of an output
_CONTEXT, _CONTEXT_PX = 1.2, 8.0  # a region is pooled with a margin, to show where its object ends
_SAMPLES = 2  # along each side of a bin
_FINEST_REGION_PX = 28  # pooled from the finest level alone; each doubling moves one level up


class Proposer(nn.Module):
    """Backbone, pyramid and region proposal network.

    It has an objectness for each class. With only one, a tennis court would count as background in
    a set that labels only buildings.
    """

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        width = backbone.pyramid_width
        self.strides_px = backbone.strides_px
        self.stages = nn.ModuleList(backbone.stages())
        self.laterals = nn.ModuleList(Block(w, width, 1, linear=True) for w in backbone.widths)
        self.smoothers = nn.ModuleList(Block(width, width) for _ in backbone.widths)
        self.heads = nn.ModuleList(
            nn.Sequential(Block(width, width), _predictor(width, 0.003)) for _ in backbone.widths
        )

    def forward(self, image: Tensor) -> tuple[list[Tensor], Tensor, Tensor, Tensor]:
        """Levels (B, C, h, w), finest first; anchors (4, A); boxes (B, 4, A); logits (B, 17, A)."""
        sides = []
        for stage, lateral in zip(self.stages, self.laterals, strict=True):
            image = stage(image)
            sides.append(lateral(image))
        levels: list[Tensor] = []
        for side, smoother in reversed(list(zip(sides, self.smoothers, strict=True))):
            above = side + functional.interpolate(levels[0], scale_factor=2.0) if levels else side
            levels.insert(0, smoother(above))
        heads = zip(self.heads, levels, strict=True)
        raw = torch.cat([head(level).flatten(2) for head, level in heads], dim=2).float()
        anchors_px = _anchors(levels, self.strides_px)
        return levels, anchors_px, _refine(anchors_px, raw[:, :4] * _PROPOSAL_STEP), raw[:, 4:]


class BoxHead(nn.Module):
    """RoIAlign and two fully connected layers, written as 1x1 convolutions along the regions."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self._bins, self._strides_px = backbone.bins, backbone.strides_px[: backbone.pooled_levels]
        first, second = backbone.head_widths
        pooled = backbone.pyramid_width * backbone.bins**2
        self.hidden = nn.Sequential(Block(pooled, first, 1), Block(first, second, 1))
        self.predictor = _predictor(second, 0.02)

    def forward(
        self, levels: Sequence[Tensor], regions_px: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Regions (B, R, 4) to boxes (B, 4, R), logits (B, 17, R) and region features (B, D, R)."""
        centres_px, sizes_px = regions_px[..., :2], regions_px[..., 2:] * _CONTEXT + _CONTEXT_PX
        parts = [
            roi_align(level, centres_px / stride_px, sizes_px / stride_px, self._bins).flatten(2)
            for level, stride_px in zip(levels, self._strides_px, strict=False)
        ]
        pooled = parts[0]
        if len(parts) > 1:
            # The two nearest levels are blended, as picking one would make a step in the output.
            octaves = (sizes_px / _FINEST_REGION_PX).log().mean(dim=2, keepdim=True) / math.log(2)
            place = octaves.clamp(0, len(parts) - 1)
            pooled = torch.stack([part * _hat(place - i) for i, part in enumerate(parts)]).sum(0)
        features = self.hidden(pooled[:, None].permute(0, 3, 1, 2))
        raw = self.predictor(features).flatten(2).float()
        boxes_px = _refine(regions_px.transpose(1, 2), raw[:, :4] * _REGION_STEP)
        return boxes_px, raw[:, 4:], features.flatten(2)


class FasterRcnn(Network):
    name = "faster-rcnn"
    licence = "Apache-2.0"

    def __init__(self, backbone: str = "compact") -> None:
        super().__init__()
        self._backbone = BACKBONES[backbone]
        self.architecture = f"Faster R-CNN, {self._backbone.title} FPN, one input channel"
        self.proposer, self.box_head = Proposer(self._backbone), BoxHead(self._backbone)

    def loss(self, images: Tensor, crops: Sequence[Crop]) -> Tensor:
        with torch.autocast(images.device.type, torch.bfloat16):
            levels, anchors_px, proposals_px, proposal_logits = self.proposer(images)
            regions_px = sample_regions(proposals_px, proposal_logits, crops)
            boxes_px, logits, _ = self.box_head(levels, regions_px)
        first = proposal_loss(anchors_px, proposals_px, proposal_logits, crops)
        return first + region_loss(regions_px, boxes_px, logits, crops)

    def stages(self) -> dict[str, Stage]:
        fused = copy.deepcopy(self).cpu().eval().to(memory_format=torch.contiguous_format)
        for block in [module for module in fused.modules() if isinstance(module, Block)]:
            block.fuse()
        backbone = self._backbone
        levels = {
            f"{LEVEL_PREFIX}{i}": torch.zeros(1, backbone.pyramid_width, *[TILE_PX // stride] * 2)
            for i, stride in enumerate(backbone.strides_px[: backbone.pooled_levels])
        }
        return {
            "detector": Stage(
                _FlownProposer(fused.proposer, len(levels)).eval(),
                {"image": torch.zeros(1, 1, TILE_PX, TILE_PX)},
                ("boxes", "objectness", *levels),
            ),
            "box-head": Stage(
                _FlownHead(fused.box_head).eval(),
                {"regions": torch.ones(1, REGIONS_PER_RUN, 4), **levels},
                ("boxes", "scores", "features"),
            ),
        }


def roi_align(level: Tensor, centres: Tensor, sizes: Tensor, bins: int) -> Tensor:
    """(B, C, H, W) and regions (B, R, 2), in cells, to (B, R, bins, bins, C).

    Bilinear sampling is separable, so this is two matrix products. They need no TensorRT plug-in,
    and on a CPU they train faster than a gather does.
    """
    batch, channels, height, width = level.shape
    count = centres.shape[1]
    steps = (torch.arange(bins * _SAMPLES, device=level.device) + 0.5) / (bins * _SAMPLES) - 0.5

    def weights(axis: int, cells: int) -> Tensor:
        places = centres[..., axis, None] + sizes[..., axis, None] * steps - 0.5
        grid = torch.arange(cells, device=level.device, dtype=torch.float32)
        each = _hat(places.clamp(0, cells - 1)[..., None] - grid)
        return each.reshape(batch, count, bins, _SAMPLES, cells).mean(dim=3)

    rows = weights(1, height).flatten(1, 2) @ level.permute(0, 2, 3, 1).flatten(2)
    return weights(0, width)[:, :, None] @ rows.reshape(batch, count, bins, width, channels)


class _FlownProposer(nn.Module):
    def __init__(self, proposer: Proposer, pooled_levels: int) -> None:
        super().__init__()
        self.proposer, self._pooled_levels = proposer, pooled_levels

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        levels, _, boxes_px, logits = self.proposer(image)
        return boxes_px, logits.amax(dim=1).sigmoid(), *levels[: self._pooled_levels]


class _FlownHead(nn.Module):
    def __init__(self, box_head: BoxHead) -> None:
        super().__init__()
        self.box_head, self.report = box_head, ReportedScores()

    def forward(self, regions_px: Tensor, *levels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        boxes_px, logits, features = self.box_head(levels, regions_px)
        return boxes_px, self.report(logits.sigmoid()), fold_features(features)


def _predictor(inputs: int, first_chance: float) -> nn.Conv2d:
    """Four corrections to a box, then a logit for each class."""
    layer = nn.Conv2d(inputs, 4 + len(CLASS_NAMES), 1)
    nn.init.normal_(layer.weight, std=0.01)
    layer.bias = nn.Parameter(torch.tensor([0.0] * 4 + [math.log(first_chance)] * len(CLASS_NAMES)))
    return layer


def _anchors(levels: Sequence[Tensor], strides_px: Sequence[int]) -> Tensor:
    squares_px = [
        ((column + 0.5) * stride_px, (row + 0.5) * stride_px, *[_ANCHOR_STRIDES * stride_px] * 2)
        for level, stride_px in zip(levels, strides_px, strict=True)
        for row in range(level.shape[2])
        for column in range(level.shape[3])
    ]
    return torch.tensor(squares_px, device=levels[0].device).T


def _refine(boxes_px: Tensor, corrections: Tensor) -> Tensor:
    """Both (..., 4, N)."""
    centres_px, sizes_px = boxes_px[..., :2, :], boxes_px[..., 2:, :]
    growth = corrections[:, 2:].clamp(-_MOST_GROWTH, _MOST_GROWTH).exp()
    return torch.cat([centres_px + corrections[:, :2] * sizes_px, sizes_px * growth], dim=1)


def _hat(distances: Tensor) -> Tensor:
    return (1 - distances.abs()).relu()
